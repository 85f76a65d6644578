"""Tune the CUDA back end's sizes and thresholds on this GPU, one at a time, and print what to change."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import inf, sqrt
from time import monotonic, perf_counter
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from bench import synthetic
from bench.datasets import Data
from bench.options import positive
from bench.report import print_row, table
from gpusvm import SVC, DeviceError
from gpusvm.backends import devices
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import kernels
from gpusvm.backends.cuda.tuning import Tile

WORTH_A_CHANGE = 0.97  # of the present time; less of a gain may be noise
Workload = Callable[[], object]


class Knob(NamedTuple):
    values: Sequence[Any]
    job: str  # what is timed
    tile: tuple[str, int] | None = None  # its key, if it is an entry of TILES


KNOBS = {
    "TILES[Dense,4]": Knob([Tile(8, 8, 2), Tile(8, 8, 1), Tile(8, 16, 1), Tile(4, 16, 3)], "binary", ("Dense", 4)),
    "TILES[Blocked,4]": Knob([Tile(8, 8, 1), Tile(8, 16, 1), Tile(4, 16, 2)], "wide", ("Blocked", 4)),
    "TILES[Dense,8]": Knob([Tile(4, 8, 2), Tile(4, 16, 2), Tile(4, 16, 1), Tile(8, 8, 1)], "values", ("Dense", 8)),
    "TILES[Sparse,4]": Knob([Tile(4, 16, 2), Tile(4, 16, 3), Tile(4, 16, 4)], "text", ("Sparse", 4)),
    "BLOCKS_PER_MULTIPROCESSOR": Knob([4, 8, 24, 48], "binary"),
    "CELL_BLOCKS_PER_MULTIPROCESSOR": Knob([1, 2, 4, 8], "cells"),
    "PLACES_PER_THREAD": Knob([4, 8, 16], "binary"),
    "LARGEST_SET": Knob([512, 1024], "cells"),
    "MOST_BUCKETS": Knob([2048, 4096, 8192], "cells"),
    "TARGETS_PER_NOMINATOR": Knob([1, 4, 16], "cells"),
    "SHRINK_STRETCH": Knob([512, 1024, 4096], "cells"),
    "ROUNDS_PER_POLL": Knob([4, 8, 16, 32], "binary"),
    "NON_ZERO_COST": Knob([4, 16, 64, 256], "densities"),
    "READ_COST": Knob([16, 64, 256, 1024], "wide"),
}
THRESHOLD = "GPU_WORK"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    names = [*KNOBS, THRESHOLD]
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help=f"some of {', '.join(names)}")
    add("--rows", type=positive(int), default=40_000, help="of the binary fit; the rest scale (default: %(default)s)")
    add("--repeats", type=positive(int), default=2, help="timings after the warm-up (default: %(default)s)")
    add("--budget", type=positive(float), default=300, help="start no setting after (default: %(default)s seconds)")


def run(options: Namespace) -> int:
    deadline = monotonic() + options.budget
    try:
        devices.choose_backend("cuda", None, None, inf)
    except DeviceError as error:
        sys.exit(f"This needs an NVIDIA GPU. {error}")
    job = cache(partial(make_job, rows=options.rows))
    changes = []
    print(table(["setting", "value", "time"], []), flush=True)
    for name in options.only:
        if monotonic() > deadline:
            print_row([name, "", "out of time"])
        elif name == THRESHOLD:
            ratios = gpu_over_cpu(options.rows, options.repeats)
            for work, ratio in ratios.items():
                print_row([name, f"{work:.1e}", f"{ratio:.2f} × the CPU's"])
            if not devices.GPU_WORK / 2 <= (work := break_even(ratios)) <= 2 * devices.GPU_WORK:
                changes.append(f"gpusvm/backends/devices.py: {name} = {work:.1e}")
        else:
            present = _present(name)
            times = {}
            for value in dict.fromkeys([present, *KNOBS[name].values]):
                with setting(name, value):
                    times[value] = seconds(job(KNOBS[name].job), options.repeats)
                print_row([name, f"{value}{' (now)' * (value == present)}", f"{times[value]:.4f} s"])
            best = min(times, key=times.__getitem__)
            if times[best] < WORTH_A_CHANGE * times[present]:
                changes.append(f"gpusvm/backends/cuda/tuning.py: {name} = {best}")
    print("", *(changes or ["Nothing to change."]), sep="\n")
    return 0


def make_job(name: str, rows: int) -> Workload:
    if name == "densities":  # CSR rows on both sides of the point where expanding them pays
        jobs = [_fit(synthetic.documents(max(rows // 8, 20), columns)) for columns in (400, 1500, 6000)]
        return lambda: [job() for job in jobs]
    if name == "text":
        return _fit(synthetic.documents(max(rows // 8, 20), 60_000))
    if name == "cells":
        X = np.random.default_rng(0).uniform(0, sqrt(rows) / 4 + np.pi, (4 * rows, 2))
        return partial(SVC(gamma=1.0, device="cuda").fit, X, np.sin(2 * X).sum(axis=1) > 0)
    if name == "binary":
        return _fit(synthetic.clusters(rows, 128))
    data = synthetic.clusters(max(rows // 2, 50), 784, classes=5)
    return _fit(data) if name == "wide" else partial(_fit(data)().decision_function, data.X)


def _fit(data: Data, device: str = "cuda") -> Callable[[], SVC]:
    """In float32, so that the upload hides less of a difference."""
    return partial(SVC(device=device).fit, data.X.astype(np.float32), data.y)


def seconds(job: Workload, repeats: int) -> float:
    """The best time after a run that compiles. Every job ends with a copy to the host, which waits for the device."""
    times = []
    for _ in range(1 + repeats):
        start = perf_counter()
        job()
        times.append(perf_counter() - start)
    return min(times[1:])


def _present(name: str) -> Any:
    tile = KNOBS[name].tile
    return tuning.TILES[tile] if tile else getattr(tuning, name)


@contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    tile = KNOBS[name].tile
    try:
        with mock.patch.dict(tuning.TILES, {tile: value}) if tile else mock.patch.object(tuning, name, value):
            kernels.catalogue.cache_clear()
            yield
    finally:
        kernels.catalogue.cache_clear()


def gpu_over_cpu(rows: int, repeats: int) -> dict[float, float]:
    """The ratio of fit times, by rising work as `choose_backend` counts it."""
    ratios = {}
    for count in sorted({max(rows >> halvings, 20) for halvings in range(1, 8)}):
        data = synthetic.clusters(count, 32)
        ratios[float(data.X.size) * count] = seconds(_fit(data), repeats) / seconds(_fit(data, "cpu"), repeats)
    return ratios


def break_even(ratios: dict[float, float]) -> float:
    """The work from which the GPU always won. Neighbouring trials are four times apart, and this lies between two."""
    return 2 * max((work for work, ratio in ratios.items() if ratio >= 1), default=min(ratios) / 4)
