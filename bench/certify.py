"""How near any solver's unweighted SVC, SVR or NuSVR is to its optimum, in float64. No code is shared with gpusvm.

A regression, and each pair of classes with y = ±1 and ε = 0, solves

    maximise  yᵀβ − ε‖β‖₁ − ½ βᵀKβ    subject to  lower ≤ β ≤ upper,  Σβ = 0

At the optimum the intercept lies between the steepest slope of a β that can rise and the least of one that can fall.
NuSVR has the constraint ‖β‖₁ ≤ Cνn in place of the term in ε, which becomes that constraint's multiplier.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from threadpoolctl import threadpool_limits

DEFAULTS: dict[str, Any] = {"C": 1.0, "epsilon": 0.1, "kernel": "rbf", "degree": 3, "gamma": "scale", "coef0": 0.0}
INSIDE = 1 - 1e-6  # a coefficient beyond this share of C is on its bound, since float32 can't hold every C
TILE = 512  # rows and columns of kernel values at a time
LARGEST_EXPONENT = 1e3  # of γ‖x‖², beyond which ‖u‖² + ‖v‖² − 2u·v cancels too many digits


class Certificate(NamedTuple):
    objective: float  # of the dual, summed over the pairs of classes
    gap: float  # the worst breach of the optimality condition; comparable with `tol`
    infeasibility: float  # the worst breach of a constraint, over the largest |β|


class Coefficients(NamedTuple):
    """A model in LIBSVM's layout, where a pair of classes is positive for the one that comes first in `classes`."""

    support: np.ndarray  # (vectors,) training rows
    dual: np.ndarray  # (classes − 1, vectors), or (1, vectors) for a regression
    intercept: np.ndarray  # (pairs,)
    classes: np.ndarray | None

    @classmethod
    def of(cls, model: Any) -> "Coefficients":
        """From the attributes that scikit-learn documents."""
        dual = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
        classes = getattr(model, "classes_", None)
        sign = -1 if classes is not None and len(classes) == 2 else 1  # two classes are positive for the second
        dual, intercept = (sign * np.array(part, np.float64, ndmin=1) for part in (dual, model.intercept_))
        return cls(np.asarray(model.support_), dual, intercept, classes)


def certify(model: Any, X: Any, y: Any) -> Certificate:
    """For an estimator with scikit-learn's interface that was fitted on X and y, without sample weights."""
    return certify_coefficients(Coefficients.of(model), X, y, model.get_params())


def certify_coefficients(model: Coefficients, X: Any, y: Any, params: dict[str, Any]) -> Certificate:
    params = DEFAULTS | params
    if params.get("class_weight") is not None or params["kernel"] not in ("linear", "poly", "rbf", "sigmoid"):
        raise ValueError("Only unweighted models with a linear, poly, rbf or sigmoid kernel can be certified.")
    if "nu" in params and model.classes is not None:
        raise ValueError("NuSVC can't be certified.")
    if not (np.isfinite(model.dual).all() and np.isfinite(model.intercept).all()):
        raise ValueError("The model has a coefficient or an intercept that isn't finite.")
    kernel = _Kernel(X, params)
    y = np.asarray(y)
    C = params["C"]
    if model.classes is None:
        beta = np.bincount(model.support, model.dual[0], y.size)
        f = kernel.times(model.support, model.dual)[:, 0]
        if "nu" in params:
            return _check_nu(beta, y.astype(np.float64), f, model.intercept[0], C, params["nu"])
        return _check(beta, y.astype(np.float64), f, model.intercept[0], -C, C, params["epsilon"])
    objective, gap, infeasibility = np.transpose(list(_check_pairs(model, model.classes, kernel, y, C)))
    return Certificate(float(objective.sum()), float(gap.max()), float(infeasibility.max()))


def _check_pairs(
    model: Coefficients, classes: np.ndarray, kernel: "_Kernel", y: np.ndarray, C: float
) -> Iterator[Certificate]:
    members = [np.flatnonzero(y == label) for label in classes]
    owned = [y[model.support] == label for label in classes]
    # shares[a][i, k] is what class a's vectors add to row i's value, against the k-th of the other classes.
    shares = [kernel.times(model.support[own], model.dual[:, own]) for own in owned]
    beta = np.array([np.bincount(model.support, line, y.size) for line in model.dual])
    for (a, b), intercept in zip(combinations(range(len(classes)), 2), model.intercept, strict=True):
        rows = np.concatenate([members[a], members[b]])
        sign = np.repeat([1.0, -1.0], [members[a].size, members[b].size])
        pair = np.concatenate([beta[b - 1, members[a]], beta[a, members[b]]])
        f = shares[a][rows, b - 1] + shares[b][rows, a]
        yield _check(pair, sign, f, intercept, np.minimum(0, C * sign), np.maximum(0, C * sign), 0.0)


