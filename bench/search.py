"""Time a cross-validated grid of C and gamma as batches, beside scikit-learn's search over separate fits."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV as SeparateSearch

from bench.cases import CASES, expand
from bench.datasets import Folders
from bench.options import add_case_arguments, positive
from bench.report import digits, table
from bench.solvers import OURS, SOLVERS, installed
from bench.timing import seconds_of

FOLDS, WARM_UP_ROWS = 5, 1000
GAMMA_FACTORS = 1 / 16, 1 / 4, 1, 4  # of the case's own gamma


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser, default="a9a and ijcnn1 with --data, else synthetic-binary")
    add = parser.add_argument
    add("--device", default="auto", help="gpusvm's (default: %(default)s)")
    add("--rows", type=positive(int), default=10_000, help="the first so many (default: %(default)s)")
    add("--c", type=positive(float), nargs="+", default=[2.0**k for k in range(-1, 7)], help="(default: 0.5, 1 ... 64)")
    add("--solvers", nargs="+", choices=SOLVERS, help="for the separate fits (default: gpusvm and intelex)")


def run(options: Namespace) -> int:
    names = expand(options.cases or (["a9a", "ijcnn1"] if options.data else ["synthetic-binary"]))
    solvers = options.solvers or [name for name in installed() if name in (OURS, "intelex")]
    try:
        rows = [row for name in names for row in _compare(name, solvers, options)]
    except FileNotFoundError as error:
        sys.exit(str(error))
    print(table(["case", "search", "seconds", "ratio", "largest difference of a mean score"], rows))
    return 0


def _compare(name: str, solvers: list[str], options: Namespace) -> list[list[str]]:
    from gpusvm.model_selection import GridSearchCV  # needs tqdm, which `bench gpu` must do without

    case = CASES[name]
    data = case.load(Folders(options.data, options.fashion))
    X, y = data.X[: options.rows], data.y[: options.rows]
    grid = {"C": options.c, "gamma": [factor * case.params.get("gamma", 1) for factor in GAMMA_FACTORS]}

    def timed(search_class: Any, solver: str) -> tuple[float, Any]:
        model = SOLVERS[solver].build(
            case.estimator, case.params | ({"device": options.device} if solver == OURS else {})
        )
        rows, every = SOLVERS[solver].converted(X), max(1, y.size // WARM_UP_ROWS)
        search_class(model, {"C": options.c[:2]}, cv=3).fit(rows[::every], y[::every])
        search = search_class(model, grid, cv=FOLDS, refit=False)
        return seconds_of(partial(search.fit, rows, y)), search.cv_results_["mean_test_score"]

    seconds, scores = timed(GridSearchCV, OURS)
    lines = [[name, "gpusvm, batched", digits(seconds), "", ""]]
    for solver in solvers:
        theirs, separate = timed(SeparateSearch, solver)
        difference = f"{np.abs(scores - separate).max():.4f}"
        lines.append([name, f"{solver}, separate fits", digits(theirs), f"{theirs / seconds:.1f}×", difference])
    return lines
