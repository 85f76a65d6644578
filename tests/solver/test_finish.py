"""The second-order finish in whole fits: what it ends, when it stays away, and how it fails."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from bench.datasets import bundled
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.cpu.algebra import CpuAlgebra
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.backends.cuda import tuning as cuda_tuning
from gpusvm.solver.control import Control
from gpusvm.solver.finish.active_set import ActiveSet, Face
from gpusvm.solver.finish.attempts import CertifiedPoint, Finish
from gpusvm.solver.finish.forecast import Allowance, Forecast
from tests.allocation import MB, allocating_under
from tests.optimality import assert_optimal
from tests.reference import blobs, gram, wave
from tests.tampering import in_blocks
from tests.threads import leaving_no_thread

METHODS = {
    "low rank": Allowance(rank=400),
    "active set": Allowance(face=400, work=np.inf),
}
MODELS = [
    SVC(C=100),
    SVC(C=100, loss="squared_hinge"),
    NuSVC(nu=0.3),
    SVR(C=100),
    NuSVR(C=100),
    SVR(C=np.inf, epsilon=0.4),
    OneClassSVM(nu=0.1),
]


@pytest.fixture
def attempts(monkeypatch):
    """For each attempt, its factorisations and the proposals that were taken."""
    made, attempt, offer = [], Finish.attempt, CertifiedPoint.offer

    def noting_attempt(*args):
        made.append(note := {"taken": 0, "solved": False})
        note["factorisations"] = attempt(*args)
        return note["factorisations"]

    def noting_offer(point, beta):
        made[-1]["taken"] += (taken := offer(point, beta))
        made[-1]["solved"] = taken and not point.unsolved
        return taken

    monkeypatch.setattr(Finish, "attempt", noting_attempt)
    monkeypatch.setattr(CertifiedPoint, "offer", noting_offer)
    return made


@pytest.fixture
def force(monkeypatch, several_rounds):
    """force(method): try it from the first round on, whatever it costs."""

    def forced(method):
        monkeypatch.setattr("gpusvm.solver.finish.attempts.FIRST_LOOK", 1)
        monkeypatch.setattr(cuda_tuning, "ROUNDS_PER_POLL", 1)
        monkeypatch.setattr(Forecast, "ends_soon", lambda *_: False)
        monkeypatch.setattr(Forecast, "allowance", lambda *args: METHODS[method])

    return forced


def data_for(model, rows):
    return wave(rows) if "SVR" in str(model) else blobs(rows)


def unscaled(name, rows=None):
    data = bundled(name, rows)
    return data.X, data.y


def hard_regression():
    """About a thousand free variables, on which SMO alone takes over half a million steps."""
    X = np.random.default_rng(0).normal(size=(2500, 6))
    return SVR(C=100, gamma=0.15, device="cpu"), X, np.sin(X[:, 0] * X[:, 1]) + np.cos(7 * X[:, 2]) / 4


UNSCALED = [(SVC(C=100), "cancer"), (SVR(C=100), "wine"), (SVR(C=1000), "diabetes"), (NuSVR(C=1000), "diabetes")]


@pytest.mark.parametrize(("model", "data"), UNSCALED, ids=["cancer", "wine", "diabetes", "nu"])
def test_unscaled_data_under_a_linear_kernel_ends_certified(device, size, model, data, attempts):
    X, y = (part[:: size(1, 3)] for part in unscaled(data))
    model = clone(model).set_params(kernel="linear", device=device).fit(X, y)
    assert_optimal(model, X, y)
    assert np.sum(model.n_iter_) < 300_000
    assert attempts[-1]["solved"]
    assert np.count_nonzero(np.abs(model.dual_coef_) < model.C) <= X.shape[1] + 2  # the others are exactly on a bound


@pytest.mark.parametrize(("model", "data"), UNSCALED[:3], ids=["cancer", "wine", "diabetes"])
def test_so_do_20000_such_rows(model, data):
    X, y = unscaled(data, 20_000)
    model = clone(model).set_params(kernel="linear", device="cpu").fit(X, y)
    assert np.sum(model.n_iter_) < 1_000_000
    primal = X @ model.coef_[0] + model.intercept_[0]
    beta = np.bincount(model.support_, model.dual_coef_[0], y.size)
    excess = 1 - (2 * y - 1) * primal if isinstance(model, SVC) else np.abs(y - primal) - model.epsilon
    assert excess[np.abs(beta) < model.C].max() < model.tol
    assert excess[beta != 0].min() > -model.tol
    assert model.kkt_gap_ <= model.tol


@pytest.mark.parametrize("rows", [442, 20_000])
def test_a_tube_that_cannot_exist_is_refused(rows):
    with pytest.raises(ValueError, match="tube with no slack"):
        SVR(kernel="linear", C=np.inf, max_iter=10**6, device="cpu").fit(*unscaled("diabetes", rows))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_each_method_solves_each_formulation(device, size, model, method, force, attempts):
    force(method)
    X, y = data_for(model, size(300, 70))
    weight = np.arange(y.size) % 7 / 3  # some boxes are closed
    assert_optimal(clone(model).set_params(gamma=0.5, tol=1e-7, device=device).fit(X, y, weight), X, y, weight)
    assert any(attempt["solved"] for attempt in attempts)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", ["duplicates", "sparse", "precomputed", "classes"])
def test_each_method_takes_any_form_of_data(device, size, form, method, force, attempts):
    force(method)
    X, y = blobs(size(300, 72), 3 if form == "classes" else 2)
    X = {"duplicates": X[np.arange(y.size) // 2], "sparse": sp.csr_array(X), "precomputed": gram(X, X, gamma=0.2)}.get(
        form, X
    )
    kernel = "precomputed" if form == "precomputed" else "rbf"
    assert_optimal(SVC(C=100, kernel=kernel, gamma=0.2, tol=1e-7, device=device).fit(X, y), X, y)
    assert sum(attempt["solved"] for attempt in attempts) >= (3 if form == "classes" else 1)


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_a_slow_tail_takes_a_few_factorisations(tol, attempts):
    model, X, y = hard_regression()
    assert_optimal(model.set_params(tol=tol).fit(X, y), X, y)
    assert model.n_iter_ < 300_000
    assert 1 <= sum(attempt["factorisations"] for attempt in attempts) <= 12


@pytest.mark.parametrize("model", [SVC(), SVR(), NuSVC(), SVC(kernel="linear")], ids=str)
def test_an_easy_problem_is_left_to_smo(model, attempts):
    clone(model).set_params(device="cpu").fit(*data_for(model, 4000))
    assert not any(attempt["factorisations"] for attempt in attempts)


def test_no_number_of_threads_changes_a_bit(attempts):
    model, X, y = hard_regression()
    fits = []
    for n_jobs, blas in [(1, 1), (2, 4), (7, 2)]:
        with threadpool_limits(blas):
            fits.append(clone(model).set_params(n_jobs=n_jobs).fit(X, y).dual_coef_.tobytes())
    assert len(set(fits)) == 1
    assert sum(attempt["solved"] for attempt in attempts) == 3


@pytest.mark.parametrize("method", METHODS)
def test_an_indefinite_kernel_is_left_to_smo(device, size, method, force, attempts):
    force(method)
    X, y = blobs(size(400, 80))
    assert_optimal(SVC(kernel="sigmoid", gamma=0.5, C=100, tol=1e-9, device=device).fit(X, y), X, y)
    assert attempts


@pytest.mark.parametrize("factor", [0.0, np.nan, 1e12])
def test_a_proposal_that_lowers_the_objective_is_discarded(device, size, factor, force, attempts, monkeypatch):
    force("active set")
    monkeypatch.setattr(ActiveSet, "improved", lambda self, start, *args: factor * start)
    X, y = blobs(size(400, 80))
    assert_optimal(SVC(C=100, loss="squared_hinge", tol=1e-7, device=device).fit(X, y), X, y)
    assert attempts
    assert not any(attempt["taken"] for attempt in attempts)


def test_blocks_get_the_finish(gpu, force, attempts, monkeypatch):
    force("active set")
    in_blocks(monkeypatch, 60)
    X, y = blobs(70)
    assert_optimal(SVC(C=100, tol=1e-6, device=gpu).fit(X, y), X, y)
    assert attempts


def test_a_gpu_without_cusolver_is_left_to_smo(emulated, force, attempts, monkeypatch):
    def missing(block):
        raise ImportError("libcusolver.so")

    force("active set")
    monkeypatch.setattr(sys.modules["cupy"].linalg, "cholesky", missing)
    X, y = blobs(70)
    assert_optimal(SVC(C=100, tol=1e-6, device="cuda").fit(X, y), X, y)
    assert attempts
    assert not any(attempt["taken"] for attempt in attempts)


def test_it_keeps_to_the_memory_budget(attempts):
    model, X, y = hard_regression()
    model.set_params(n_jobs=1).fit(X, y)
    for megabytes, finishes in [(3, False), (24, True)]:
        attempts.clear()
        with allocating_under(megabytes * MB + CpuBackend(1).least_bytes(X)):
            model.set_params(cache_size=megabytes).fit(X, y)
        assert any(attempt["solved"] for attempt in attempts) == finishes
        assert model.kkt_gap_ <= model.tol


def test_running_out_of_memory_leaves_it_to_smo(force, attempts, monkeypatch):
    def scarce(*args):
        raise MemoryError

    force("active set")
    monkeypatch.setattr(CpuAlgebra, "factor", scarce)
    X, y = blobs(400)
    assert_optimal(SVC(C=100, device="cpu").fit(X, y), X, y)
    assert attempts


def test_max_iter_still_stops_a_fit():
    with pytest.warns(ConvergenceWarning, match="max_iter=15000"):
        assert SVC(kernel="linear", C=100, max_iter=15_000, device="cpu").fit(*unscaled("cancer")).n_iter_[0] == 15_000


@pytest.mark.parametrize("method", METHODS)
def test_max_time_inside_a_method_leaves_a_feasible_model_and_a_checkpoint(
    device, method, force, attempts, monkeypatch, tmp_path
):
    force(method)
    calls = iter(range(1000))
    monkeypatch.setattr(Control, "is_late", lambda self: bool(attempts) and next(calls) == 1)
    X, y = blobs(80)
    model = SVC(C=100, tol=1e-7, max_time=1e6, checkpoint=tmp_path / "fit", device=device)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X, y)
    assert "factorisations" not in attempts[-1]  # it never returned
    assert np.abs(model.dual_coef_).max() <= 100
    assert abs(model.dual_coef_.sum()) < 1e-9
    assert (tmp_path / "fit").exists()
    assert_optimal(model.fit(X, y), X, y)


def test_ctrl_c_inside_a_method_leaves_no_thread_behind(monkeypatch):
    def interrupted(*args):
        raise KeyboardInterrupt

    model, X, y = hard_regression()
    monkeypatch.setattr(Face, "step", interrupted)
    with leaving_no_thread(), pytest.raises(KeyboardInterrupt):
        model.set_params(n_jobs=2).fit(X, y)


def test_a_certificate_that_runs_out_of_memory_midway_restarts_the_wave(force, monkeypatch):
    certify, failures = CertifiedPoint.certify, [MemoryError]

    def half_done(wave, *args):
        wave._batch.anchor_gradient[::2] += 1
        raise failures.pop()

    def failing_once(point, *args):
        with monkeypatch.context() as patch:
            if failures:
                patch.setattr(type(point._wave), "certify", half_done)
            certify(point, *args)

    force("active set")
    monkeypatch.setattr(CertifiedPoint, "certify", failing_once)
    X, y = blobs(400)
    assert_optimal(SVC(C=100, device="cpu").fit(X, y), X, y)
    assert not failures


@pytest.mark.parametrize("error", [ValueError, FloatingPointError, IndexError, MemoryError])
def test_no_failure_of_a_method_ends_a_fit(force, monkeypatch, error):
    force("active set")
    monkeypatch.setattr("gpusvm.solver.finish.active_set.ActiveSet.improved", broken := Mock(side_effect=error))
    X, y = blobs(300)
    assert_optimal(SVC(C=100, device="cpu").fit(X, y), X, y)
    assert broken.called


@pytest.mark.parametrize("back_end", ["compiled", "numpy"])
def test_a_method_that_diverges_leaves_the_fit_to_smo(back_end, request):
    if back_end == "numpy":
        request.getfixturevalue("numpy_serves")
    X, y = np.delete(np.random.default_rng(0).normal(size=(200, 2)), 165, 0), np.delete(np.arange(200) % 2, 165)
    assert_optimal(NuSVC(gamma="auto", device="cpu").fit(X, y), X, y)
