"""What is kept of a batch of fits, before it becomes a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.protocol import Counts, Floats, Indices, Mask
from gpusvm.estimators.model import Record
from gpusvm.estimators.probability import UNFITTED_SIGMOID
from gpusvm.solver.formulations import Fit


class Summary(NamedTuple):
    """What is kept of one fit. All but the first two have an entry for each of its functions."""

    row: Indices  # the support vectors, function by function
    coef: Floats
    vectors: Counts  # how many
    intercept: Floats
    squared_norm: Floats
    sigmoid: Floats
    at_step_limit: Mask
    tol_share: Floats
    record: Record

    @classmethod
    def of(cls, fit: Fit, sigmoid: Floats | None = None) -> "Summary":
        solution, coef, squared, ones = fit.solution, fit.coefficients(), fit.scale**2, np.ones(fit.intercept.size)
        primal = fit.dual_objective + squared * solution.duality_gap(fit.intercept)
        record = Record(solution.gap, solution.steps, fit.dual_objective, primal, fit.scale * ones, fit.epsilon * ones)
        held, norm = coef != 0, squared * solution.problem.spans.sum(solution.beta * solution.product())
        count = fit.task.bundle.sum(held) if fit.task.bundle else np.array([np.count_nonzero(held)])
        sigmoid = ones[:, None] * UNFITTED_SIGMOID if sigmoid is None else sigmoid
        ending = solution.at_step_limit, fit.tol_share * ones, record
        return cls(fit.task.row[held], coef[held], count, fit.intercept, norm, sigmoid, *ending)


class Functions(NamedTuple):
    """Many functions as arrays, with an entry for each."""

    coef: sp.csr_array  # (functions, training rows)
    intercept: Floats
    squared_norm: Floats
    sigmoid: Floats  # (functions, 2)
    at_step_limit: Mask
    tol_share: Floats  # see `Fit`
    record: Record

    @classmethod
    def of(cls, summaries: Sequence[Summary], rows: int) -> "Functions":
        *parts, records = zip(*summaries, strict=True)
        row, coef, count, *columns = map(np.concatenate, parts)
        table = sp.csr_array((coef, row, np.concatenate([[0], count.cumsum()])), shape=(count.size, rows))
        return cls._make([table, *columns, Record._make(map(np.concatenate, zip(*records, strict=True)))])

    @classmethod
    def unfitted(cls, coef: sp.csr_array) -> "Functions":
        """Functions with these coefficients, no intercept and no claim to be optimal."""
        count = coef.shape[0]
        record = Record.unknown(count, epsilon=0.0)._replace(gap=np.full(count, np.inf))
        sigmoid = np.tile(UNFITTED_SIGMOID, (count, 1))
        ending = np.zeros(count, bool), np.ones(count), record
        return cls(coef, np.zeros(count), np.full(count, np.nan), sigmoid, *ending)

    def unscaled(self) -> sp.csr_array:
        """The coefficients as the solver has them."""
        data = self.coef.data / self.record.scale.repeat(np.diff(self.coef.indptr))
        return sp.csr_array((data, self.coef.indices, self.coef.indptr), self.coef.shape)

    @classmethod
    def joined(cls, parts: Sequence["Functions"], order: Counts) -> "Functions":
        """Those at these places among all the parts' functions."""
        coefs, *columns, records = zip(*parts, strict=True)
        record = Record._make(np.concatenate(column)[order] for column in zip(*records, strict=True))
        return cls._make([sp.vstack(coefs, format="csr")[order], *(np.concatenate(c)[order] for c in columns), record])

    def replaced(self, places: Counts, others: "Functions", kept: Mask) -> "Functions":
        """With the `kept` ones among the others in their `places`."""
        source = np.arange(self.intercept.size)
        source[places[kept]] = source.size + np.flatnonzero(kept)
        return Functions.joined([self, others], source)

    def support(self, segment: Indices) -> tuple[Indices, sp.csr_array]:
        """The rows that any function uses, segment by segment, and their coefficients, shaped (rows, functions)."""
        coef = self.coef
        support = np.flatnonzero(np.bincount(coef.indices, minlength=1)).astype(np.int32)
        support = support[np.argsort(segment[support], kind="stable")]
        place = np.empty(segment.size, np.int32)
        place[support] = np.arange(support.size)
        return support, sp.csc_array(
            (coef.data, place[coef.indices], coef.indptr), (support.size, coef.shape[0])
        ).tocsr()