def _check_nu(beta: np.ndarray, y: np.ndarray, f: np.ndarray, intercept: float, C: float, nu: float) -> Certificate:
    """As an SVR with the ε that suits β best. Where ‖β‖₁ is below its bound, that must be 0."""

    def edge(beta: np.ndarray, residual: np.ndarray) -> float:
        """Of the tube on the side of the positive β: midway between what those that can rise and fall ask for."""
        return float(residual[beta < INSIDE * C].max() + residual[beta > 0].min()) / 2

    size = np.linalg.norm(beta, 1)
    bound = C * nu * y.size
    tight = size >= INSIDE * bound and beta.min() < 0 < beta.max()
    epsilon = max(edge(beta, y - f) + edge(-beta, f - y), 0) / 2 if tight else 0.0
    objective, gap, infeasibility = _check(beta, y, f, intercept, -C, C, epsilon)
    excess = (size - bound) / (np.abs(beta).max() or 1)
    return Certificate(float(objective + epsilon * size), gap, max(infeasibility, float(excess)))


def _check(
    beta: np.ndarray, y: np.ndarray, f: np.ndarray, intercept: float, lower: Any, upper: Any, epsilon: float
) -> Certificate:
    """One problem, given f = Kβ."""
    top = np.max(y - f + np.where(beta < 0, epsilon, -epsilon), where=beta < INSIDE * upper, initial=intercept)
    bottom = np.min(y - f - np.where(beta > 0, epsilon, -epsilon), where=beta > INSIDE * lower, initial=intercept)
    breach = max(abs(beta.sum()), np.abs(beta - np.clip(beta, lower, upper)).max())
    objective = beta @ (y - f / 2) - epsilon * np.linalg.norm(beta, 1)
    return Certificate(float(objective), float(top - bottom), float(breach / (np.abs(beta).max() or 1)))


class _Kernel:
    """The kernel matrix of a data set, a tile at a time."""

    def __init__(self, X: Any, params: dict[str, Any]) -> None:
        self.name, self.gamma, self.coef0, self.degree = (params[key] for key in ("kernel", "gamma", "coef0", "degree"))
        self.X = X = sp.csr_array(X, dtype=np.float64) if sp.issparse(X) else np.asarray(X, np.float64)
        if self.gamma == "scale":
            variance = (X * X).mean() - X.mean() ** 2 if sp.issparse(X) else X.var()
            self.gamma = 1 / (X.shape[1] * variance) if variance else 1.0
        elif self.gamma == "auto":
            self.gamma = 1 / X.shape[1]
        self.norms = row_norms(X, squared=True)
        self.cancels = not sp.issparse(X) and self.gamma * self.norms.max() > LARGEST_EXPONENT

    def times(self, support: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """K[:, support] @ dualᵀ, on every core."""
        parts = [slice(start, start + TILE) for start in range(0, support.size, TILE)]
        tiles = [(self.X[support[part]], self.norms[support[part]], dual[:, part].T) for part in parts]

        def stripe(start: int) -> np.ndarray:
            rows = self.X[start : start + TILE]
            norms = self.norms[start : start + TILE, None]
            total = np.zeros((norms.size, len(dual)))
            for vectors, vector_norms, weights in tiles:
                total += self._values(rows, norms, vectors, vector_norms) @ weights
            return total

        with threadpool_limits(1):
            stripes = Parallel(-1, prefer="threads")(map(delayed(stripe), range(0, self.norms.size, TILE)))
        return np.concatenate(stripes)

    def _values(self, u: Any, u_norms: np.ndarray, v: Any, v_norms: np.ndarray) -> np.ndarray:
        if self.name == "rbf" and self.cancels:
            return np.exp(-self.gamma * cdist(u, v, "sqeuclidean"))
        dot = safe_sparse_dot(u, v.T, dense_output=True)
        if self.name == "linear":
            return dot
        if self.name == "rbf":
            dot -= u_norms / 2
            dot -= v_norms / 2
            dot *= 2 * self.gamma
            return np.exp(dot, out=dot)
        affine = self.gamma * dot + self.coef0
        return np.tanh(affine) if self.name == "sigmoid" else affine**self.degree
