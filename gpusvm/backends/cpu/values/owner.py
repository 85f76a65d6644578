"""The one owner of a data set's kernel values. The rounds, the finish and a search all ask it for blocks and sums."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rounding
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows
from gpusvm.backends.cpu.runtime.compiling import frozen
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.values.cache import KernelCache
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.plan import Plan, Route, Workload, plan_values, shares_sums
from gpusvm.backends.cpu.values.stored import StoredValues, square_store
from gpusvm.backends.cpu.values.submatrices import Submatrices
from gpusvm.backends.cpu.values.symmetric import prices_of, union_sums, whole_matrix
from gpusvm.backends.kernel import Form, Kind
from gpusvm.backends.protocol import Counts, Floats, Indices, Precision
from gpusvm.backends.rounding import FLOAT32_RANGE, UNIT_ROUNDOFF, ErrorBound, PassBound, float32_error
from gpusvm.backends.sharing import SumLists, unions_of


class KernelValues:
    """The CPU's `Rows`. What it stores outlasts a wave, so later folds and values of C find it there."""

    def __init__(self, rows: CpuRows, threads: int) -> None:
        self.rows = rows
        self.count = rows.count
        self.kernel = rows.kernel
        self.cells = rows.cells
        self.largest_norm = rows.largest_norm
        self.pool = Pool(threads)
        self.plan = Plan(Route.COMPUTED)
        self.stored_bytes = 0
        self._planned_for: tuple[Indices, int] | None = None  # the segments and the budget of what is stored
        self._column_sums: Floats | None = None
        self._computed: dict[Precision, ComputedValues] = {}
        self._stored: dict[Precision, StoredValues | KernelCache] = {}
        if self.kernel.kind == Kind.PRECOMPUTED:
            self.plan = Plan(Route.GIVEN, reads_blocks=True)
            self._read_from(
                frozen(rows.source, rows.source.dtype).reshape(self.count, -1), np.arange(self.count, dtype=np.int32)
            )

    @cached_property
    def median_norm(self) -> float:
        return 0.0 if self.kernel.kind == Kind.PRECOMPUTED else float(np.median(self.rows.data.norms))

    @cached_property
    def pass_bound(self) -> PassBound:
        assert self.float32_error is not None
        some = rounding.sampled_rows(self.count)
        sample = partial(self.computed(np.float32).matrix, some, some)
        return rounding.pass_bound(self.kernel, self.float32_error, self.largest_norm, rounding.UNDERFLOW, sample)

    @cached_property
    def float32_error(self) -> ErrorBound | None:
        largest = self.rows.largest_norm
        if self.kernel.kind == Kind.PRECOMPUTED:  # Only a block is ever cast.
            return ErrorBound(UNIT_ROUNDOFF * largest / 2) if 1 / FLOAT32_RANGE < largest < FLOAT32_RANGE else None
        depth = self.rows.depth if self._column_sums is None else 0  # Then no column is added in float32.
        return float32_error(self.kernel, largest, depth, tuning.SUM_RUN)

    @property
    def workload(self) -> Workload:
        """As far as the rows determine it."""
        cost = self.rows.value_cost if self._column_sums is None else tuning.LOOKED_UP_COST
        return Workload(self.kernel.kind, self.count, cost, self.cells is not None, self.float32_error is not None)

    @property
    def computed_count(self) -> int:
        return sum(computed.kernel_values for computed in self._computed.values())

    def share_sums(self, sums: Floats | None, room: int) -> Floats | None:
        """See `Backend.share_sums`. It comes before the first wave."""
        if not shares_sums(self.workload._replace(budget=room)):
            return None
        if sums is None:
            summed = ComputedValues(self.rows, self.rows, np.float64, self.pool, Form.SUM)
            try:
                sums = whole_matrix(summed, np.arange(self.count, dtype=np.int32))
            except MemoryError:
                return None
        self._column_sums = sums
        del self.float32_error
        return sums

    def prepare(self, segment: Indices, fits: int, budget: int) -> None:
        """For a wave; see `Workload`. What is stored stays, unless it was given more than this budget."""
        is_planned = self._planned_for and self._planned_for[0] is segment and self._planned_for[1] <= budget
        if is_planned or self.plan.route == Route.GIVEN:
            return
        self._forget()
        work = self.workload._replace(segments=int(segment.max()) + 1, fits=fits, budget=budget)
        plan = plan_values(work)
        if plan.route == Route.MATRIX:
            order = np.argsort(segment, kind="stable").astype(np.int32)
            matrix = whole_matrix(self.computed(np.float64), order)
            self._read_from(matrix, order)
            self.stored_bytes = matrix.nbytes
        elif plan.route == Route.CACHE:
            self._stored[np.float32] = cache = KernelCache(self.computed(np.float32), segment, budget)
            self.stored_bytes = cache.bytes
        self.plan = plan
        self._planned_for = (segment, budget) if self.stored_bytes else None

    def computed(self, precision: Precision) -> ComputedValues:
        if precision not in self._computed:
            rows = self.rows
            self._computed[precision] = ComputedValues(rows, rows, precision, self.pool, column_sums=self._column_sums)
        return self._computed[precision]

    def blocks(self, parts: Submatrices, place: Counts, out: NDArray[Any]) -> None:
        """out[place[source] + target] = K. It stores nothing new, so threads may call it side by side."""
        precision = out.dtype.type
        if self.plan.reads_blocks and precision in self._stored:
            self._stored[precision].store(parts, place, out)
        else:
            self.computed(precision).store(parts, place, out)

    def sums(self, parts: Submatrices, coef: Floats, out: Floats, precision: Precision) -> None:
        """out[target] = Σ coef[source]·K. Both may have several lines. A part without sources changes nothing."""
        (self._stored.get(precision) or self.computed(precision)).sum(parts, coef, out)

    def certified_sums(self, parts: Submatrices, coef: Floats, out: Floats) -> None:
        """`sums` in float64, for parts that may share rows. Each part's sources and targets start at the same place."""
        counts = parts.source_count.copy()
        computed = self.computed(np.float64)
        if self.plan.shares_certificates and computed.cost * (counts @ parts.target_count) > tuning.THREAD_WORK:
            lists = SumLists(parts.source_start, parts.source_rows, coef, counts, parts.target_rows, parts.target_count)
            for union in unions_of(lists, self.count, prices_of(computed, out.size)):
                union.deliver(union_sums(computed, union), out)
                counts[union.problems] = 0
        self.sums(parts._replace(source_count=counts), coef, out, np.float64)

    def close(self) -> None:
        self.pool.close()
        self._forget()
        self._computed.clear()
        self._column_sums = None

    def _read_from(self, matrix: NDArray[Any], order: Indices) -> None:
        self._stored[np.float32] = self._stored[np.float64] = StoredValues(square_store(matrix, order), self.pool)

    def _forget(self) -> None:
        self.plan = Plan(Route.COMPUTED)
        self.stored_bytes = 0
        self._planned_for = None
        self._stored.clear()
