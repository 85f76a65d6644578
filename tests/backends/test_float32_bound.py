"""The bound on a certificate's float32 pass, against long double, and the float64 that ordinary jobs are spared."""

import numpy as np
import pytest
import scipy.sparse as sp

from gpusvm import SVC
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.rounding import NO_ERROR, ErrorBound, pass_bound
from gpusvm.solver.problem import Problem
from gpusvm.solver.stages import Stages
from tests.optimality import assert_optimal
from tests.waves import Fit

DECAYING = [Kind.RBF, Kind.EXPONENTIAL, Kind.LAPLACIAN, Kind.CHI2]


def rows_of(name, count, columns):
    """Positive columns, so that roundings add up. A typical squared norm is 1."""
    random = np.random.default_rng(0)
    X = random.random((count, columns))
    if name == "clusters":  # whose distances cancel
        X = X[np.arange(count) % 5] + 0.03 * X
    elif name == "duplicates":
        X = X[np.arange(count) // 3]
    elif name == "outsize rows":
        X[:4] *= np.array([[3], [10], [30], [30.001]])
        X[3] = X[2] * 1.0001
    return X / np.sqrt(np.median(np.square(X).sum(axis=1)))


def long_gram(kernel, X):
    X = X.astype(np.longdouble)
    if kernel.kind == Kind.POLY:
        return (kernel.gamma * X @ X.T + kernel.coef0) ** kernel.degree
    distance = {
        Kind.RBF: lambda x: np.square(X - x).sum(axis=1),
        Kind.EXPONENTIAL: lambda x: np.sqrt(np.square(X - x).sum(axis=1)),
        Kind.LAPLACIAN: lambda x: np.abs(X - x).sum(axis=1),
        Kind.CHI2: lambda x: (np.square(X - x) / (X + x)).sum(axis=1),
    }[kernel.kind]
    return np.exp(-kernel.gamma * np.array([distance(x) for x in X]))


def float32_pass(device, X, kernel, monkeypatch, **options):
    """The true error of each gradient after a move from 0 to a random β, and the error that the pass states.

    The variables are held there, so none is in doubt, and float64 recomputes nothing.
    """
    monkeypatch.setattr("gpusvm.backends.rules.WHOLE_SET", 16)  # So few rows then get a cache.
    random = np.random.default_rng(1)
    beta = random.choice([0, 1, 1, 1, -1], len(X)) * 10 ** random.uniform(-2, 2, len(X))
    beta[:2] = 1.0, 0.0
    fit = Fit(device, X, [Problem(np.arange(len(X), dtype=np.int32), 0.0, beta, beta, start=beta)], kernel, **options)
    if options.get("room"):
        assert fit.wave._values.stored_bytes if device == "cpu" else fit.wave._cache.filled
    _, gradient, stated = fit.wave.solution()
    exact = -long_gram(kernel, X) @ beta
    return np.abs(gradient - exact).astype(float), stated, beta


@pytest.mark.parametrize("name", ["uniform", "clusters", "duplicates", "outsize rows"])
@pytest.mark.parametrize("gamma", [0.1, 3.0, 100.0, 3000.0])
@pytest.mark.parametrize(("form", "columns", "room"), [("dense", 6, 0), ("dense", 250, 1 << 24), ("wide", 30, 0)])
def test_the_weighted_bound_holds(device, size, monkeypatch, name, gamma, form, columns, room):
    X = rows_of(name, size(300, 70), columns)
    X[-1] = 1.001 * X[0]  # However narrow the kernel, some value is then neither 0 nor 1.
    error, stated, _ = float32_pass(device, X, Kernel(Kind.RBF, gamma), monkeypatch, form=form, room=room)
    assert stated.all() and error.max() > 0 and (error <= stated).all()


@pytest.mark.parametrize("name", ["clusters", "outsize rows"])
@pytest.mark.parametrize(
    "kernel", [*(Kernel(kind, 2.0) for kind in DECAYING[1:]), Kernel(Kind.POLY, 1.0, -0.5, 5)], ids=str
)
def test_the_bounds_of_the_other_kernels_hold(device, size, monkeypatch, name, kernel):
    error, stated, _ = float32_pass(device, rows_of(name, size(300, 70), 20), kernel, monkeypatch)
    assert error.max() > 0 and (error <= stated).all()


@pytest.mark.parametrize("room", [0, 1 << 24])
def test_under_a_narrow_kernel_a_row_is_charged_only_for_rounding_its_own_term(device, size, monkeypatch, room):
    X = rows_of("uniform", size(300, 70), 250)
    _, stated, beta = float32_pass(device, X, Kernel(Kind.RBF, 200.0), monkeypatch, room=room)
    assert (stated <= 2e-6 * np.abs(beta) + 1e-12).all()


def test_an_outsize_row_does_not_widen_the_others_bounds_under_a_polynomial(device, size, monkeypatch):
    X = rows_of("uniform", size(300, 70), 20)
    X[1] *= 30  # Its coefficient is 0.
    _, stated, beta = float32_pass(device, X, Kernel(Kind.POLY), monkeypatch)
    assert np.median(stated) < 1e-5 * np.abs(beta).sum() < stated[1]


def test_values_that_rounding_could_change_by_a_large_factor_weigh_nothing():
    bound = ErrorBound(1e-7, 1e-5)
    assert pass_bound(Kernel(Kind.RBF), bound, 1e6, 0.0, pytest.fail) == (bound, NO_ERROR, bound)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("params", [{"C": 100}, {"kernel": "poly"}, {"gamma": 0.6}], ids=str)
def test_a_standardised_table_with_rare_values_is_fitted_in_float32(monkeypatch, layout, params):
    random = np.random.default_rng(0)
    X = 1.0 * (random.random((1500, 50)) < np.geomspace(0.5, 1e-3, 50))
    X[0] = 1
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X[:, :5].sum(axis=1) + random.normal(size=len(X)) > 0
    precisions, review = set(), Stages.review
    monkeypatch.setattr(Stages, "review", lambda self, *args: precisions.add(self.precision) or review(self, *args))
    assert_optimal(SVC(device="cpu", **params).fit(layout(X), y), layout(X), y)
    assert precisions == {np.float32}
