"""Time one fit of many classes on one-thread Dask workers, beside the same fit on one thread."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial

import numpy as np

from bench.cases import CASES
from bench.datasets import Folders
from bench.options import add_folder_arguments, positive
from bench.report import digits, table
from bench.solvers import OURS, SOLVERS
from bench.timing import seconds_of

WARM_UP_ROWS = 3000


def add_arguments(parser: ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--rows", type=positive(int), default=60_000, help="of Fashion-MNIST (default: %(default)s)")
    parser.add_argument("--workers", type=positive(int), default=2, help="(default: %(default)s)")


def run(options: Namespace) -> int:
    from distributed import Client, LocalCluster

    from gpusvm.model_selection import fit

    case = CASES["fashion" if options.data else "synthetic-multiclass"]
    try:
        data = case.load(Folders(options.data, options.fashion)).sample(options.rows)
    except FileNotFoundError as error:
        sys.exit(str(error))
    here, spread = (SOLVERS[OURS].build("SVC", case.params | {"device": "cpu", "n_jobs": 1}) for _ in range(2))
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=options.workers, **settings) as cluster, Client(cluster) as client:
        for own in data.sample(WARM_UP_ROWS), data:
            alone = seconds_of(partial(here.fit, own.X, own.y))
            together = seconds_of(partial(fit, spread, own.X, own.y, client=client))
    difference = np.abs(here.intercept_ - spread.intercept_).max()
    row = [
        f"{data.y.size:,}",
        digits(alone),
        digits(together),
        f"{alone / together / options.workers:.0%}",
        f"{difference:.1e}",
    ]
    print(
        table(
            [
                "rows",
                "one thread, s",
                f"{options.workers} workers, s",
                "efficiency",
                "largest difference of an intercept",
            ],
            [row],
        )
    )
    return 0
