"""Counts the work of the CUDA path in the emulator, on data of full size.

The host's code and the kernels that make decisions run as they are. The two tile kernels would take the emulator days,
so the CPU back end computes their results instead, and they are counted from their arguments.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import devices
from gpusvm.backends.background import BACKGROUND_NAME
from gpusvm.backends.cuda import driver, tuning
from gpusvm.backends.cuda.loader import Loader
from gpusvm.backends.cuda.state import SET_BYTES, State
from gpusvm.backends.kernel import TABLE, Kernel
from gpusvm.backends.protocol import Cells

FUNCTION_COST = {4: 16, 8: 28}  # of a kernel function in multiply-adds, by the bytes of a value
SMALL_TILE_COST = 1.5  # A dense float32 tile of half the side has twice the shared loads for each multiply-add.
SECTOR_BYTES = 32  # the least that a read fetches
SOLVERS_PER_MULTIPROCESSOR = 2  # sub-solvers that run side by side at full speed
SOURCES_AT_A_TIME = 1024


@dataclass
class Counts:
    rounds: int = 0  # those that took a step
    serial_steps: int = 0  # of each launch's longest sub-solve
    launches: int = 0
    waits: int = 0
    library_calls: int = 0
    copied_bytes: int = 0
    # By the bytes of a value. Tiles count whole, and so do the multiprocessors that a small launch leaves idle.
    multiply_adds: dict[int, float] = field(default_factory=lambda: {4: 0.0, 8: 0.0})
    stored_bytes: float = 0.0  # of kernel values, read or written
    host_seconds: float = 0.0  # by the clock, outside the emulator


@contextmanager
def counted(multiprocessors: int, memory: int, slowdown: int) -> Iterator[Counts]:
    """The counts of the block's work on such a device. They are complete when it ends."""
    emulator = import_module("tests.emulator")
    counts = Counts()
    machine = emulator.emulate(memory=memory, multiprocessors=multiprocessors, slowdown=slowdown, checked=False)
    with machine as gpu, patch.object(devices, "_gpus", {}), ExitStack() as patches:
        devices.choose_backend("cuda")  # Its self-check isn't counted.
        gpu.synchronisations = gpu.uploaded_bytes = gpu.downloaded_bytes = 0
        counter = _Counter(counts, multiprocessors, driver.Device.launch)
        patches.enter_context(patch.object(driver.Device, "launch", lambda *args: counter.launch(*args)))
        cupy, linalg = sys.modules["cupy"], sys.modules["cupyx.scipy.linalg"]
        emulated: list[tuple[Any, str, Any]] = [
            *((driver.Device, name, None) for name in ("launch", "empty", "zeros", "upload", "write", "download")),
            *((cupy.ndarray, name, None) for name in ("__getitem__", "__setitem__", "get")),
            (emulator.memory, "_release", None),
            (Loader, "load", None),  # The figures are for a process that has its kernels.
            (cupy.linalg, "cholesky", lambda a: len(a) ** 3 / 6),
            (linalg, "solve_triangular", lambda a, b: len(a) * b.size / 2),
            (cupy.ndarray, "__matmul__", lambda a, b: a.size),
        ]
        for owner, name, library_work in emulated:
            patches.enter_context(patch.object(owner, name, counter.off_the_clock(getattr(owner, name), library_work)))
        counts.host_seconds = -perf_counter()
        yield counts
        counts.host_seconds += perf_counter()
        counts.waits = gpu.synchronisations
        counts.copied_bytes = gpu.uploaded_bytes + gpu.downloaded_bytes


