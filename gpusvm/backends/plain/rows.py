"""Shifted float64 rows, and blocks of their kernel values."""

import copy
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.blas_threads import one_blas_thread
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.numpy_values import kernel_values, norms
from gpusvm.backends.plain.costs import Meter, values_seconds
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix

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
                self.largest_norm = float(max(X.max(), -X.min()))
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
