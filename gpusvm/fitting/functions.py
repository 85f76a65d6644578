"""What is kept of a batch of fits, before it becomes a model."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.protocol import Counts, Floats, Indices, Mask
from gpusvm.fitting.probability import UNFITTED_SIGMOID
from gpusvm.solver.formulations import Fit

CLOSE_GAP = 0.5  # of the spread of a function's values. Below it, more steps change few predictions.


class Record(NamedTuple):
    """How each function's fit went. NaN stands for what an imported model doesn't say."""

    gap: Floats
    steps: Counts
    dual_objective: Floats
    primal_objective: Floats
    scale: Floats  # of the function over the solver's, and so of `tol`
    epsilon: Floats  # the half-width of a regression's tube

    @classmethod
    def unknown(cls, functions: int, epsilon: float = np.nan) -> "Record":
        gap, dual, primal = np.full((3, functions), np.nan)
        return cls(gap, np.zeros(functions, np.int64), dual, primal, np.ones(functions), np.full(functions, epsilon))


class Functions(NamedTuple):
    """Many functions as arrays, with an entry for each."""

    coef: sp.csr_array  # (functions, training rows)
    intercept: Floats
    squared_norm: Floats
    sigmoid: Floats  # (functions, 2)
    at_step_limit: Mask
    tol_share: Floats  # see `Fit`
    is_close: Mask  # to its optimum, so that it predicts about as well, whether or not `max_time` has cut it short
    record: Record

    @classmethod
    def of(cls, fits: Iterable[tuple[Fit, Floats | None]], rows: int) -> "Functions":
        """From fits and their sigmoids, on so many training rows. No fit is held longer than it takes to read it."""
        pieces = [_figures_of(fit, sigmoid) for fit, sigmoid in fits]
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        starts = np.concatenate([[0], columns.pop("vectors").cumsum()])
        coef = sp.csr_array((columns.pop("coef"), columns.pop("row"), starts), shape=(starts.size - 1, rows))
        record = Record._make(columns.pop(name) for name in Record._fields)
        return cls(coef=coef, record=record, **columns)

    @classmethod
    def unfitted(cls, coef: sp.csr_array) -> "Functions":
        """Functions with these coefficients, no intercept and no claim to be optimal."""
        count = coef.shape[0]
        return cls(
            coef=coef,
            intercept=np.zeros(count),
            squared_norm=np.full(count, np.nan),
            sigmoid=np.tile(UNFITTED_SIGMOID, (count, 1)),
            at_step_limit=np.zeros(count, bool),
            tol_share=np.ones(count),
            is_close=np.zeros(count, bool),
            record=Record.unknown(count, epsilon=0.0)._replace(gap=np.full(count, np.inf)),
        )

    def unscaled(self) -> sp.csr_array:
        """The coefficients as the solver has them."""
        data = self.coef.data / self.record.scale.repeat(np.diff(self.coef.indptr))
        return sp.csr_array((data, self.coef.indices, self.coef.indptr), self.coef.shape)

    @classmethod
    def joined(cls, parts: Sequence["Functions"]) -> "Functions":
        coefs, *columns, records = zip(*parts, strict=True)
        record = Record._make(map(np.concatenate, zip(*records, strict=True)))
        return cls._make([sp.vstack(coefs, format="csr"), *map(np.concatenate, columns), record])

    def taken(self, places: Counts) -> "Functions":
        *columns, record = self
        return Functions._make([*(column[places] for column in columns), Record._make(x[places] for x in record)])

    def replaced(self, places: Counts, others: "Functions", kept: Mask) -> "Functions":
        """With the `kept` ones among the others in their `places`."""
        source = np.arange(self.intercept.size)
        source[places[kept]] = source.size + np.flatnonzero(kept)
        return Functions.joined([self, others]).taken(source)

    def support(self, segment: Indices) -> tuple[Indices, sp.csr_array]:
        """The rows that any function uses, segment by segment, and their coefficients, shaped (rows, functions)."""
        coef = self.coef
        support = np.bincount(coef.indices, minlength=1).nonzero()[0].astype(np.int32)
        support = support[segment[support].argsort(kind="stable")]
        place = np.empty(segment.size, np.int32)
        place[support] = np.arange(support.size)
        by_function = sp.csc_array((coef.data, place[coef.indices], coef.indptr), (support.size, coef.shape[0]))
        return support, by_function.tocsr()


def renumbered(coef: sp.csr_array, place: Indices | Counts, rows: int) -> sp.csr_array:
    """Coefficients shaped (functions, training rows), with each row at its `place` among so many."""
    return sp.csr_array((coef.data, place[coef.indices], coef.indptr), (coef.shape[0], rows))


def _figures_of(fit: Fit, sigmoid: Floats | None) -> dict[str, Any]:
    """The first two have an entry for each support vector, and the others one for each of the fit's functions."""
    solution, task = fit.solution, fit.task
    ones = np.ones(fit.intercept.size)
    coef = fit.coefficients()
    used = coef != 0
    return {
        "row": task.row[used],
        "coef": coef[used],
        "vectors": task.bundle.sum(used) if task.bundle else [np.count_nonzero(used)],
        "intercept": fit.intercept,
        "squared_norm": fit.scale**2 * solution.problem.spans.sum(solution.beta * solution.product()),
        "sigmoid": ones[:, None] * UNFITTED_SIGMOID if sigmoid is None else sigmoid,
        "at_step_limit": solution.at_step_limit,
        "tol_share": fit.tol_share * ones,
        "is_close": _is_close(fit) if solution.timed_out else ones > 0,
        "gap": solution.gap,
        "steps": solution.steps,
        "dual_objective": fit.dual_objective,
        "primal_objective": fit.dual_objective + fit.scale**2 * solution.duality_gap(fit.intercept),
        "scale": fit.scale * ones,
        "epsilon": fit.epsilon * ones,
    }


def _is_close(fit: Fit) -> Mask:
    """By the running gradient. The spread is at most that of the targets, which is 1 for two equal classes."""
    solution = fit.solution
    spread = min(fit.values().std(), fit.task.target.std() or np.inf)
    running = (solution.steps > 0) & (fit.scale * solution.running_gap() < CLOSE_GAP * spread)
    return np.isfinite(solution.gap) | running
