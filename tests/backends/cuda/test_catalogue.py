"""Every instantiation is launched here, so that one test on a GPU, or under a sanitizer, meets them all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from gpusvm import SVC, SVR, kernel_matrix
from gpusvm.backends import cells
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.cuda.values import cache
from gpusvm.model_selection import GridSearchCV
from gpusvm.solver import policy, stages
from gpusvm.solver.finish import attempts
from tests.grams import RBF, prepared, stored
from tests.reference import blobs, gram
from tests.tampering import METHODS, force_method

pytestmark = pytest.mark.usefixtures("small_sets")
X, y = blobs(90, 3)
WIDE = np.hstack([X, np.random.default_rng(0).normal(0, 0.05, (len(X), 280))])


def agrees_with_the_cpu(model, data, labels=y):
    on_gpu, on_cpu = (clone(model).set_params(device=device).fit(data, labels) for device in ("cuda", "cpu"))
    method = "predict" if isinstance(model, SVR) else "decision_function"
    assert_allclose(getattr(on_gpu, method)(data), getattr(on_cpu, method)(data), atol=2e-2)
    assert_allclose(on_gpu.predict(data), on_cpu.predict(data), atol=2e-2)


def each_layout():
    for dtype in (np.float32, np.float64):
        agrees_with_the_cpu(SVC(kernel="precomputed"), gram(X, X).astype(dtype))
        for form in ("dense", "wide"):
            for kernel in ("rbf", "laplacian"):
                agrees_with_the_cpu(SVC(kernel=kernel, gamma=0.1), stored(X.astype(dtype), form))
    agrees_with_the_cpu(SVR(gamma=0.1), WIDE)
    agrees_with_the_cpu(SVC(kernel="linear"), X)
    search = GridSearchCV(SVC(), {"gamma": [0.05, 0.1]}, cv=2, refit=False)
    scores = [search.set_params(estimator__device=on).fit(WIDE, y).best_score_ for on in ("cuda", "cpu")]
    assert scores[0] == scores[1]


def whole_blocks():
    for data in (X, WIDE):
        single = data.astype(np.float32)
        for kernel in ("rbf", "laplacian"):
            found = kernel_matrix(single, kernel=kernel, device="cuda")
            assert_allclose(found, kernel_matrix(single, kernel=kernel, device="cpu"), atol=1e-5)
    rows = prepared(WIDE, RBF)
    CudaBackend(0).share_sums(rows, None, 1 << 30)
    assert_allclose(CudaBackend(0).gram(rows, rows, np.float32), gram(WIDE, WIDE, gamma=0.1), atol=1e-5)


def test_every_instantiation_is_launched_and_agrees_with_the_cpu(gpu, monkeypatch):
    launched, launch = set(), driver.Device.launch
    monkeypatch.setattr(driver.Device, "launch", lambda *args: launched.add(args[1:3]) or launch(*args))
    whole_blocks()
    each_layout()
    with monkeypatch.context() as patch:  # Values are computed in every round, and settled variables are set aside.
        patch.setattr(tuning, "STORED_READS", np.inf)
        patch.setattr(policy, "DEAR_UPDATE", 0)
        patch.setattr(policy, "SHRINK_INTERVAL", 1)
        each_layout()
    with monkeypatch.context() as patch:
        patch.setattr(cells, "FEWEST_ROWS", 0)
        patch.setattr(cells, "CELL_ROWS", 8)
        line = np.linspace(0, 100, len(X))[:, None]
        agrees_with_the_cpu(SVR(gamma=1.0), line, np.sin(line[:, 0]))
    with monkeypatch.context() as patch:  # Part of the matrix is stored, and the finish is considered.
        patch.setattr(cache, "_lines_that_fit", lambda *sizes: 30)
        patch.setattr(tuning, "ROUNDS_PER_POLL", 1)
        patch.setattr(attempts, "FIRST_LOOK", 1)
        agrees_with_the_cpu(SVR(gamma=0.1, C=10), WIDE)
    for method in METHODS:
        with monkeypatch.context() as patch:
            force_method(patch, method)
            agrees_with_the_cpu(SVR(gamma=0.01), X)
    with monkeypatch.context() as patch:  # Pairs of floats skip by cells too.
        force_method(patch, "pairs")
        patch.setattr(cells, "FEWEST_ROWS", 0)
        patch.setattr(cells, "CELL_ROWS", 8)
        agrees_with_the_cpu(SVR(gamma=1.0), line, np.sin(line[:, 0]))
    monkeypatch.setattr(stages, "FLOAT64_ROWS", len(X))
    each_layout()
    assert set(kernels.catalogue().values()) - launched == set()
