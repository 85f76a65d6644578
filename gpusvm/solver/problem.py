"""Problems (see `backends.protocol`), their solutions, and their packing into batches."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpusvm.backends.protocol import Batch, Counts, Floats, Indices, Mask


class Spans:
    """Several problems' variables laid end to end, so that one call of NumPy serves them all. None of them is empty."""

    def __init__(self, sizes: ArrayLike) -> None:
        self.sizes: Counts = np.asarray(sizes, np.int64)
        self.starts = self.sizes.cumsum() - self.sizes
        self.count = self.sizes.size

    def own(self, k: int) -> slice:
        return slice(self.starts[k], self.starts[k] + self.sizes[k])

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each span's value, for each of its variables."""
        return values.repeat(self.sizes)

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.starts)

    def max(self, values: Floats, where: Mask | None = None) -> Floats:
        return np.maximum.reduceat(values if where is None else np.where(where, values, -np.inf), self.starts)

    def table(self, which: Mask) -> tuple[Counts, Mask]:
        """These spans' variables as the lines of a table, and which of its places are more than padding."""
        sizes = self.sizes[which, None]
        places = np.arange(sizes.max())
        return self.starts[which, None] + np.minimum(places, sizes - 1), places < sizes


class Anchor(NamedTuple):
    """A point, feasible or not, whose gradient is known to within an error. A start near it is cheap to evaluate."""

    beta: Floats
    gradient: Floats
    error: Floats


class Problem(NamedTuple):
    """One problem, or a *bundle* of small ones. A number stands for the same value in every variable."""

    row: Indices
    linear: Floats | float
    lower: Floats | float
    upper: Floats | float
    diagonal: Floats | float = 0.0
    group: NDArray[np.bool_] | bool = False
    start: Floats | float = 0.0
    anchor: Anchor | None = None
    norm_limit: float = np.inf  # with no box, the solver gives up once ‖w‖ is proven to exceed this
    tol_share: float = 1.0  # of the solver's `tol`, that the gap must come within
    bundle: Spans | None = None

    @property
    def spans(self) -> Spans:
        return self.bundle or Spans([self.row.size])


class Solution(NamedTuple):
    problem: Problem
    beta: Floats
    gradient: Floats
    error: Floats  # bounds each gradient's error. It is 0 where that could decide the gap, and harmless if free.
    # For each problem of a bundle
    gap: Floats
    objective: Floats
    steps: Counts
    at_step_limit: Mask
    timed_out: bool = False  # then some weren't checked: their gap is infinite, and g is the running one

    def product(self) -> Floats:
        """Kβ."""
        return self.problem.linear - self.gradient - self.problem.diagonal * self.beta

    def duality_gap(self, level: Floats) -> Floats:
        """The primal objective less the dual: what each variable could gain alone. `level` is that of a single group.

        Under a hard margin that is infinite for a constraint that is met only to within the gap, which counts as met.
        """
        problem = self.problem
        spans = self.problem.spans
        if problem.group is False:
            slope = self.gradient - spans.spread(level)
        else:
            slope = self.gradient - np.where(problem.group, *(spans.spread(self.level(k)) for k in (True, False)))
        if isinstance(problem.diagonal, np.ndarray):
            best = np.divide(slope, problem.diagonal, out=np.zeros(slope.size), where=problem.diagonal != 0)
            move = np.clip(self.beta + best, problem.lower, problem.upper) - self.beta
            return spans.sum(move * (slope - problem.diagonal * move / 2))
        bound = np.where(slope > 0, problem.upper, problem.lower)
        bound[np.isinf(bound)] = 0
        return spans.sum(slope * (bound - self.beta))

    def running_gap(self) -> Floats:
        """The gap that g shows, where no certificate has measured it."""
        problem = self.problem
        gaps = []
        for group in False, True:
            member = problem.group == group
            top = problem.spans.max(self.gradient, member & (self.beta < problem.upper))
            gaps.append(top + problem.spans.max(-self.gradient, member & (self.beta > problem.lower)))
        return np.maximum(*gaps)

    def level(self, group: bool = False) -> Floats:
        """The multiplier of a group's equality: the mean g of its free variables, or else the middle of its range."""
        rises = self.beta < self.problem.upper
        falls = self.beta > self.problem.lower
        spans = self.problem.spans
        if self.problem.group is not False:
            member = self.problem.group == group
            rises, falls = rises & member, falls & member
        free = rises & falls
        total = spans.sum(np.where(free, self.gradient, 0))
        count = spans.sum(free)
        if not count.all():
            for end in spans.max(self.gradient, rises), -spans.max(-self.gradient, falls):
                counts = np.isfinite(end) & ~np.logical_or.reduceat(free, spans.starts)
                total = total + np.where(counts, end, 0)
                count = count + counts
        return total / np.maximum(count, 1)


