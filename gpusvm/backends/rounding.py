"""Bounds on the error of kernel values that aren't computed in float64. A and B are the two rows' norms."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.kernel import NEAR_PAIR, Form, Kernel, Term

UNIT_ROUNDOFF = 2.0**-24
# Norms and values outside 1/FLOAT32_RANGE .. FLOAT32_RANGE leave float32 no room for sums and products.
FLOAT32_RANGE = 1e15
UNDERFLOW = 1e-30  # No larger value becomes 0 in float32.
BROAD_VALUE = 0.5  # Where a typical value is larger, weighing the terms narrows the bound too little to repay its sums.
SAMPLED_ROWS = 64  # whose values among themselves show the size of a typical one


class ErrorBound(NamedTuple):
    """A term c·K(a, b) of a sum is off by at most |c|·(of(A) + of(B)), so an outsize row widens only its own terms."""

    constant: float
    per_norm: float = 0.0
    power: int = 1

    def of(self, norm: Any) -> Any:
        return (self.constant + self.per_norm * norm) ** self.power

    def at_most(self, largest_norm: float) -> float:
        """For c = 1."""
        return 2 * self.of(largest_norm)

    def in_sums(self, coef: NDArray[np.float64], norms: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each target. `norms` has those of the sources, and then those of the targets."""
        errors = self.of(norms)
        return np.abs(coef) @ errors[: coef.size] + np.abs(coef).sum() * errors[coef.size :]


NO_ERROR = ErrorBound(0.0)


class PassBound(NamedTuple):
    """In a certificate's float32 pass, a term is off by at most `fixed`, plus `weighted` times its computed value.

    A row's value with itself is exactly 1, so its term is charged only the constant part of `weighted`.
    """

    fixed: ErrorBound
    weighted: ErrorBound
    expected: ErrorBound  # both together, for a typical value. It decides whether the pass is worth making.


def suit_float32(sizes: NDArray[np.float64]) -> bool:
    """Whether float32 can hold the terms of functions whose coefficients have these sums of magnitudes."""
    return bool(((sizes == 0) | ((sizes > 1 / FLOAT32_RANGE) & (sizes < FLOAT32_RANGE))).all())


def float32_error(kernel: Kernel, largest_norm: float, depth: int, run: int, function: int = 8) -> ErrorBound | None:
    """The worst case to first order, or None where float32 must not be used.

    `depth` is the most roundings that one term meets on its way into the sum. Casting the two rows adds 2 more, and
    the terms' sizes add up to at most (A + B)/2. Norms are summed in float64 and then rounded.
    exp(−x) for x ≥ 0 and tanh have slope at most 1, and are evaluated to within `function` roundoffs, or left out
    below 1. `run` is the most additions that a term c·K meets before its sum goes on in float64.
    """
    sizes = largest_norm, kernel.largest_value(largest_norm), kernel.gamma
    if not all(1 / FLOAT32_RANGE < size < FLOAT32_RANGE for size in sizes):
        return None
    depth += 6 * (kernel.description.term == Term.HARMONIC)  # a sum, a quotient good to 2 ulp, and a product
    summing = (run + 2) * UNIT_ROUNDOFF
    dot = (depth + 2) * UNIT_ROUNDOFF / 2
    distance = 2 * dot + 6 * UNIT_ROUNDOFF
    evaluating = summing + function * UNIT_ROUNDOFF
    match kernel.description.form:
        case Form.GIVEN:
            return None
        case Form.SUM:
            return ErrorBound(0.0, dot + summing / 2)
        case Form.POWER:
            return _share_of_power(kernel, summing + kernel.degree * (2 * dot + 4 * UNIT_ROUNDOFF))
        case Form.TANH:
            constant = evaluating + 3 * abs(kernel.coef0) * UNIT_ROUNDOFF
            return ErrorBound(constant / 2, kernel.gamma * (dot + 2 * UNIT_ROUNDOFF))
        case Form.DECAY:
            return ErrorBound(evaluating / 2, kernel.gamma * distance)
        case Form.ROOT_DECAY:
            return ErrorBound((evaluating + kernel.gamma * _under_the_root(distance, largest_norm)) / 2)
        case Form.SHARE:  # The divisor is at least (A + B)/2.
            return ErrorBound((summing + 4 * dot + 16 * UNIT_ROUNDOFF) / 2)
        case Form.ANGLE:  # Σ|aₖbₖ| is at most the divisor.
            return ErrorBound((summing + 2 * dot + 16 * UNIT_ROUNDOFF) / 2)


def screening_error(kernel: Kernel, largest_norm: float, share: float) -> ErrorBound:
    """Beyond float64's own, where the dot product is off by up to share·(A + B), and exp by up to 2⁻⁴²."""
    match kernel.description.form:
        case Form.POWER:
            return _share_of_power(kernel, 2 * kernel.degree * share)
        case Form.TANH:
            return ErrorBound(0.0, kernel.gamma * share)
        case Form.DECAY:
            return ErrorBound(2.0**-43, 2 * kernel.gamma * share)
        case Form.ROOT_DECAY:
            return ErrorBound(kernel.gamma * _under_the_root(share, largest_norm))
    return ErrorBound(0.0, share)


def pass_bound(
    kernel: Kernel,
    bound: ErrorBound,
    largest_norm: float,
    left_out: float,
    sample: Callable[[], NDArray[np.float32]],
) -> PassBound:
    """From float32's `bound`. Values under `left_out` may be taken as 0. `sample` gives K among a few rows.

    An error of x in the exponent changes exp by the factor eˣ. So under a kernel that decays, a term's error is at
    most its computed value times eˣ − 1, which is nearly x.
    """
    # Rounding the exponent itself, at most 2γ(A + B), four times takes 6 roundoffs more than `distance` has to spare.
    relative = bound._replace(per_norm=bound.per_norm + 6 * UNIT_ROUNDOFF * kernel.gamma * (bound.per_norm > 0))
    x = relative.at_most(largest_norm)
    if not kernel.decays or x > 2:
        return PassBound(bound, NO_ERROR, bound)
    values = sample()
    typical = float(np.median(values.sum(axis=1) - values.diagonal())) / len(values)
    if typical > BROAD_VALUE:
        return PassBound(bound, NO_ERROR, bound)
    gain = 1.001 * math.expm1(x) / x  # The bound's own sums are rounded too.
    weighted = ErrorBound(gain * relative.constant, gain * relative.per_norm)
    expected = ErrorBound(left_out / 2 + typical * weighted.constant, typical * weighted.per_norm)
    return PassBound(ErrorBound(left_out / 2), weighted, expected)


def sampled_rows(count: int) -> NDArray[np.int32]:
    return np.linspace(0, count - 1, min(count, SAMPLED_ROWS)).astype(np.int32)


def _share_of_power(kernel: Kernel, share: float) -> ErrorBound:
    """That share of (γ(A + B)/2 + |coef0|)^degree, which by convexity is at most the mean of its values at A and B."""
    if kernel.degree == 0:
        return ErrorBound(share / 2)
    root = (share / 2) ** (1 / kernel.degree)
    return ErrorBound(root * abs(kernel.coef0), root * kernel.gamma, kernel.degree)


def _under_the_root(share: float, largest_norm: float) -> float:
    """The root divides an error of share·(A + B) in ‖a − b‖² by ‖a − b‖, which near-pair repair keeps away from 0."""
    return share * math.sqrt(2 * largest_norm / NEAR_PAIR)
