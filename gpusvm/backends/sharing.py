"""Sums Σⱼ coefⱼ·K(sourceⱼ, target) for many problems, with each kernel value computed once.

Problems that share rows, such as targets, folds or values of C, need mostly the same values. So do the two halves of
one problem, since K is symmetric. A `Union` holds all their rows. Its values are computed a square at a time, and each
square is multiplied with a table that has a column of coefficients for each problem.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpusvm.backends.protocol import Counts, Floats, Indices

LEAST_SAVING = 0.8  # Squares must cost at most this share of the separate passes, since the prices are rough.


class SumLists(NamedTuple):
    """Each problem's sources and targets begin at its start."""

    starts: Counts
    source_rows: Indices
    coef: Floats
    source_count: Counts
    target_rows: Indices
    target_count: Counts

    def sources(self, problem: int) -> slice:
        return slice(self.starts[problem], self.starts[problem] + self.source_count[problem])

    def targets(self, problem: int) -> slice:
        return slice(self.starts[problem], self.starts[problem] + self.target_count[problem])


class Prices(NamedTuple):
    """A back end's costs, in multiply-adds, and its limits."""

    fused: float  # of a value that is summed as it is computed, for one problem
    stored: float  # of a value that is written to a square and read back
    applied: float  # of multiplying such a value with one coefficient
    square: float  # of a square, whatever its size
    side: int  # the most rows each way in a square
    most_coefficients: int  # in a union's table


class Square(NamedTuple):
    """Both are places in the union's rows. A `mirrored` square also serves with its sources and targets swapped."""

    sources: slice
    targets: slice
    mirrored: bool


class Union:
    """Its rows are those that are only sources, then those that are both, and then those that are only targets."""

    def __init__(self, lists: SumLists, problems: Counts, row_count: int) -> None:
        self._lists = lists
        self.problems = problems
        is_source, is_target = np.zeros((2, row_count), np.bool_)
        for problem in problems:
            is_source[lists.source_rows[lists.sources(problem)]] = True
            is_target[lists.target_rows[lists.targets(problem)]] = True
        kinds = is_source & ~is_target, is_source & is_target, is_target & ~is_source
        self.rows: Indices = np.concatenate([np.flatnonzero(kind) for kind in kinds]).astype(np.int32)
        self._sizes = [int(np.count_nonzero(kind)) for kind in kinds]

    def squares(self, side: int) -> Iterator[Square]:
        ends = np.cumsum(self._sizes).tolist()
        only_sources, both, only_targets = (
            [slice(first, min(first + side, end)) for first in range(end - size, end, side)]
            for size, end in zip(self._sizes, ends, strict=True)
        )
        for sources in only_sources:
            yield from (Square(sources, targets, False) for targets in both + only_targets)
        for k, sources in enumerate(both):
            yield from (Square(sources, targets, False) for targets in [sources, *only_targets])
            yield from (Square(sources, targets, True) for targets in both[k + 1 :])

    def value_count(self, side: int) -> int:
        only_sources, both, only_targets = self._sizes
        on_diagonal = both // side * side**2 + (both % side) ** 2
        return only_sources * (both + only_targets) + both * only_targets + (both**2 + on_diagonal) // 2

    def cost(self, prices: Prices) -> float:
        if self.rows.size * self.problems.size > prices.most_coefficients:
            return np.inf
        only_sources, both, only_targets = self._sizes
        values = self.value_count(prices.side)
        products = (only_sources + both) * (both + only_targets) * self.problems.size
        squares = values / prices.side**2 + np.count_nonzero(self._sizes)
        return float(values * prices.stored + products * prices.applied + squares * prices.square)

    def coefficients(self) -> Floats:
        """Shaped (rows, problems). A row that a problem lists twice has the sum of its coefficients."""
        lists, place = self._lists, self._places()
        table = np.empty((self.rows.size, self.problems.size))
        for column, problem in enumerate(self.problems):
            own = lists.sources(problem)
            table[:, column] = np.bincount(place[lists.source_rows[own]], lists.coef[own], self.rows.size)
        return table

    def deliver(self, sums: Floats, out: Floats) -> None:
        """From a table like `coefficients` to the places of each problem's targets."""
        lists, place = self._lists, self._places()
        for column, problem in enumerate(self.problems):
            own = lists.targets(problem)
            out[own] = sums[place[lists.target_rows[own]], column]

    def _places(self) -> Indices:
        place = np.empty(self.rows.max() + 1, np.int32)
        place[self.rows] = np.arange(self.rows.size)
        return place


def candidates(source_count: Counts, target_count: Counts, prices: Prices) -> Counts:
    """The problems for which squares might pay, as far as their counts show."""
    large = np.flatnonzero(prices.fused * source_count * target_count > prices.square)
    at_best = prices.stored / 2 / max(large.size, 1) + prices.applied
    return large if at_best < LEAST_SAVING * prices.fused else large[:0]


def unions_of(lists: SumLists, row_count: int, prices: Prices) -> list[Union]:
    """One for all the candidates, or one each, whichever is cheaper. The other problems are summed on their own."""
    problems = candidates(lists.source_count, lists.target_count, prices)
    values = 1.0 * lists.source_count[problems] * lists.target_count[problems]
    costs = LEAST_SAVING * prices.fused * values
    # At best the shorter list lies within the longer, and all of its squares but the diagonal's are mirrored.
    both = np.minimum(lists.source_count, lists.target_count)[problems]
    fewest = values - both * np.maximum(both - prices.side, 0) / 2
    alone = []
    for k in np.flatnonzero(fewest * prices.stored + values * prices.applied < costs):
        union = Union(lists, problems[k : k + 1], row_count)
        if union.cost(prices) < costs[k]:
            costs[k] = union.cost(prices)
            alone.append(union)
    if problems.size > 1 and (together := Union(lists, problems, row_count)).cost(prices) < costs.sum():
        return [together]
    return alone


def users_of_a_row(variables: Counts, row_count: int) -> int:
    """How many problems of these sizes would share a value: those that have most of the rows."""
    return max(int(np.count_nonzero(2 * variables > row_count)), 1)
