"""Counts the work of the CUDA path in the emulator, on data of full size.

The host's code and the kernels that make decisions run as they are. Those that compute or multiply kernel values would
take the emulator days, so the CPU computes their results instead, and they are counted from their arguments.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.stand_ins import FUNCTION_COST, LaunchValues, list_of, table_in, write_errors, write_gram, write_sums
from gpusvm.backends import devices
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.loader import Loader
from gpusvm.backends.cuda.steps.state import SET_BYTES, State
from gpusvm.backends.cuda.values import squares
from gpusvm.fitting.audit import Audit

SMALL_TILE_COST = 1.5  # A dense float32 tile of half the side has twice the shared loads for each multiply-add.
WEIGHING_COST = 6  # multiply-adds for a value's part of the bound in sums.cu
LEVEL_COST = 7  # of adding one level of integer products to a value
SCALE_COST = 20 * 32  # float64 instructions for the scale of a row that is cut into digits, over a warp
SOLVERS_PER_MULTIPROCESSOR = 2  # sub-solvers that run side by side at full speed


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
    int8_products: float = 0.0  # multiply-adds in cuBLAS
    float64_products: float = 0.0
    stored_bytes: float = 0.0  # of kernel values, read or written
    host_seconds: float = 0.0  # by the clock, outside the emulator


@contextmanager
def counted(
    multiprocessors: int, memory: int, slowdown: int, before: Callable[[], Any] = lambda: None
) -> Iterator[Counts]:
    """The counts of the block's work on such a device, after `before` has run. They are complete when it ends."""
    emulator = import_module("tests.emulator")
    counts = Counts()
    machine = emulator.emulate(memory=memory, multiprocessors=multiprocessors, slowdown=slowdown, checked=False)
    with machine as gpu, patch.object(devices, "_gpus", {}), ExitStack() as patches:
        devices.choose_backend("cuda")  # Its self-check isn't counted.
        counter = _Counter(counts, multiprocessors, driver.Device.launch)
        patches.enter_context(patch.object(driver.Device, "launch", lambda *args: counter.launch(*args)))
        patches.enter_context(patch.object(driver.Device, "dot_products", lambda _, *args: counter.product(*args)))
        patches.enter_context(patch.object(Audit, "__call__", _waiting(Audit.__call__)))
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
        before()
        vars(counts).update(vars(Counts()))
        gpu.synchronisations = gpu.uploaded_bytes = gpu.downloaded_bytes = 0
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
            return self._tiles(source, side, "Paired" in name, *map(_unpacked, args))
        if name.startswith("check_"):  # It reads one row of each operand for each product, on every level.
            shape, a, _, levels = map(_unpacked, args)
            self._counts.stored_bytes += max(shape[:2]) * a[0].nbytes * (len(levels) + 1)
            return None
        if source in ("operands.cu", "forms.cu", "apply.cu"):
            return getattr(self, "_" + source.removesuffix(".cu"))(*map(_unpacked, args))
        self._launch(device, source, name, grid, block, *args)
        if source == "subsolve.cu":
            sets = _unpacked(args[0])[0]
            state = State._make(_unpacked(args[1]))
            steps = state.set.view(np.int32).reshape(-1, SET_BYTES // 4)[sets, -2] * (state.chosen_count[sets] > 0)
            places = SOLVERS_PER_MULTIPROCESSOR * self._multiprocessors
            self._counts.serial_steps += int(max(steps.max(), steps.sum() // places))
            self._counts.rounds += bool(steps.any())

    def product(self, a: Any, b: Any, out: Any) -> None:
        """A call of cuBLAS that doesn't wait counts as a launch. `_forms` does its work."""
        counts = self._counts
        counts.launches += 1
        counts.stored_bytes += a.nbytes + b.nbytes + out.nbytes
        if a.itemsize == 1:
            counts.int8_products += a.size * len(b)
        else:
            counts.float64_products += a.size * len(b)

    def _operands(self, rows: Any, listed: Any, count: int, padded: int, *rest: Any) -> None:
        is_cut = len(rest) > 1
        out = rest[-2] if is_cut else rest[0]
        self._counts.stored_bytes += 8 * padded * rows[4] + out.nbytes
        self._counts.multiply_adds[4] += is_cut * padded * rows[4] * tuning.CUT_COST
        self._counts.multiply_adds[8] += is_cut * padded * (rows[4] + SCALE_COST)

    def _forms(self, function: Any, source_rows: Any, down: Any, target_rows: Any, across: Any, *rest: Any) -> None:
        (levels, *_), out, mirror, stride = rest
        values = LaunchValues(function, source_rows, target_rows)
        block = values.block(down[0], across[0])
        for to, written in (out, block), (mirror, block.T):
            if to is not None:
                table_in(to, written.shape, stride, 1)[...] = written
                self._counts.stored_bytes += block.nbytes
        self._counts.stored_bytes += levels.nbytes
        costs = values.paired_form_costs() if levels.itemsize == 4 else [(8, FUNCTION_COST[8])]
        for itemsize, cost in [*costs, (4, LEVEL_COST * len(levels))]:
            self._counts.multiply_adds[itemsize] += levels[0].size * cost

    def _apply(self, K: Any, row_step: int, term_step: int, rows: int, terms: int, *rest: Any) -> None:
        coef, problems, sums = rest
        sums += table_in(K, (rows, terms), row_step, term_step) @ coef
        self._counts.multiply_adds[8] += rows * terms * problems
        self._counts.stored_bytes += 8 * rows * terms * tuning.ceil_div(problems, squares.GROUP)

    def _tiles(self, source: str, side: int, paired: bool, covered: Any, function: Any, *operands: Any) -> None:
        source_rows, source_lists, target_rows, target_lists, *output = operands
        values = LaunchValues(function, source_rows, target_rows)
        tiles = 0
        for slot, problem in enumerate([0] if covered[0] is None else covered[0].tolist()):
            sources, coef, first_source = list_of(source_lists, problem)
            targets, _, first_target = list_of(target_lists, problem)
            if source == "gram.cu":
                out, stride, *symmetric = output
                own = write_gram(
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
                (partial, first, window, wanted_blocks, _, weighing), cells = output
                start = first_target + slot * wanted_blocks * side
                out = slice(start, start + targets.size + wanted_blocks * side)
                part = slice(first, first + window)
                own = write_sums(values, side, sources[part], coef[part], targets, partial[out], cells)
                if weighing[0] is not None:
                    write_errors(values, sources[part], coef[part], targets, weighing, out)
                    self._counts.multiply_adds[4] += own * side**2 * WEIGHING_COST
            tiles += own
            self._counts.stored_bytes += own * side**2 * values.fetched_bytes(targets)
        for itemsize, cost in values.costs(paired) if tiles else []:
            cost *= SMALL_TILE_COST if values.is_dense_float32 and side < tuning.LEAST_WINDOW else 1
            self._counts.multiply_adds[itemsize] += max(tiles, self._multiprocessors) * side**2 * cost


def _waiting(start_audit: Callable[..., None]) -> Callable[..., None]:
    """The host's check would otherwise hide behind the emulator's slowness."""

    def audit_and_wait(audit: Audit, solutions: Any) -> None:
        start_audit(audit, solutions)
        audit.wait()

    return audit_and_wait


def _unpacked(argument: Any) -> Any:
    """A kernel's argument with structs as tuples, and NumPy's views in place of the emulator's arrays."""
    if isinstance(argument, driver.Struct):
        return tuple(map(_unpacked, argument.fields))
    return argument.item() if isinstance(argument, np.generic) else getattr(argument, "_view", argument)