def exceeds_norm_limit(linear: Floats | float, beta: Floats, gradient: Floats, limit: float) -> bool:
    """With no box every multiple of β is feasible, so by weak duality ‖w‖ ≥ pᵀβ / √(βᵀKβ), with D as part of K."""
    with np.errstate(over="ignore", invalid="ignore"):
        gain = np.sum(linear * beta)
        curvature = beta @ (linear - gradient)
        return bool(limit < np.inf and beta.any() and not gain <= limit * np.sqrt(curvature))


def snapped(beta: Floats, lower: Floats | float, upper: Floats | float, distance: Floats | float) -> Floats:
    """With each variable that is within `distance` of a bound put on it, unless its box is about as small."""
    distance = np.minimum(distance, (upper - lower) / 1000)
    return np.where(np.abs(beta - lower) <= distance, lower, np.where(np.abs(beta - upper) <= distance, upper, beta))


def pack(problems: Sequence[Problem]) -> Batch:
    ends = list(accumulate((problem.row.size for problem in problems), initial=0))
    spans = list(map(slice, ends[:-1], ends[1:]))
    offsets = np.concatenate([[0], *(problem.spans.sizes for problem in problems)]).cumsum(dtype=np.int64)

    def join(parts: list, dtype: type = np.float64) -> np.ndarray:
        joined: np.ndarray = np.empty(ends[-1], dtype)
        for span, part in zip(spans, parts, strict=True):
            joined[span] = part
        return joined

    anchors = [problem.anchor or Anchor(0.0, problem.linear, 0.0) for problem in problems]  # type: ignore[arg-type]
    return Batch(
        offsets=offsets,
        row=join([problem.row for problem in problems], np.int32),
        group=join([problem.group for problem in problems], np.int8),
        linear=join([problem.linear for problem in problems]),
        diagonal=join([problem.diagonal for problem in problems]),
        lower=join([problem.lower for problem in problems]),
        upper=join([problem.upper for problem in problems]),
        beta=join([problem.start for problem in problems]),
        anchor_beta=join([anchor.beta for anchor in anchors]),
        anchor_gradient=join([anchor.gradient for anchor in anchors]),
        anchor_error=join([anchor.error for anchor in anchors]),
    )


def renumber(batch: Batch, place: Indices, segment: Indices) -> tuple[Batch, Counts]:
    """Point the variables at their rows' places, and sort each problem's by segment and place.

    Also returns where each one was.
    """
    problem = np.repeat(np.arange(batch.offsets.size - 1), np.diff(batch.offsets))
    part = problem * (int(segment.max()) + 1) + segment[batch.row]
    batch = batch._replace(row=place[batch.row])
    key = part * place.size + batch.row
    # NumPy's stable sort takes linear time on 16 bits, and is five times as slow on more.
    order = np.lexsort([(key >> low).astype(np.uint16) for low in range(0, int(key.max()).bit_length() + 1, 16)])
    by_variable = {name: values[order] for name, values in batch._asdict().items() if name != "offsets"}
    return batch._replace(**by_variable), order
