"""What holds for any formulation, kernel, size, weights and layout."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.optimality import against_support, assert_optimal, decisions, examine
from tests.reference import KERNELS, dense, gram

EXAMPLES = int(os.environ.get("GPUSVM_EXAMPLES", 5))  # for each formulation
QUICK = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

PENALTIES, NUS = st.sampled_from([1.0, 0.01, 20.0]), st.sampled_from([0.5, 0.1, 0.37, 1.0])
FORMULATIONS = {
    "hinge": (SVC, {"C": PENALTIES}),
    "squared hinge": (SVC, {"C": PENALTIES, "loss": st.just("squared_hinge")}),
    "hard margin": (SVC, {"C": st.just(np.inf)}),
    "against the rest": (SVC, {"C": PENALTIES, "multi_class": st.just("ovr")}),
    "nu": (NuSVC, {"nu": NUS, "multi_class": st.sampled_from(["ovo", "ovr"])}),
    "tube": (SVR, {"C": PENALTIES, "epsilon": st.sampled_from([0.1, 0.0, 1.0])}),
    "nu tube": (NuSVR, {"C": PENALTIES, "nu": NUS}),
    "one class": (OneClassSVM, {"nu": NUS}),
}
LAYOUTS = {
    "dense": np.asarray,
    "float32": np.float32,
    "fortran": np.asfortranarray,
    "csr": sp.csr_array,
    "wide csr": lambda X: sp.hstack([sp.csr_array((len(X), 1500)), sp.csr_array(X)], format="csr"),
}
WEIGHTS = {"none": [1.0], "whole": [0.0, 1.0, 2.0, 3.0], "uneven": [0.01, 0.3, 1.0, 7.7]}


@dataclass
class Case:
    estimator: type
    params: dict
    rows: int
    columns: int
    classes: int
    weights: str
    layout: str
    seed: int

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        label = np.arange(self.rows) % self.classes
        X = rng.normal(size=(self.rows, self.columns)) * (rng.random((self.rows, self.columns)) < 0.7)
        X[:, 0] += label * (8 if self.params.get("C") == np.inf else 1.5)
        self.X = np.float32(X / np.sqrt(np.square(X).sum(axis=1).mean() + 1)).astype(float)
        self.y = np.sin(X[:, 0]) + rng.normal(0, 0.3, self.rows) if self.estimator in (SVR, NuSVR) else label
        self.weight = rng.choice(WEIGHTS[self.weights], self.rows)
        self.weight[: self.classes] = 1

    @property
    def convex(self):
        return self.params["kernel"] != "sigmoid"

    def fit(self, device, order=slice(None)):
        """The certified model and its decision function less the intercept, or None if it's rightly refused."""
        X, y, weight = self.X[order], self.y[order], self.weight[order]
        model = self.estimator(device=device, **self.params)
        X = gram(X, X) if model.kernel == "precomputed" else LAYOUTS[self.layout](X)
        try:
            model.fit(X, y, weight)
        except ValueError as error:
            assert self.may_refuse(str(error)), error
            return None
        except ConvergenceWarning:  # only for a margin, ρ, that is too thin to be found
            assert self.estimator is NuSVC
            assert model._fitted.record.scale.max() > 100
            assert examine(model, X, y, weight).gap <= model.tol
            reject()
        assert_optimal(model, X, y, weight)
        if model.intercept_.size == 1:
            published = decisions(model, X)
            expected = against_support(model, X) @ dense(model.dual_coef_)[0] + model.intercept_
            assert_allclose(published, expected, atol=1e-9 * (1 + abs(model.dual_coef_).sum()))
        values = model._values(X) - model._fitted.intercept
        return model, values[np.argsort(np.arange(self.rows)[order])]

    def sides(self):
        if self.params.get("multi_class") == "ovr":
            return [2.0 * (self.y == k) - 1 for k in range(self.classes)]
        return [1.0 * (self.y == a) - (self.y == b) for b in range(self.classes) for a in range(b)]

    def may_refuse(self, message):
        if "infeasible" in message:
            largest = min(1 - abs(self.weight @ side) / (self.weight @ abs(side)) for side in self.sides())
            return self.params["nu"] > largest
        if not self.convex:
            return any(cause in message for cause in ("no margin", "not separable", "positive semi-definite"))
        return ("no margin" in message or "not separable" in message) and any(map(self.hulls_touch, self.sides()))

    def hulls_touch(self, side):
        """Whether w = 0 is all but feasible, by a linear program in the kernel's leading directions."""
        kernel = {"kernel": "rbf", "gamma": 1.0} if self.params["kernel"] == "precomputed" else {}
        values, vectors = np.linalg.eigh(gram(self.X, self.X, **self.params | kernel))
        equalities = np.vstack([vectors[:, values > 1e-7 * values[-1]].T * side, side > 0, side < 0])
        weight = self.weight * abs(side)
        bound = weight / (self.params["nu"] * weight.sum() / 2) if "nu" in self.params else np.sign(weight)
        sums = np.append(np.zeros(len(equalities) - 2), [1, 1])
        return linprog(0 * side, A_eq=equalities, b_eq=sums, bounds=np.c_[0 * side, bound]).success


