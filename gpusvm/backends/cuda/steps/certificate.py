"""The host's side of certify.cu: which passes a certificate runs, and in what order."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cells import NEGLIGIBLE
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.kernels import Pacer
from gpusvm.backends.cuda.steps.gradient import GradientPass, SubWave
from gpusvm.backends.cuda.steps.state import State
from gpusvm.backends.cuda.values import screening, squares
from gpusvm.backends.cuda.values.library_product import LibraryProduct
from gpusvm.backends.cuda.values.matrices import float32_bound
from gpusvm.backends.cuda.values.product import bound_struct, float64_cost
from gpusvm.backends.cuda.values.rows import CudaRows
from gpusvm.backends.cuda.values.screening import Method
from gpusvm.backends.protocol import Batch, Counts, Floats, Mask, Precision
from gpusvm.backends.rounding import NO_ERROR, UNDERFLOW, PassBound
from gpusvm.backends.rules import HARMLESS_SHARE
from gpusvm.backends.sharing import users_of_a_row


class Certifier:
    def __init__(
        self, rows: CudaRows, batch: Batch, state: State, gradient_pass: GradientPass, pacer: Pacer, room: int
    ) -> None:
        """`room` is the bytes for squares of values."""
        self._rows = rows
        self._batch = batch
        self._state = state
        self._wave = state.struct
        self._pass = gradient_pass
        self._pacer = pacer
        self._room = room
        self._precision: Precision = np.float64
        self._screen: Method | None = None
        self._exact: Method | None = None  # None where the sums go through the weights w

    def prepare(self, precision: Precision, goal: Floats) -> None:
        """For rounds in this precision. A problem that needs float64 for its rounds gets no screen."""
        self._precision = precision
        if self._pass.collapses:
            return
        rows = self._rows
        batch, cells = self._batch, self._pass.cells
        sizes = np.minimum(np.diff(batch.offsets), self._rows.count).astype(float)
        demand = screening.Demand(sizes @ sizes / sizes.max(), sizes.max(), self._room)
        self._exact = screening.exact_method(rows, rows, demand, cells)
        self._screen = None
        if precision == np.float32:
            with np.errstate(divide="ignore"):  # Σ|β| is at most the sum of the boxes' sizes.
                allowed = HARMLESS_SHARE * goal / np.add.reduceat(batch.upper - batch.lower, batch.offsets[:-1])
            found = screening.screens(
                rows, rows, demand, lambda error: error.at_most(self._rows.median_norm) <= allowed.min(), cells
            )
            self._screen = found[0] if found else None

    def kernel_keys(self) -> list[Any]:
        """Of the passes that it is sure or likely to launch."""
        keys: list[Any] = []
        for method in filter(None, (self._screen, self._exact)):
            keys.append(method.fused.sums_key)
            if isinstance(method.blocks, LibraryProduct):
                keys += [*method.blocks.kernel_keys, "apply_square"]
        return keys

    def run(self, subwave: SubWave, far: float, status: Callable[[], NDArray[Any]]) -> None:
        """Leaves each problem's gap and objective in the status, which `status` waits for."""
        precise = self._screen or self._exact
        self._plan_move(subwave, precise, exact=far > 0)
        planned = status()
        self._subtract(subwave, planned["sources"] * planned["in_float32"], np.float32, None)
        self._subtract(subwave, planned["sources"] * (1 - planned["in_float32"]), np.float64, precise)
        methods = [self._screen, self._exact] if self._screen else [self._exact]
        for only_free in (1, 0):
            for method in methods:
                accuracy = self._accuracy(method, has_norms=bool(method and method.error))
                subwave.launch_each("list_doubtful", self._wave, accuracy, np.int32(only_free), np.float64(far))
                self._subtract(subwave, status()["sources"], np.float64, method)
        subwave.launch_each("measure", self._wave)

    @cached_property
    def _float32_bound(self) -> PassBound:
        left_out = np.exp(-NEGLIGIBLE[4]) if self._pass.cells else UNDERFLOW
        return float32_bound(self._rows, self._pass.product(np.float32), left_out)

    def _plan_move(self, subwave: SubWave, precise: Method | None, exact: bool) -> None:
        has_bound = self._precision == np.float32 and not self._pass.collapses and self._rows.float32_error
        bound = self._float32_bound if has_bound else None
        cost = float64_cost(self._rows.device)
        users = 1
        if precise:
            cost = precise.work_per_value / self._pass.work_per_value(np.float32)
            if squares.prices_of(self._rows.device, precise, self._room):
                users = users_of_a_row(subwave.sizes, self._rows.count)
        float32 = (bound.fixed, bound.expected) if bound else (NO_ERROR, NO_ERROR)
        choice = np.float32(cost if bound else 0), np.int32(users), np.int32(exact)
        accuracy = self._accuracy(precise, bool(bound or self._screen))
        subwave.launch_each("plan_move", self._wave, accuracy, *map(bound_struct, float32), *choice)

    def _accuracy(self, method: Method | None, has_norms: bool) -> driver.Struct:
        bound = bound_struct((method and method.error) or NO_ERROR)
        return driver.struct(self._rows.norms if has_norms else None, bound, np.float64(HARMLESS_SHARE))

    def _subtract(self, subwave: SubWave, sources: Counts, precision: Precision, method: Method | None) -> None:
        """From the anchor's gradient, for the subwave's problems that have sources."""
        which: Mask = np.zeros(sources.size, np.bool_)
        which[subwave.problems] = sources[subwave.problems] > 0
        if not which.any():
            return
        subwave = subwave.within(which)
        sources = sources.astype(np.int64) * which
        gradient = self._state.anchor_gradient
        if method:
            self._pass.subtract_precisely(method, subwave, sources, self._room, self._pacer)
        else:
            weighted = self._float32_bound.weighted if precision == np.float32 else NO_ERROR
            self._pacer.run(self._pass.launches(subwave, int(sources.max()), precision, gradient, weighted))
