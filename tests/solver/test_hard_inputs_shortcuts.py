"""The solver's shortcuts (skipped cells, cached values, float32) never show in a result."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends import cells
from gpusvm.backends.arrays import to_host
from gpusvm.backends.cpu.values import owner
from gpusvm.backends.cpu.values.cache import KernelCache
from gpusvm.fitting import planning
from gpusvm.fitting.planning import set_up
from gpusvm.solver.formulations import Hinge, Task, Tube
from gpusvm.solver.training import train
from tests.optimality import assert_optimal, decisions
from tests.reference import KERNELS, blobs, gram

MODELS = [
    SVC(multi_class="ovr"),
    SVC(probability=True, random_state=0),
    SVC(loss="squared_hinge"),
    NuSVC(nu=0.4, probability=True, random_state=0),
    SVR(),
    NuSVR(),
    OneClassSVM(nu=0.3),
]


@pytest.fixture
def prepared(monkeypatch):
    """The rows of each fit, as its back end held them."""
    seen = []

    @contextmanager
    def recording(*args):
        with set_up(*args) as (solver, basis):
            yield solver, basis
            seen.append(copy.copy(solver.rows))

    monkeypatch.setattr(planning, "set_up", recording)
    return seen


def assert_same_model(model, plain, X, y, weight):
    assert_optimal(model, X, y, weight)
    assert_allclose(decisions(model, X), decisions(plain, X), atol=2e-4)
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", 2), ("exponential", 4)])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_skipped_cells(monkeypatch, prepared, device, size, model, kernel, gamma):
    rng, rows = np.random.default_rng(0), size(1200, 36)
    X, weight = rng.uniform(0, [40, 3], (rows, 2)), rng.integers(3, size=rows)
    y = np.digitize(np.sin(X).sum(axis=1) + rng.normal(0, 0.3, rows), [0.3, 1.1])
    model = clone(model).set_params(kernel=kernel, gamma=gamma, tol=1e-5, device=device)
    plain = clone(model).set_params(device="cpu").fit(X, y, weight)
    monkeypatch.setattr(cells, "FEWEST_ROWS", 0)
    monkeypatch.setattr(cells, "CELL_ROWS", size(64, 4))
    assert_same_model(model.fit(X, y, weight), plain, X, y, weight)
    assert [rows.cells is None for rows in prepared] == [True, False]


@pytest.mark.parametrize(("kernel", "layout"), [("rbf", np.asarray), ("exponential", sp.csr_array)])
@pytest.mark.parametrize("cache_size", [1, 100], ids=["overflowing", "ample"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_cached_values(monkeypatch, several_rounds, model, cache_size, kernel, layout):
    X, y = blobs(900, 3, columns=80)
    X, weight = layout(X), np.random.default_rng(0).integers(4, size=y.size)
    model = clone(model).set_params(kernel=kernel, gamma=0.02, tol=1e-5, cache_size=cache_size, device="cpu")
    caches = []
    monkeypatch.setattr(owner, "KernelCache", lambda *args: caches.append(KernelCache(*args)) or caches[-1])
    plain = clone(model).set_params(cache_size=0.001).fit(X, y, weight)
    assert not caches
    assert_same_model(model.fit(X, y, weight), plain, X, y, weight)
    assert caches[0].used[0] > 0


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("spread", [1e-3, 0.05, 1, 30])
def test_float32_values_are_within_their_bound(device, size, kernel, layout, spread):
    """Positive columns, so that roundings add up, and tight clusters, so that distances cancel."""
    rng, rows = np.random.default_rng(0), size(300, 40)
    X = rng.random((4, 300))[np.arange(rows) % 4] + spread * rng.random((rows, 300))
    params = {"kernel": kernel, "gamma": 1 / np.square(X).sum(axis=1).mean(), "coef0": -0.5, "degree": 5}
    with set_up(SVC(device=device, **params), layout(X), np.zeros(rows, np.int32), rows) as (solver, (_, _, shift, _)):
        bound, values = solver.rows.float32_error, to_host(solver.backend.gram(solver.rows, solver.rows, np.float32))
    norms, error = np.square(X - (0 if shift is None else shift)).sum(axis=1), np.abs(values - gram(X, X, **params))
    assert error.any()
    assert (error <= bound.of(norms) + bound.of(norms)[:, None]).all()


@pytest.mark.parametrize("formulation", [Hinge(1.0), Tube(1.0, 0.1)], ids=["hinge", "tube"])
@pytest.mark.parametrize("columns", [6, 80])
@pytest.mark.parametrize("kernel", KERNELS[1:])
def test_every_gradient_is_within_its_stated_error(device, size, kernel, columns, formulation):
    X, y = blobs(size(1500, 60), columns=columns)
    params, rows = {"kernel": kernel, "gamma": 0.1 / columns, "coef0": 0.5}, np.arange(y.size, dtype=np.int32)
    with set_up(SVC(device=device, **params), X, 0 * rows, rows.size) as (solver, _):
        fit = next(train(solver, [Task(formulation, rows, 2.0 * y - 1, np.ones(y.size))]))
    solution, problem = fit.solution, fit.solution.problem
    exact = problem.linear - (gram(X, X, **params) @ fit.coefficients())[problem.row]
    assert solution.error.any()
    assert (np.abs(solution.gradient - exact) <= solution.error + 1e-10).all()
    assert (solution.error[(problem.lower < solution.beta) & (solution.beta < problem.upper)] <= 1e-5).all()
