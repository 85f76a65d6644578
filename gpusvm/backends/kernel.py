"""The table of kernels. Each is a function of a sum over the columns, and of the two rows' *norms*.

A row's norm is that sum for the row with itself: ‖x‖² where the terms are products, and ‖x‖₁ otherwise.
A zero adds nothing to any sum, so sparse rows meet only where both have a value.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# ‖a‖² + ‖b‖² − 2a·b has lost 12 bits when it falls below this share of ‖a‖² + ‖b‖².
NEAR_PAIR = 2.0**-12
# Above this γ‖x‖² those lost bits would show in a float64 RBF value.
CANCELLING_NORM = 1e3


class Kind(IntEnum):
    """The name is the `kernel` parameter's, and pickles hold the number."""

    LINEAR = 0
    POLY = 1
    RBF = 2
    SIGMOID = 3
    EXPONENTIAL = 4
    PRECOMPUTED = 5
    TANIMOTO = 6
    COSINE = 7
    LAPLACIAN = 8
    CHI2 = 9
    INTERSECTION = 10


class Term(IntEnum):
    """What a column adds to the sum. cpu/runtime/simd.py and function.cuh have each one."""

    PRODUCT = 0  # ab
    OVERLAP = 1  # min(|a|, |b|) if their signs agree, else 0. So |a − b| = |a| + |b| − 2·overlap.
    HARMONIC = 2  # 2ab/(a + b), for a, b ≥ 0. So (a − b)²/(a + b) = a + b − 2·harmonic.

    def of(self, a: Any, b: Any) -> Any:
        """In NumPy."""
        match self:
            case Term.PRODUCT:
                return a * b
            case Term.OVERLAP:
                return np.abs(np.clip(a, np.minimum(b, 0), np.maximum(b, 0)))
            case Term.HARMONIC:
                return b * _ratio(2 * a, a + b, 0)

    @property
    def cost(self) -> int:
        """In multiply-adds."""
        return (1, 3, 8)[self]


def _ratio(a: Any, b: Any, otherwise: float) -> Any:
    return np.where(b > 0, a / np.where(b > 0, b, 1), otherwise)


class Form(IntEnum):
    """The function of the sum S and the norms A and B. cpu/values/tile.py and tile.cuh have a branch for each."""

    SUM = 0  # S
    POWER = 1  # (γS + coef0)^degree
    DECAY = 2  # exp(−γ(A + B − 2S))
    TANH = 3  # tanh(γS + coef0)
    ROOT_DECAY = 4  # exp(−γ√(A + B − 2S))
    GIVEN = 5  # the data holds the values
    SHARE = 6  # S/(A + B − S), or 1 for two zero rows
    ANGLE = 7  # S/√(AB), or 0 for a zero row


def _per_variance(columns: int, mean: float, variance: float) -> float:
    return columns * variance


def _per_deviation(columns: int, mean: float, variance: float) -> float:
    return columns * math.sqrt(variance)


def _per_mean(columns: int, mean: float, variance: float) -> float:
    return columns * mean


class Description(NamedTuple):
    formula: str
    form: Form
    parameters: tuple[str, ...] = ()  # in the order of a LIBSVM file's header
    libsvm_name: str | None = None  # None if neither LIBSVM's format nor scikit-learn's classes can hold it
    shifts: bool = False  # it depends on differences only, so columns may be shifted
    # From X's columns, mean and variance: 1/γ for gamma="scale".
    scale: Callable[[int, float, float], float] = _per_variance
    term: Term = Term.PRODUCT
    non_negative: bool = False  # it takes no negative input