def cases(formulation, most_rows, tols):
    estimator, own = FORMULATIONS[formulation]
    common = {
        "kernel": st.sampled_from([*KERNELS, "precomputed"]),
        "gamma": st.sampled_from([1.0, 0.1, 4.0]),
        "degree": st.integers(1, 3),
        "coef0": st.sampled_from([1.0, 0.0]),
        "shrinking": st.booleans(),
        "tol": st.sampled_from(tols),
    }
    return st.builds(
        Case,
        st.just(estimator),
        st.fixed_dictionaries(own | common),
        rows=st.integers(4, most_rows),
        columns=st.sampled_from([3, 1, 8, 70]),
        classes=st.integers(2, 4),
        weights=st.sampled_from(list(WEIGHTS)),
        layout=st.sampled_from(list(LAYOUTS)),
        seed=st.integers(0, 2**16),
    )


def assert_same_functions(case, first, second):
    """By strong convexity ½‖w − w*‖² is at most the duality gap, and |f − f*| ≤ ‖w − w*‖·√K(x, x).

    The intercept is left out, since it isn't unique without free support vectors; `assert_optimal` has placed it.
    """
    assert (first is None) == (second is None) or not case.convex
    if first is None or not case.convex:
        return
    (one, values), (other, other_values) = first, second
    size = 1.0 if one.kernel == "precomputed" else gram(case.X, case.X, **case.params).diagonal().max()
    if case.estimator is NuSVC:  # undo the division by ρ, which is known only to within `tol`
        values, other_values = values / one._fitted.record.scale, other_values / other._fitted.record.scale
    distance = 0
    for model in (one, other):
        gap = np.abs(model.primal_objective_ - model.dual_objective_) + 1e-13 * np.abs(model.dual_objective_)
        if case.params.get("C") == np.inf:  # the primal point is feasible only to within `tol`
            gap += 2 * model.tol * model.dual_objective_
        distance += np.sqrt(2 * gap) / model._fitted.record.scale
    assert (np.abs(values - other_values) <= distance * np.sqrt(size) + 1e-7).all()


@pytest.mark.parametrize("formulation", FORMULATIONS)
@settings(QUICK, max_examples=3 * EXAMPLES)
@given(data=st.data())
def test_every_fit_is_optimal_in_any_order_of_rows(formulation, data):
    case = data.draw(cases(formulation, 300, [1e-3, 1e-6]))
    order = np.random.default_rng(case.seed).permutation(case.rows)
    assert_same_functions(case, case.fit("cpu"), case.fit("cpu", order))


@pytest.mark.parametrize("formulation", FORMULATIONS)
@QUICK
@given(data=st.data())
def test_the_back_ends_agree(gpu, formulation, data):
    case = data.draw(cases(formulation, 30, [1e-5, 1e-3]))
    assert_same_functions(case, case.fit("cpu"), case.fit(gpu))
