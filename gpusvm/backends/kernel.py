"""The kernel functions, and how far their float32 values can be trusted."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

UNIT_ROUNDOFF = 2.0**-24
# ‖a‖² + ‖b‖² − 2a·b has lost 12 bits when it falls below this share of ‖a‖² + ‖b‖².
NEAR_PAIR = 2.0**-12
# Above this γ‖x‖² those lost bits would show in a float64 RBF value.
CANCELLING_NORM = 1e3
# Norms and values outside 1/FLOAT32_RANGE .. FLOAT32_RANGE leave float32 no room for sums and products.
FLOAT32_RANGE = 1e15


class Kind(IntEnum):
    LINEAR = 0  # a·b
    POLY = 1  # (γ a·b + coef0)^degree
    RBF = 2  # exp(−γ‖a − b‖²)
    SIGMOID = 3  # tanh(γ a·b + coef0)
    EXPONENTIAL = 4  # exp(−γ‖a − b‖)
    PRECOMPUTED = 5  # the data holds the values


class ErrorBound(NamedTuple):
    """A float32 term c·K(a, b) of a sum is off by at most |c|·(constant + per_norm·(‖a‖² + ‖b‖²))."""

    constant: float
    per_norm: float


class Kernel(NamedTuple):
    kind: Kind
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    @property
    def uses_distance(self) -> bool:
        return self.kind in (Kind.RBF, Kind.EXPONENTIAL)

    def shift(self, mean: NDArray[np.float64], variance: NDArray[np.float64]) -> NDArray[np.float64]:
        """What to subtract from each dense column, in float64, so that distances keep their digits.

        A column with mean² > variance is more than half non-zero, so shifting it costs little sparsity.
        """
        return np.where(self.uses_distance & (np.abs(mean) > np.sqrt(variance)), mean, 0.0)

    def near_pair_share(self, largest_norm: float) -> float:
        """Pairs whose expanded ‖a − b‖² is below this share of ‖a‖² + ‖b‖² take direct differences. 0: none do."""
        cancels = self.kind == Kind.RBF and self.gamma * largest_norm > CANCELLING_NORM
        return NEAR_PAIR if cancels or self.kind == Kind.EXPONENTIAL else 0.0

    def largest_value(self, largest_norm: float) -> float:
        """An upper bound on |K| over rows with ‖x‖² ≤ `largest_norm`; for a precomputed kernel that is the bound."""
        if self.kind == Kind.POLY:
            try:
                return (self.gamma * largest_norm + abs(self.coef0)) ** self.degree
            except OverflowError:
                return math.inf
        return largest_norm if self.kind in (Kind.LINEAR, Kind.PRECOMPUTED) else 1.0

    def float32_error(self, largest_norm: float, depth: int, run: int, function: int = 8) -> ErrorBound | None:
        """The worst case to first order, or None where float32 must not be used.

        `depth` is the most roundings that one product meets on its way into a dot product. Casting the two
        rows adds 2 more, and Σ|aₖbₖ| ≤ (‖a‖² + ‖b‖²)/2. Norms are summed in float64 and then rounded.
        exp(−x) for x ≥ 0 and tanh have slope at most 1, and are evaluated to within `function` roundoffs, or left out
        below 1. `run` is the most additions that a term c·K meets before its sum goes on in float64.
        """
        largest = self.largest_value(largest_norm)
        in_range = all(1 / FLOAT32_RANGE < x < FLOAT32_RANGE for x in (largest_norm, largest, self.gamma))
        if not in_range or self.kind == Kind.PRECOMPUTED:
            return None
        summing, dot = (run + 2) * UNIT_ROUNDOFF, (depth + 2) * UNIT_ROUNDOFF / 2
        distance = 2 * dot + 6 * UNIT_ROUNDOFF
        match self.kind:
            case Kind.LINEAR:
                return ErrorBound(0.0, dot + summing / 2)
            case Kind.POLY:
                slope = self.degree * largest / (self.gamma * largest_norm + abs(self.coef0))
                return ErrorBound((summing + 4 * self.degree * UNIT_ROUNDOFF) * largest, slope * self.gamma * dot)
            case Kind.SIGMOID:
                constant = summing + (function + 3 * abs(self.coef0)) * UNIT_ROUNDOFF
                return ErrorBound(constant, self.gamma * (dot + 2 * UNIT_ROUNDOFF))
            case Kind.RBF:
                return ErrorBound(summing + function * UNIT_ROUNDOFF, self.gamma * distance)
            case _:
                # The root divides the error of ‖a − b‖² by ‖a − b‖, which near-pair repair keeps away from 0.
                root = distance * math.sqrt(2 * largest_norm / NEAR_PAIR)
                return ErrorBound(summing + function * UNIT_ROUNDOFF + self.gamma * root, 0.0)
