"""Shifted float64 rows and their kernel values. A fit keeps those of the rows that moved last."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import dot_products, weighted_sums
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.numpy_values import kernel_values, largest_size, norms
from gpusvm.backends.plain.costs import MATRIX_ROWS, Meter, values_seconds
from gpusvm.backends.protocol import Cells, Counts, Floats, Indices, Matrix
from gpusvm.backends.threads import one_blas_thread

BLOCK_VALUES = 1 << 15  # computed at a time, so that they stay in the processor's cache
FEWEST_TARGETS = 32  # in a block, or BLAS would be slow


class PlainRows:
    def __init__(self, X: Matrix, kernel: Kernel, shift: Floats | None, meter: Meter) -> None:
        self.count = X.shape[0]
        self.kernel = kernel
        self._meter = meter
        with np.errstate(all="ignore"):
            self.values = X.astype(np.float64, copy=False) if shift is None else X - shift
            if kernel.kind == Kind.PRECOMPUTED:
                self.largest_norm = largest_size(X)
                return
            self.values = sp.csr_array(self.values) if sp.issparse(X) else self.values
            self.norms = norms(self.values, kernel.description.term)
            self.largest_norm = kernel.largest_norm(self.norms)

    def blocks(self, targets: "PlainRows") -> Iterator[tuple[slice, Floats]]:
        """K(these rows, some of the targets), for all of those in turn."""
        share = self.kernel.near_pair_share(max(self.largest_norm, targets.largest_norm))
        step = max(BLOCK_VALUES // max(self.count, 1), FEWEST_TARGETS)
        self._meter.spend(values_seconds(self.kernel, self.values, targets.count))
        for own in (slice(first, first + step) for first in range(0, targets.count, step)):
            with np.errstate(all="ignore"):
                block = kernel_values(
                    self.kernel, self.values, targets.values[own], share, self.norms, targets.norms[own]
                )
            yield own, block

    def against(self, targets: "PlainRows") -> Floats:
        values = np.empty((self.count, targets.count))
        with one_blas_thread():
            for own, block in self.blocks(targets):
                values[:, own] = block
        return values

    def part(self, rows: Counts | Indices) -> "PlainRows":
        part = copy.copy(self)
        part.count = rows.size
        part.values = self.values[rows]
        part.norms = self.norms[rows]
        return part


ABSENT = -1
READ_VALUES = 1 << 18  # copied from the cache at a time


class PlainValues:
    """NumPy's `Rows`. A line of the cache has one row's values against all the rows."""

    float32_error = None
    median_norm = 0.0
    cells: Cells | None = None

    def __init__(self, rows: PlainRows) -> None:
        self.rows = rows
        self.count = rows.count
        self.kernel = rows.kernel
        self.largest_norm = rows.largest_norm
        self._is_given = rows.kernel.kind == Kind.PRECOMPUTED
        self._capacity = self.count if self._is_given else max(min(self.count, MATRIX_ROWS**2 // self.count), 1)
        self._line_of = np.arange(self.count) if self._is_given else np.full(self.count, ABSENT)
        self._row_of = np.full(self._capacity, ABSENT)
        self._last_use = np.zeros(self._capacity, np.int64)
        self._uses = 0

    def between(self, down: Counts | Indices, across: Counts | Indices) -> Floats:
        """K[down, across]."""
        if (self._line_of[down] != ABSENT).all():
            return self._cache[np.ix_(self._line_of[down], across)]
        return self.rows.part(down).against(self.rows.part(across))

    def squares(self, lists: Counts) -> Floats:
        """K[rows, rows] for each line of rows. If they list every row, the whole matrix serves them all."""
        if self._capacity < self.count or lists.size < self.count:
            return np.stack([self.between(rows, rows) for rows in lists])
        self._fill(np.unique(lists))
        return self._cache[self._line_of[lists][:, :, None], lists[:, None, :]]

    def product(self, targets: Counts | Indices, sources: Counts | Indices, coef: Floats) -> Floats:
        """K[targets, sources]·coef. A row that is listed twice, as in a regression, is computed once."""
        totals: Any = np.bincount(sources, coef)
        used = np.flatnonzero(totals)
        rows = self.rows
        with one_blas_thread():
            if self.kernel.kind == Kind.LINEAR:
                weights = weighted_sums(sp.csr_array(totals[used, None]), rows.values[used])
                return dot_products(rows.values, weights)[targets, 0]
            if self._capacity < self.count and 2 * targets.size < self.count:  # Most of a line would go unused.
                return np.concatenate([totals[used] @ block for _, block in rows.part(used).blocks(rows.part(targets))])
            return self._kept_sums(used, totals)[targets]

    def close(self) -> None:
        vars(self).pop("_cache", None)

    def _kept_sums(self, used: Counts, totals: Floats) -> Floats:
        used = used[np.argsort(self._line_of[used] == ABSENT, kind="stable")]  # before their lines are replaced
        sums = np.zeros(self.count)
        step = min(max(READ_VALUES // self.count, FEWEST_TARGETS), self._capacity)
        for some in (used[first : first + step] for first in range(0, used.size, step)):
            self._fill(some)
            sums += totals[some] @ self._cache[self._line_of[some]]
        return sums

    @cached_property
    def _cache(self) -> Floats:
        return self.rows.values if self._is_given else np.empty((self._capacity, self.count))

    def _fill(self, rows: Counts) -> None:
        """Give these distinct rows their lines, in place of those that have gone unused the longest."""
        self._uses += 1
        lines = self._line_of[rows]
        self._last_use[lines[lines != ABSENT]] = self._uses
        if not (new := rows[lines == ABSENT]).size:
            return
        lines = self._last_use.argsort(kind="stable")[: new.size]
        replaced = self._row_of[lines]
        self._line_of[replaced[replaced != ABSENT]] = ABSENT
        step = FEWEST_TARGETS
        with one_blas_thread():
            for first in range(0, new.size, step):
                for own, block in self.rows.part(new[first : first + step]).blocks(self.rows):
                    self._cache[lines[first : first + step], own] = block
        self._line_of[new] = lines
        self._row_of[lines] = new
        self._last_use[lines] = self._uses
