"""Where a wave's kernel values come from: they are computed, cached or given."""

from typing import TypeAlias

import numpy as np

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.values.cache import CachedMultiplier, shared_cache
from gpusvm.backends.cpu.values.computed import Multiplier
from gpusvm.backends.cpu.values.jobs import Jobs
from gpusvm.backends.cpu.values.stored import StoredMultiplier, square_store
from gpusvm.backends.cpu.values.symmetric import mutual_sums
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Floats, Indices, Precision

Engine: TypeAlias = Multiplier | CachedMultiplier | StoredMultiplier


class Engines:
    def __init__(self, rows: CpuRows, segment: Indices, cache_bytes: int, pool: Pool, regressions: int) -> None:
        self._rows, self._direct = rows, {t: Multiplier(rows, rows, t, pool) for t in (np.float32, np.float64)}
        self.of: dict[Precision, Engine] = dict(self._direct)
        self.float64_cost = tuning.FLOAT64_COST  # of a value, in float32 values
        if rows.kernel.kind == Kind.PRECOMPUTED:
            given = square_store(rows.data.singles if rows.data.singles.size else rows.data.doubles, rows.count)
            self.of = dict.fromkeys(self.of, StoredMultiplier(given, pool))
        elif (cache := shared_cache(rows, segment, cache_bytes, self._direct[np.float64], regressions)) and cache.whole:
            self.of = dict.fromkeys(self.of, StoredMultiplier(cache.store, pool))
        elif cache:
            self.of[np.float32] = CachedMultiplier(cache, self._direct[np.float32])
            self.float64_cost *= max(rows.value_cost / tuning.CACHE_READ_COST, 1.0)
        # Whether a sum in float32 costs any less than one in float64.
        self.float32_saves = self.of[np.float32] is not self.of[np.float64] and rows.kernel.kind != Kind.LINEAR

    @property
    def kernel_values(self) -> int:
        return sum(multiplier.kernel_values for multiplier in self._direct.values())

    def exact_sum(self, jobs: Jobs, coef: Floats, sums: Floats) -> None:
        """In float64. Among many costly rows that are both sources and targets, each value is computed once."""
        rows, counts = self._rows, jobs.source_count.copy()
        if self.float32_saves and rows.cells is None and rows.value_cost >= tuning.SYMMETRY_COST:
            for job in np.flatnonzero(np.minimum(counts, jobs.target_count) > tuning.SQUARE_SIDE):
                own = slice(jobs.source_start[job], jobs.source_start[job] + counts[job])
                places = slice(jobs.target_start[job], jobs.target_start[job] + jobs.target_count[job])
                weight = np.bincount(jobs.source_rows[own], coef[own], rows.count).astype(float)
                sums[places], counts[job] = mutual_sums(self._direct[np.float64], jobs.target_rows[places], weight), 0
        self.of[np.float64].sum(jobs._replace(source_count=counts), coef, sums)
