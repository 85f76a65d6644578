"""Time four everyday searches beside scikit-learn's class of the same name, over separate fits."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import loguniform
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.cases import CASES
from bench.datasets import Folders
from bench.options import add_folder_arguments, positive
from bench.report import digits, print_row, table
from bench.solvers import OURS, SOLVERS, installed
from bench.timing import seconds_of

WARM_UP_ROWS = 1200
PENALTIES = np.logspace(-1, 2, 8).tolist()


class Search(NamedTuple):
    title: str
    case: str
    rows: int
    space: dict[str, Any]
    draws: int = 0
    scaled: bool = False
    peer: bool = False  # scikit-learn-intelex's separate fits are timed too


SEARCHES = {
    "grid": Search("8 C × 2 gamma, a9a", "a9a", 8000, {"C": PENALTIES, "gamma": [2**-7, 2**-5]}, peer=True),
    "pipeline": Search("a scaler and 8 C, magic", "magic", 8000, {"svc__C": PENALTIES}, scaled=True),
    "wide": Search(
        "5 C × 4 gamma, embeddings", "embeddings-svr", 4000, {"C": [0.3, 1, 3, 10, 30], "gamma": [0.25, 0.5, 1, 2]}
    ),
    "random": Search(
        "30 random, embeddings", "embeddings-svr", 4000, {"C": loguniform(0.3, 30), "gamma": loguniform(0.25, 2)}, 30
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_folder_arguments(parser)
    add = parser.add_argument
    add("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES), help="(default: all)")
    add("--device", default="auto", help="gpusvm's (default: %(default)s)")
    add("--rows", type=positive(int), help="in place of each search's own number")


def run(options: Namespace) -> int:
    print(table(["search", "batched, s", "separate fits by", "s", "ratio", "largest difference of a score"], []))
    try:
        for name in options.searches:
            for row in _compare(SEARCHES[name], options):
                print_row(row)
    except FileNotFoundError as error:
        sys.exit(str(error))
    return 0


def _compare(search: Search, options: Namespace) -> Iterator[list[str]]:
    stand_in = "synthetic-regression" if CASES[search.case].estimator == "SVR" else "synthetic-binary"
    case = CASES[search.case if options.data else stand_in]
    data = case.load(Folders(options.data, options.fashion)).sample(options.rows or search.rows)

    def timed(home: str, solver: str, rows: int) -> tuple[float, Any]:
        model = SOLVERS[solver].build(case.estimator, {"device": options.device} if solver == OURS else {})
        model = make_pipeline(StandardScaler(), model) if search.scaled else model
        module = import_module(f"{home}.model_selection")
        own = data.sample(rows)
        kind = (
            partial(module.RandomizedSearchCV, n_iter=search.draws, random_state=0)
            if search.draws
            else module.GridSearchCV
        )
        searcher = kind(model, search.space, cv=5, refit=False)
        return seconds_of(partial(searcher.fit, SOLVERS[solver].converted(own.X), own.y)), searcher.cv_results_[
            "mean_test_score"
        ]

    timed(OURS, OURS, WARM_UP_ROWS)
    seconds, scores = timed(OURS, OURS, data.y.size)
    for solver in [OURS, *["intelex"] * (search.peer and "intelex" in installed())]:
        theirs, separate = timed("sklearn", solver, data.y.size)
        difference = f"{np.abs(scores - separate).max():.1e}"
        yield [search.title, digits(seconds), solver, digits(theirs), f"{theirs / seconds:.1f}×", difference]
