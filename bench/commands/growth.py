"""Measure and plot a fit's time and peak memory against rows, columns and classes."""

import sys
from argparse import ArgumentParser, Namespace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench import synthetic
from bench.options import positive
from bench.report import BLANK, digits, table
from bench.solvers import OURS
from bench.trial import run_trial

PARAMS = {"C": 1, "gamma": 0.25}
CLUSTERS_PER_CLASS = 3
SWEEPS = {"rows": [10_000, 30_000, 100_000, 300_000], "columns": [8, 32, 128, 784], "classes": [2, 5, 10, 30]}


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int


class Measurement(NamedTuple):
    shape: Shape
    vectors: int
    seconds: float
    peak_mb: float | None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    count = positive(int)
    for axis, values in SWEEPS.items():
        add(f"--{axis}", type=count, nargs="+", default=values, metavar="N", help="default: %(default)s")
    base = "the rows, columns and classes that stay fixed while one grows (default: %(default)s)"
    add("--base", type=count, nargs=3, default=[30_000, 32, 2], metavar="N", help=base)
    add("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")
    add("--timeout", type=positive(float), default=600, help="seconds for a fit (default: %(default)s)")
    add("--out", type=Path, default=Path("results/growth.png"), help="default: %(default)s")


def run(options: Namespace) -> int:
    base = Shape(*options.base)
    measure = cache(lambda shape: _measure(shape, options))
    sweeps = {axis: [measure(base._replace(**{axis: n})) for n in sorted(getattr(options, axis))] for axis in SWEEPS}
    rows = (
        [*(f"{n:,}" for n in (*shape, vectors)), digits(seconds), BLANK if peak is None else f"{peak:,.0f}"]
        for points in sweeps.values()
        for shape, vectors, seconds, peak in points
    )
    print(table([*SWEEPS, "support vectors", "fit, s", "peak host MB"], rows))
    _plot(sweeps, base, options.out)
    return 0


def _measure(shape: Shape, options: Namespace) -> Measurement:
    """In a fresh process, where no memory is left over from a larger fit."""
    data = synthetic.clusters(*shape, CLUSTERS_PER_CLASS)
    params = PARAMS | {"device": options.device}
    trial = run_trial(OURS, "SVC", params, data, options.timeout, options.timeout)
    if trial.fit is None or trial.coefficients is None:
        sys.exit(f"{shape}: {trial.error or 'the fit ran out of time'}")
    print(f"{shape}: fit in {digits(trial.fit)} s", file=sys.stderr)
    return Measurement(shape, trial.coefficients.support.size, trial.fit, trial.peak_mb)


def _plot(sweeps: dict[str, list[Measurement]], base: Shape, path: Path) -> None:
    from bench import drawing

    figure = drawing.new_figure(9, 4.8)
    grid = figure.subplots(2, len(sweeps), sharex="col", sharey="row")
    for (axis, points), (time, memory) in zip(sweeps.items(), grid.T, strict=True):
        sizes = [getattr(point.shape, axis) for point in points]
        time.loglog(sizes, [point.seconds for point in points], "o-", color=drawing.COLOUR)
        memory.plot(sizes, [point.peak_mb for point in points], "o-", color=drawing.COLOUR)
        time.set_title(", ".join(f"{n:,} {other}" for other, n in base._asdict().items() if other != axis), size=10)
        memory.set_xticks(sizes, [f"{n:,}" for n in sizes])
        memory.set_xticks([], minor=True)
        memory.set_xlabel(axis)
    for axes in grid.flat:
        axes.grid(alpha=0.3)
    drawing.label_log_scale(grid[0, 0].yaxis)
    grid[0, 0].set_ylabel("seconds to fit")
    grid[1, 0].set(ylabel="peak MB above the input", ylim=(0, None))
    drawing.save(figure, path)
