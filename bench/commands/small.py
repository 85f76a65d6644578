"""Time small fits and one-row predictions beside scikit-learn, and the cost of probability=True."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from statistics import median

from sklearn import svm

import gpusvm
from bench import synthetic
from bench.cases import CASES, expand
from bench.datasets import Folders
from bench.options import add_case_arguments, positive
from bench.report import digits, table
from bench.timing import seconds_of, warm_times

ROWS = 200
WARM_UP_ROWS = 2000
SHAPES = {
    "4 columns": ("SVC", partial(synthetic.clusters, ROWS, 4, 2, 3)),
    "100 columns": ("SVC", partial(synthetic.clusters, ROWS, 100, 2, 3)),
    "20 columns, 5 classes": ("SVC", partial(synthetic.clusters, ROWS, 20, 5, 3)),
    "5,000 sparse columns": ("SVC", partial(synthetic.documents, ROWS, 5000)),
    "10 columns, regression": ("SVR", partial(synthetic.surface, ROWS, 10)),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser, default="a9a with --data, else synthetic-binary; for probability=True")
    add = parser.add_argument
    add("--device", default="auto", help="gpusvm's (default: %(default)s)")
    add("--seconds", type=positive(float), default=0.15, help="for each median (default: %(default)s)")


def run(options: Namespace) -> int:
    names = expand(options.cases or ["a9a" if options.data else "synthetic-binary"])
    if regressions := [name for name in names if CASES[name].estimator != "SVC"]:
        sys.exit(f"A regression has no probabilities: {', '.join(regressions)}.")
    headings = ["call", "data", "gpusvm, ms", "scikit-learn, ms", "gpusvm / scikit-learn"]
    print(table(headings, sorted(_latencies(options), key=lambda row: row[0])), end="\n\n", flush=True)
    try:
        rows = [_probability_cost(name, options) for name in names]
    except FileNotFoundError as error:
        sys.exit(str(error))
    print(table(["case", "plain fit, s", "probability=True, s", "in plain fits"], rows))
    return 0


def _latencies(options: Namespace) -> Iterator[list[str]]:
    for shape, (estimator, make) in SHAPES.items():
        data = make()
        models = getattr(gpusvm, estimator)(device=options.device), getattr(svm, estimator)()
        calls = {
            f"fit {ROWS} rows": [partial(model.fit, data.X, data.y) for model in models],
            "predict 1 row": [partial(model.predict, data.X_test[:1]) for model in models],
        }
        for name, pair in calls.items():
            ours, theirs = (1e3 * median(warm_times(call, options.seconds)) for call in pair)
            yield [name, shape, digits(ours), digits(theirs), f"{ours / theirs:.2f}"]


def _probability_cost(name: str, options: Namespace) -> list[str]:
    case = CASES[name]
    data = case.load(Folders(options.data, options.fashion))
    model = partial(gpusvm.SVC, **case.params, device=options.device, random_state=0)
    every = max(1, data.y.size // WARM_UP_ROWS)
    model(probability=True).fit(data.X[::every], data.y[::every])
    plain = min(warm_times(partial(model().fit, data.X, data.y), budget=0))
    calibrated = seconds_of(partial(model(probability=True).fit, data.X, data.y))
    return [name, digits(plain), digits(calibrated), f"{calibrated / plain:.1f}"]