TABLE = {
    Kind.LINEAR: Description("u·v", Form.SUM, (), "linear"),
    Kind.POLY: Description("(γ u·v + coef0)^degree", Form.POWER, ("degree", "gamma", "coef0"), "polynomial"),
    Kind.RBF: Description("exp(−γ‖u − v‖²)", Form.DECAY, ("gamma",), "rbf", shifts=True),
    Kind.SIGMOID: Description("tanh(γ u·v + coef0)", Form.TANH, ("gamma", "coef0"), "sigmoid"),
    Kind.EXPONENTIAL: Description("exp(−γ‖u − v‖)", Form.ROOT_DECAY, ("gamma",), shifts=True),
    Kind.PRECOMPUTED: Description("X itself", Form.GIVEN, (), "precomputed"),
    Kind.TANIMOTO: Description("u·v / (‖u‖² + ‖v‖² − u·v), and 1 for two zero rows", Form.SHARE),
    Kind.COSINE: Description("u·v / (‖u‖ ‖v‖), and 0 for a zero row", Form.ANGLE),
    Kind.LAPLACIAN: Description(
        "exp(−γ‖u − v‖₁)", Form.DECAY, ("gamma",), shifts=True, scale=_per_deviation, term=Term.OVERLAP
    ),
    Kind.CHI2: Description(
        "exp(−γ Σ (uₖ − vₖ)² / (uₖ + vₖ))",
        Form.DECAY,
        ("gamma",),
        scale=_per_mean,
        term=Term.HARMONIC,
        non_negative=True,
    ),
    Kind.INTERSECTION: Description("Σ min(uₖ, vₖ)", Form.SUM, term=Term.OVERLAP, non_negative=True),
}
BY_NAME = {kind.name.lower(): description for kind, description in TABLE.items()}


class Kernel(NamedTuple):
    kind: Kind
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    @property
    def description(self) -> Description:
        return TABLE[Kind(self.kind)]

    @property
    def decays(self) -> bool:
        return self.description.form in (Form.DECAY, Form.ROOT_DECAY)

    @property
    def is_definite(self) -> bool:
        """Whether it is known to be positive semi-definite on any data."""
        return self.kind not in (Kind.SIGMOID, Kind.PRECOMPUTED) and (self.kind != Kind.POLY or self.coef0 >= 0)

    @property
    def uses_distance(self) -> bool:
        """The Euclidean one."""
        return self.decays and self.description.term == Term.PRODUCT

    @property
    def divides(self) -> bool:
        """By the norms. A tiny one is then as risky as a huge one, so `largest_norm` covers their inverses too."""
        return self.description.form in (Form.SHARE, Form.ANGLE)

    def largest_norm(self, norms: NDArray[np.float64]) -> float:
        inverse = 1 / float(norms.min(where=norms > 0, initial=np.inf)) if self.divides else 0.0
        return max(float(norms.max(initial=0)), inverse)

    def shift(self, mean: NDArray[np.float64], variance: NDArray[np.float64]) -> NDArray[np.float64]:
        """What to subtract from each dense column, in float64, so that distances keep their digits.

        A column with mean² > variance is more than half non-zero, so shifting it costs little sparsity.
        """
        return np.where(self.description.shifts & (np.abs(mean) > np.sqrt(variance)), mean, 0.0)

    def near_pair_share(self, largest_norm: float) -> float:
        """Pairs whose expanded ‖a − b‖² is below this share of ‖a‖² + ‖b‖² take direct differences. 0: none do."""
        cancels = self.description.form == Form.ROOT_DECAY or self.gamma * largest_norm > CANCELLING_NORM
        return NEAR_PAIR if self.uses_distance and cancels else 0.0

    def cancellation(self, largest_norm: float) -> float:
        """The size of a function's argument, where its rounding passes into the value with no repair."""
        unrepaired = self.description.form == Form.TANH or (self.decays and not self.uses_distance)
        return self.gamma * largest_norm if unrepaired else 0.0

    def values(self, sums: Any, a: Any, b: Any) -> Any:
        """The form, in NumPy."""
        match self.description.form:
            case Form.SUM | Form.GIVEN:
                return sums
            case Form.POWER:
                return (self.gamma * sums + self.coef0) ** self.degree
            case Form.TANH:
                return np.tanh(self.gamma * sums + self.coef0)
            case Form.DECAY:
                return np.exp(np.minimum((2 * sums - a - b) * self.gamma, 0))
            case Form.ROOT_DECAY:
                return np.exp(-self.gamma * np.sqrt(np.maximum(a + b - 2 * sums, 0)))
            case Form.SHARE:
                return _ratio(sums, a + b - sums, 1)
            case Form.ANGLE:
                return _ratio(sums, np.sqrt(a) * np.sqrt(b), 0)

    def largest_value(self, largest_norm: float) -> float:
        """An upper bound on |K| over rows with norms up to `largest_norm`. A precomputed kernel gives max |K|."""
        if self.description.form == Form.POWER:
            try:
                return (self.gamma * largest_norm + abs(self.coef0)) ** self.degree
            except OverflowError:
                return math.inf
        return largest_norm if self.description.form in (Form.SUM, Form.GIVEN) else 1.0
