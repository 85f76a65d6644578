"""Inputs that strain memory: very wide or very many rows, large offsets, and very many fits."""

import gc
import sys
from contextlib import suppress
from functools import partial
from itertools import count, cycle, islice

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.cpu import wave
from gpusvm.backends.cpu.values import cache
from gpusvm.fitting import planning
from gpusvm.solver.stages import Stages
from tests.allocation import allocating_under, keeping_under
from tests.optimality import assert_optimal, decisions
from tests.reference import KERNELS, blobs, dense
from tests.threads import leaving_no_thread

WIDTH = 2_000_000


def sparse_file(path, dtype, shape):
    if sys.platform == "win32":
        pytest.skip("Files aren't sparse by default.")
    return np.memmap(path / "mapped", dtype, "w+", shape=shape)


@pytest.mark.parametrize(
    "model",
    [*(SVC(kernel=kernel) for kernel in KERNELS), NuSVC(), SVR(), NuSVR(kernel="linear"), OneClassSVM()],
    ids=str,
)
def test_two_million_columns_are_never_densified(request, device, size, model):
    """The same rows without their empty columns are the reference."""
    rng, rows, words = np.random.default_rng(0), size(400, 12), 1500
    narrow = sp.csr_array((rng.random((rows, words)) < 6 / np.arange(3, words + 3)) * rng.random((rows, words)))
    columns = np.append(np.sort(rng.choice(WIDTH - 1, words - 1, replace=False)), WIDTH - 1)
    X, y = sp.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), (rows, WIDTH)), np.arange(rows) % 3
    model = clone(model).set_params(gamma=0.1, tol=1e-6, n_jobs=1)
    assert_optimal(model.set_params(device="cpu").fit(narrow, y), narrow, y)
    expected, predicted = decisions(model, narrow), model.predict(narrow)
    with allocating_under(4 * 8 * WIDTH):  # four dense rows
        model.set_params(device=device).fit(X, y)
        values, labels = decisions(model, X), model.predict(X)
    assert_allclose(values, expected, atol=1e-4)
    clear = np.abs(values.reshape(rows, -1)).min(axis=1) > 1e-4
    assert_allclose(labels[clear], predicted[clear], atol=1e-4)
    assert sp.issparse(model.support_vectors_)
    if "emulated" in request.fixturenames:
        assert request.getfixturevalue("emulated").peak_bytes < 8 * WIDTH


def test_cache_offsets_beyond_32_bits(monkeypatch, tmp_path):
    """The cache begins as if 2³¹ values were in it."""
    values, caches = sparse_file(tmp_path, np.float32, 2**31 + 2**22), []

    def nearly_full(*args, **kwargs):
        caches.append(found := cache.KernelCache(*args, **kwargs))
        found.used[0] = 2**31 - 4096
        return found

    monkeypatch.setattr(cache, "aligned_zeros", lambda *size: np.asarray(values))
    monkeypatch.setattr("gpusvm.backends.cpu.values.owner.KernelCache", nearly_full)
    X, y = blobs(1200, 3, columns=90)
    expected = SVC(device="cpu").fit(X, y)
    assert caches[0].table.entry.max() > 2**31
    monkeypatch.undo()
    assert_array_equal(expected.dual_coef_, SVC(device="cpu").fit(X, y).dual_coef_)


def test_the_linear_kernel_needs_few_kernel_values(monkeypatch):
    """Binary columns and noisy labels, as in census data. Only the working sets' blocks are computed."""
    rng, counts, close = np.random.default_rng(0), [], wave.CpuWave.close
    X = (rng.random((20_000, 120)) < 0.11) * 1.0
    score = X @ rng.normal(size=120) + rng.normal(0, 1, len(X))
    y = score > np.quantile(score, 0.75)
    monkeypatch.setattr(wave.CpuWave, "close", lambda self: (counts.append(self.kernel_values), close(self)))
    model = SVC(kernel="linear", C=0.1, device="cpu").fit(sp.csr_array(X), y)
    margin, alpha = (2 * y - 1) * (X @ dense(model.coef_)[0] + model.intercept_), np.zeros(y.size)
    alpha[model.support_] = np.abs(dense(model.dual_coef_)[0])
    assert margin[alpha < 0.1].min() >= 1 - model.tol
    assert margin[alpha > 0].max() <= 1 + model.tol
    assert sum(counts) < y.size * model.support_.size


def test_too_many_rows_for_the_linear_kernel_bring_a_hint():
    X = np.linspace(-1, 1, planning.LINEAR_ROWS + 1)[:, None]
    with pytest.warns(UserWarning, match="primal solver such as scikit-learn's LinearSVC"):
        SVR(kernel="linear", epsilon=0.9, device="cpu").fit(X, X[:, 0])


def test_memory_stays_flat_over_many_fits_and_interruptions(request, monkeypatch, device, size):
    (X, y), fits, review, reviews = blobs(size(40, 8), columns=70), size(1000, 10), Stages.review, count()

    def interrupting(*args):
        if next(reviews) % 7 == 0:
            raise KeyboardInterrupt
        review(*args)

    monkeypatch.setattr(Stages, "review", interrupting)
    machine = request.getfixturevalue("emulated") if "emulated" in request.fixturenames else None
    estimators = cycle([SVC, SVR, OneClassSVM, NuSVR, partial(SVC, probability=True)])

    def device_bytes_after(fits):
        for estimator in islice(estimators, fits):
            with suppress(KeyboardInterrupt):
                estimator(device=device).fit(X, y).predict(X)
        return machine and machine.live_bytes

    before = device_bytes_after(5)
    gc.disable()
    try:
        with leaving_no_thread():
            assert device_bytes_after(fits // 10) == before
            # A leak of 120 bytes a fit exceeds this. Python may renew one of its own tables, of some tens of kB.
            with keeping_under(100_000):
                assert device_bytes_after(fits - fits // 10) == before
    finally:
        gc.enable()