class _Counter:
    def __init__(self, counts: Counts, multiprocessors: int, launch: Callable[..., None]) -> None:
        self._counts = counts
        self._multiprocessors = multiprocessors
        self._launch = launch
        self._depth = 0

    def off_the_clock(self, function: Callable[..., Any], library_work: Any) -> Callable[..., Any]:
        def wrapper(*args: Any, **options: Any) -> Any:
            if library_work:
                self._counts.library_calls += 1
                self._counts.multiply_adds[args[0].itemsize] += library_work(*args)
            if not self._depth:
                _join_background_work()
            start = perf_counter()
            self._depth += 1
            try:
                return function(*args, **options)
            finally:
                self._depth -= 1
                if not self._depth:
                    self._counts.host_seconds -= perf_counter() - start

        return wrapper

    def launch(self, device: Any, source: str, name: str, grid: Any, block: int, *args: Any) -> None:
        self._counts.launches += 1
        if source in ("gram.cu", "sums.cu"):
            side = tuning.TILE_LANES * int(name.split(", ")[2])
            return self._tiles(source, side, *map(_unpacked, args))
        self._launch(device, source, name, grid, block, *args)
        if source == "subsolve.cu":
            sets = _unpacked(args[0])[0]
            state = State._make(_unpacked(args[1]))
            steps = state.set.view(np.int32).reshape(-1, SET_BYTES // 4)[sets, -2] * (state.chosen_count[sets] > 0)
            places = SOLVERS_PER_MULTIPROCESSOR * self._multiprocessors
            self._counts.serial_steps += int(max(steps.max(), steps.sum() // places))
            self._counts.rounds += bool(steps.any())

    def _tiles(self, source: str, side: int, covered: Any, function: Any, *operands: Any) -> None:
        source_rows, source_lists, target_rows, target_lists, *output = operands
        values = _Values(function, source_rows, target_rows)
        tiles = 0
        for slot, problem in enumerate([0] if covered[0] is None else covered[0].tolist()):
            sources, coef, first_source = _list(source_lists, problem)
            targets, _, first_target = _list(target_lists, problem)
            if source == "gram.cu":
                out, stride, *symmetric = output
                own = _gram(
                    values,
                    side,
                    sources,
                    coef,
                    targets,
                    out.reshape(-1)[first_source * stride :],
                    stride,
                    any(symmetric),
                )
                self._counts.stored_bytes += sources.size * targets.size * values.itemsize
            else:
                (partial, first, window, wanted_blocks, _), cells = output
                out = partial[first_target + slot * wanted_blocks * side :][: targets.size + wanted_blocks * side]
                part = slice(first, first + window)
                own = _sums(values, side, sources[part], coef[part], targets, out, cells)
            tiles += own
            self._counts.stored_bytes += own * side**2 * values.fetched_bytes(targets)
        for itemsize, cost in values.costs() if tiles else []:
            cost *= SMALL_TILE_COST if values.is_dense_float32 and side < tuning.LEAST_WINDOW else 1
            self._counts.multiply_adds[itemsize] += max(tiles, self._multiprocessors) * side**2 * cost


def _join_background_work() -> None:
    """The host's check would otherwise hide behind the emulator's slowness."""
    for thread in threading.enumerate():
        if thread.name == BACKGROUND_NAME and thread is not threading.current_thread():
            thread.join()


def _unpacked(argument: Any) -> Any:
    """A kernel's argument with structs as tuples, and NumPy's views in place of the emulator's arrays."""
    if isinstance(argument, driver.Struct):
        return tuple(map(_unpacked, argument.fields))
    return argument.item() if isinstance(argument, np.generic) else getattr(argument, "_view", argument)


def _list(lists: tuple[Any, ...], problem: int) -> tuple[Any, Any, int]:
    """`Lists::of` in rows.cuh, and the list's offset."""
    rows, coef, offsets, counts, count, skipped = lists
    first = 0 if offsets is None else int(offsets[problem]) + skipped
    own = slice(first, first + (count if counts is None else max(0, min(int(counts[problem]) - skipped, count))))
    listed = np.arange(own.stop - first, dtype=np.int32) if rows is None else rows.reshape(-1)[own]
    return listed, None if coef is None else coef.reshape(-1)[own], first


def _gram(
    values: "_Values", side: int, sources: Any, diagonal: Any, targets: Any, out: Any, stride: int, symmetric: bool
) -> int:
    """Returns the number of tiles, as `_sums` does."""
    lines = np.lib.stride_tricks.as_strided(
        out, (targets.size if symmetric else sources.size, targets.size), (stride * out.itemsize, out.itemsize)
    )
    for first in range(0, sources.size if targets.size else 0, SOURCES_AT_A_TIME):
        some = slice(first, min(first + SOURCES_AT_A_TIME, sources.size))
        lines[some] = values.block(sources[some], targets)
        if symmetric:
            lines[some.stop :, some] = lines[some, some.stop :].T
    if diagonal is not None:
        lines[np.diag_indices(sources.size)] += diagonal.astype(out.dtype)
    down, across = tuning.ceil_div(sources.size, side), tuning.ceil_div(targets.size, side)
    return down * across - symmetric * down * (down - 1) // 2


def _sums(values: "_Values", side: int, sources: Any, coef: Any, targets: Any, out: Any, cells: Any) -> int:
    if not (sources.size and targets.size):
        return 0
    of_row, exponent, seam, _, cell_count, negligible = cells
    out[targets.size :] = 0  # The first split has the whole of each sum.
    out[: targets.size] = values.sums(sources, coef, targets, Cells(of_row, exponent, seam) if cell_count else None)
    if not cell_count:
        return tuning.ceil_div(sources.size, side) * tuning.ceil_div(targets.size, side)
    tile, cell = np.divmod(np.unique(np.arange(targets.size) // side * cell_count + of_row[targets]), cell_count)
    used, sizes = np.unique(of_row[sources], return_counts=True)
    members = sp.csr_array((np.ones(tile.size, np.float32), (tile, cell)), (tile[-1] + 1, cell_count))
    near = members @ (exponent[:, used] < negligible).astype(np.float32) > 0
    return int(np.ceil(near @ sizes / side).sum())


class _Values:
    """Kernel values between the rows of one launch, whose arguments are those of `Rows` in rows.cuh."""

    _kept: dict[int, tuple[Any, Any]] = {}  # noqa: RUF012 (the last few, each with the array that its key names)

    def __init__(self, function: tuple[Any, ...], sources: tuple[Any, ...], targets: tuple[Any, ...]) -> None:
        from gpusvm.backends.cpu.runtime.threads import Pool
        from gpusvm.backends.cpu.values.computed import ComputedValues

        gamma, coef0, _, form, degree, term = function
        self._sources = sources
        self._targets = targets
        self._stored = sources[1] is None
        self.itemsize: int = sources[0].itemsize
        self.is_dense_float32 = self.itemsize == 4 and not self._stored and sources[4] > 0 and sources[5] is None
        if not self._stored:
            kind = next(kind for kind, row in TABLE.items() if (row.form, row.term) == (form, term))
            self._kernel = Kernel(kind, gamma, coef0, degree)
            self._a, self._b = self._cpu_rows(sources), self._cpu_rows(targets)
            self._multiplier = lambda: ComputedValues(self._a, self._b, sources[0].dtype.type, Pool(1))

    def _cpu_rows(self, rows: tuple[Any, ...]) -> Any:
        from gpusvm.backends.cpu.rows import CpuRows

        values, _, starts, columns, width, *_ = rows
        if id(values) not in self._kept or self._kept[id(values)][1].kernel != self._kernel:
            if len(self._kept) > 1:
                del self._kept[next(iter(self._kept))]
            X = values.reshape(-1, width) if width else sp.csr_array((values, columns, starts))
            self._kept[id(values)] = values, CpuRows(X, self._kernel, np.zeros(width) if width else None)
        return self._kept[id(values)][1]

    def block(self, sources: Any, targets: Any) -> Any:
        if self._stored:
            return self._lines(sources)[:, _places(self._targets, targets)]
        return self._multiplier().matrix(sources, targets)

    def sums(self, sources: Any, coef: Any, targets: Any, cells: Cells | None) -> Any:
        if not self._stored:
            self._a.cells = cells  # Preparing the rows again for each launch would take far longer.
            return self._multiplier().product(targets, sources, coef)
        total = np.zeros(self._sources[4])
        for weight, line in zip(coef, _places(self._sources, sources).tolist(), strict=True):
            total += weight * self._sources[0][line * total.size : (line + 1) * total.size]
        return total[_places(self._targets, targets)]

    def _lines(self, sources: Any) -> Any:
        return self._sources[0].reshape(-1, self._sources[4])[_places(self._sources, sources)]

    def fetched_bytes(self, targets: Any) -> float:
        """For each stored value of a line."""
        if not (self._stored and targets.size):
            return 0
        sectors = np.unique(_places(self._targets, targets) // (SECTOR_BYTES // self.itemsize))
        return SECTOR_BYTES * sectors.size / targets.size

    def costs(self) -> list[tuple[int, float]]:
        """A value's multiply-adds, by their bytes. Looking up the columns of sparse rows counts as float32."""
        if self._stored:
            return [(self.itemsize, FUNCTION_COST[4])]
        values, _, starts, _, width, sums, _ = self._sources
        function = FUNCTION_COST[self.itemsize]
        term = self._kernel.description.term.cost
        if sums is not None:
            return [(4, 2 * tuning.READ_COST), (self.itemsize, function)]
        if width:
            return [(self.itemsize, function + width * term)]
        stored = values.size / (starts.size - 1)
        return [(4, tuning.SPARSE_COST + tuning.NON_ZERO_COST * stored), (self.itemsize, function + stored * term)]


def _places(rows: tuple[Any, ...], listed: Any) -> Any:
    """`Rows::place`."""
    return listed if rows[3] is None else rows[3][listed]
