"""Print the hot CUDA kernels' registers, spills, shared memory and occupancy on an H100. Needs no GPU."""

import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bench.report import table
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import kernels, loader
from gpusvm.backends.cuda.device.ahead import CUPY_OPTIONS, compiled

HEADINGS = ["kernel", "threads", "registers", "spilled bytes", "shared bytes", "resident blocks", "occupancy"]

# An sm_90 multiprocessor. Each of its four schedulers has a quarter of the registers.
SCHEDULERS = 4
REGISTERS = 65536
REGISTER_STEP = 8
MOST_WARPS = 64
MOST_BLOCKS = 32
SHARED_BYTES = 228 * 1024
SHARED_STEP = 128
RESERVED_BYTES = 1024


class Usage(NamedTuple):
    registers: int
    spilled: int
    shared: int

    def resident_blocks(self, threads: int) -> int:
        warp_registers = tuning.WARP * tuning.round_up(self.registers, REGISTER_STEP)
        warps = min(SCHEDULERS * (REGISTERS // SCHEDULERS // warp_registers), MOST_WARPS)
        by_memory = SHARED_BYTES // tuning.round_up(self.shared + RESERVED_BYTES, SHARED_STEP)
        return min(warps * tuning.WARP // threads, by_memory, MOST_BLOCKS)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--only", default="", metavar="TEXT", help="the kernels whose name has this text")


def run(options: Namespace) -> int:
    rows = []
    for key, threads in hot_kernels().items():
        source, name = kernels.catalogue()[key]
        if options.only in name:
            try:
                used = usage(source, name)
            except (ImportError, OSError, RuntimeError) as error:
                sys.exit(f"{name} can't be compiled. This needs CuPy and NVRTC, though no GPU. {error}")
            blocks = used.resident_blocks(threads)
            occupancy = blocks * threads / tuning.WARP / MOST_WARPS
            rows.append([f"`{name}`", *(f"{x:,}" for x in (threads, *used, blocks)), f"{occupancy:.0%}"])
    print(table(HEADINGS, rows))
    return 0


def hot_kernels() -> dict[kernels.Key, int]:
    """The kernels of a large problem's round, with their threads a block."""
    tiled = [key for key in kernels.catalogue() if isinstance(key, tuple) and len(key) == 3 and key[1] != "Precomputed"]
    return {
        **dict.fromkeys(tiled, tuning.TILE_LANES**2),
        **{("subsolve", size): tuning.LARGEST_SET // tuning.PLACES_PER_THREAD for size in (4, 8)},
        **dict.fromkeys(("survey", "nominate", "gather", "search_line"), tuning.WARP**2),
        "select_set": tuning.LARGEST_SET,
        **dict.fromkeys(("update", "sift"), tuning.THREADS),
    }


def usage(source: str, name: str) -> Usage:
    log = compile_log(loader.read_source(source), (*CUPY_OPTIONS, "-arch=sm_90", "--ptxas-options=-v"), [name])
    for report in log.split("Compiling entry function")[1:]:
        function = name.partition("<")[0]
        if report.startswith((f" '_Z{len(function)}{function}", f" '{function}'")):
            found = (re.search(rf"(\d+) {what}", report) for what in ("registers", "bytes spill stores", "bytes smem"))
            return Usage(*(int(match[1]) if match else 0 for match in found))
    raise RuntimeError(f"ptxas said nothing of it: {log}")


def compile_log(
    code: str, options: Sequence[str], names: Sequence[str] = (), headers: Mapping[str, str] | None = None
) -> str:
    """What NVRTC says while it compiles these name expressions. An error raises it instead."""
    from cupy.cuda import nvrtc

    with compiled(nvrtc, code, (*loader.COMPILE_OPTIONS, *options), names, headers) as program:
        return nvrtc.getProgramLog(program)
