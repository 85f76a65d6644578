"""Time fits on one-thread Dask workers beside the same fits on one thread, and project them to larger clusters."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

import numpy as np
from sklearn.preprocessing import scale

from bench import datasets, memory, synthetic
from bench.cases import CASES, Case
from bench.datasets import Data, Folders
from bench.options import add_folder_arguments, positive
from bench.report import digits, table
from bench.solvers import OURS, SOLVERS
from bench.timing import seconds_of

WARM_UP_ROWS = 3000
MEMORY_ROWS = 100_000, 1_000_000
PROJECTED_ROWS = 10_000_000
PROJECTED_WORKERS = 8, 64
NETWORK = 1.25e9  # bytes a second: 10 Gbit/s


def _whole_cod_rna(folders: Folders) -> Data:
    X, y = datasets.joined(folders, "cod-rna", "cod-rna.t")
    return Data(scale(X), y)


JOBS = {
    "collisions-300k": Case("synthetic", lambda _: synthetic.collisions(300_000), {"C": 1, "gamma": 1 / 28}, None),
    "cod-rna-whole": CASES["cod-rna"]._replace(load=_whole_cod_rna),
    **{name: CASES[name] for name in ("embeddings-svr", "covtype-100k", "fashion")},
}


def add_arguments(parser: ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--cases", nargs="+", choices=[*JOBS, "memory"], help="(default: all that have their data)")
    parser.add_argument("--rows", type=positive(int), default=sys.maxsize, help="at most, of each case")
    parser.add_argument("--workers", type=positive(int), default=2, help="(default: %(default)s)")


def run(options: Namespace) -> int:
    from distributed import Client, LocalCluster

    names = options.cases or ([*JOBS, "memory"] if options.data else ["collisions-300k", "memory"])
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=options.workers, **settings) as cluster, Client(cluster) as client:
        try:
            rows = [_timed(name, options, client) for name in names if name in JOBS]
        except FileNotFoundError as error:
            sys.exit(str(error))
        header = ["case", "rows", "one thread, s", f"{options.workers} workers, s", "speed-up", "one worker's share"]
        print(table([*header, "objectives differ by"], rows))
        if "memory" in names:
            sizes = [min(count, options.rows) for count in (WARM_UP_ROWS, *MEMORY_ROWS)]
            print(table(["rows", "support vectors", "caller's peak, MB"], [_peak(n, client) for n in sizes][1:]))
    return 0


def _timed(name: str, options: Namespace, client: Any) -> list[str]:
    from distributed import get_task_stream

    from gpusvm.model_selection import fit

    case = JOBS[name]
    data = case.load(Folders(options.data, options.fashion)).sample(options.rows)
    here, spread = (SOLVERS[OURS].build(case.estimator, case.params | {"device": "cpu", "n_jobs": 1}) for _ in range(2))
    small = data.sample(WARM_UP_ROWS)
    here.fit(small.X, small.y)
    client.run(here.fit, small.X, small.y)
    alone = seconds_of(partial(here.fit, data.X, data.y))
    with get_task_stream(client) as stream:
        together = seconds_of(partial(fit, spread, data.X, data.y, client=client))
    blocks = [_seconds(task) for task in stream.data if task["key"].startswith("solved")]
    work, solving = sum(map(_seconds, stream.data)), sum(blocks)
    if name == "collisions-300k" and len(blocks) > 1:
        waiting = together - solving - (work - solving) / options.workers
        _project(data.X, work - solving, solving, len(blocks), waiting)
    difference = np.abs(spread.dual_objective_ / here.dual_objective_ - 1).max()
    share = f"{solving / work:.0%}" if spread.intercept_.size == 1 else ""
    return [
        name,
        f"{data.y.size:,}",
        digits(alone),
        digits(together),
        f"{alone / together:.2f}×",
        share,
        f"{difference:.0e}",
    ]


def _seconds(task: dict[str, Any]) -> float:
    return float(sum(span["stop"] - span["start"] for span in task["startstops"] if span["action"] == "compute"))


def _project(X: Any, shared: float, solving: float, blocks: int, waiting: float) -> None:
    """With g times the rows, blocks are √g times as large and as many. `waiting` is the caller's time and Dask's."""
    from gpusvm.model_selection.distributed.cluster_rows import BLOCK_GROWTH

    growth = PROJECTED_ROWS / len(X)
    block_bytes = BLOCK_GROWTH * PROJECTED_ROWS**0.5 * X[0].nbytes
    serial = (solving + max(waiting, 0)) * growth**1.5
    rows = []
    for workers in PROJECTED_WORKERS:
        sent = blocks * growth**0.5 * (16 * PROJECTED_ROWS + (workers + 2) * block_bytes)
        seconds = shared * growth**2 / workers + serial + sent / NETWORK
        rows.append(
            [str(workers), digits(sent / 1e9), digits(seconds / 3600), digits((shared * growth**2 + serial) / seconds)]
        )
    print(
        f"Measured: {blocks} blocks, {shared:.1f} s of updates, {solving:.1f} s of solving, {waiting:.1f} s of waiting."
    )
    print(f"A projection to {PROJECTED_ROWS:,} rows:")
    print(table(["workers", "sent, GB", "hours", "speed-up"], rows), flush=True)


def _peak(count: int, client: Any) -> list[str]:
    """Two classes that barely touch, in 100 columns that the workers make."""
    import dask.array as da

    from gpusvm import SVC
    from gpusvm.model_selection import fit

    y = np.arange(count) % 2
    X = da.random.default_rng(0).normal(size=(count, 100), chunks=(50_000, -1))
    X = X + (da.arange(count, chunks=50_000) % 2)[:, None] * 0.8
    start = memory.reset_peak()
    model = fit(SVC(device="cpu"), X, y, client=client)
    return [f"{count:,}", f"{model.support_.size:,}", digits(memory.peak_above(start) or np.nan)]
