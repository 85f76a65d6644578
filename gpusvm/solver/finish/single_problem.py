"""One problem of a batch with every field spelt out, and the measures that the second-order methods share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.protocol import Batch, Counts, Floats, Indices, Mask
from gpusvm.backends.rules import gap_ends
from gpusvm.solver.problem import Problem
from gpusvm.solver.warm import feasible


class Census(NamedTuple):
    """How many of one problem's variables are of each kind."""

    free: int
    unsettled: int  # the free ones, and those that violate by more than the free ones do on average
    support: int  # those that aren't 0


class SingleProblem(NamedTuple):
    row: Indices
    group: NDArray[np.int8]
    linear: Floats
    diagonal: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, batch: Batch, own: slice) -> "SingleProblem":
        return cls._make(getattr(batch, name)[own] for name in cls._fields)

    def part(self, variables: Counts) -> "SingleProblem":
        return SingleProblem._make(values[variables] for values in self)

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    @property
    def movable(self) -> Mask:
        return self.lower < self.upper

    def membership(self, variables: Counts | slice = slice(None)) -> Floats:
        """A: for each variable, a 1 in the column of its group."""
        return np.eye(self.groups)[self.group[variables]]

    def sums(self, beta: Floats) -> Floats:
        return np.array([beta[self.group == group].sum() for group in range(self.groups)])

    def free(self, beta: Floats) -> Mask:
        return (self.lower < beta) & (beta < self.upper)

    def gap(self, beta: Floats, gradient: Floats) -> float:
        top, bottom = gap_ends(gradient, beta < self.upper, beta > self.lower, self.group)
        return float(np.max(top - bottom, initial=0))

    def deciding(self, beta: Floats, gradient: Floats) -> Counts:
        """The variables that are each group's top and bottom."""
        member = np.equal.outer(np.arange(self.groups), self.group)
        tops = np.where(member & (beta < self.upper), gradient, -np.inf).argmax(axis=1)
        return np.append(tops, np.where(member & (beta > self.lower), gradient, np.inf).argmin(axis=1))

    def slope(self, beta: Floats, gradient: Floats) -> Floats:
        """g less its group's level, as far as a point that isn't optimal shows that."""
        free = self.free(beta)
        ends = np.nan_to_num(gap_ends(gradient, beta < self.upper, beta > self.lower, self.group), posinf=0, neginf=0)
        inside = [gradient[free & (self.group == group)] for group in range(self.groups)]
        levels = np.array([np.median(g if g.size else ends[:, group]) for group, g in enumerate(inside)])
        return gradient - levels[self.group]

    def violation(self, beta: Floats, slope: Floats) -> Floats:
        """How much each variable wants to move where it can. Below 0 if a bound holds it."""
        return np.maximum(np.where(beta < self.upper, slope, -np.inf), np.where(beta > self.lower, -slope, -np.inf))

    def unsettled(self, beta: Floats, slope: Floats) -> Counts:
        """The free variables, and those that violate by more than the free ones do on average."""
        violation = self.violation(beta, slope)
        free = self.free(beta)
        return np.flatnonzero(free | (violation > violation[free].sum() / max(np.count_nonzero(free), 1)))

    def census(self, beta: Floats, gradient: Floats) -> Census:
        unsettled = self.unsettled(beta, self.slope(beta, gradient))
        return Census(int(np.count_nonzero(self.free(beta))), unsettled.size, int(np.count_nonzero(beta)))

    def repaired(self, beta: Floats, gradient: Floats, start: Floats) -> Floats:
        """In the box, and with the sums of `start`."""
        stated = Problem(self.row, self.linear, self.lower, self.upper, group=self.group > 0, start=start)
        return feasible(beta, stated, gradient)
