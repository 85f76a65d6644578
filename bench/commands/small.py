"""Time small fits, single rows and repeated validation beside scikit-learn, and the cost of probability=True."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from sklearn import model_selection, svm
from sklearn.datasets import load_digits, load_iris
from sklearn.preprocessing import minmax_scale

import gpusvm
from bench import datasets
from bench.cases import CASES, expand
from bench.datasets import Folders
from bench.options import add_case_arguments, positive
from bench.report import digits, print_row, table
from bench.timing import seconds_of, warm_times
from gpusvm.backends.devices import use_compiled_code

WARM_UP_ROWS = 2000
COVTYPE_ROWS = 100_000
Pair = tuple[str, Callable[[], Any], Callable[[], Any]]  # a title, gpusvm's call and scikit-learn's


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser, default="a9a with --data, else synthetic-binary; for probability=True")
    add = parser.add_argument
    add("--device", default="auto", help="gpusvm's (default: %(default)s)")
    add("--seconds", type=positive(float), default=1.0, help="for each median (default: %(default)s)")
    add("--permutations", type=positive(int), default=200, help="(default: %(default)s)")


def run(options: Namespace) -> int:
    names = expand(options.cases or ["a9a" if options.data else "synthetic-binary"])
    if regressions := [name for name in names if CASES[name].estimator != "SVC"]:
        sys.exit(f"A regression has no probabilities: {', '.join(regressions)}.")
    use_compiled_code()
    print(table(["job", "gpusvm, ms", "scikit-learn, ms", "scikit-learn / gpusvm"], []), flush=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            for title, *calls in chain(_fits(options), _predictions(options), _validations(options)):
                ours, theirs = _medians(calls, options.seconds)
                print_row([title, digits(1e3 * ours), digits(1e3 * theirs), f"{theirs / ours:.2f}×"])
        rows = [_probability_cost(name, options) for name in names]
    except FileNotFoundError as error:
        sys.exit(str(error))
    print("\n" + table(["case", "plain fit, s", "probability=True, s", "in plain fits"], rows))
    return 0


def _medians(calls: list[Callable[[], Any]], seconds: float) -> np.ndarray:
    """The calls take turns, so that both meet the same noise."""
    calls[0]()  # compiles
    turns = [list(map(seconds_of, calls))]
    while np.sum(turns) < seconds:
        turns.append(list(map(seconds_of, calls)))
    return np.median(turns, axis=0)


def _noisy(rows: int, columns: int, classes: int, signal: float = 0.3) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    y = np.arange(rows) % classes
    return random.normal(size=(rows, columns)) + signal * random.normal(size=(classes, columns))[y], y


def _fits(options: Namespace) -> Iterator[Pair]:
    for rows, columns, classes, kernel in (
        (40, 30, 2, "linear"),
        (200, 4, 2, "rbf"),
        (96, 123, 8, "rbf"),
        (300, 300, 2, "rbf"),
    ):
        X, y = _noisy(rows, columns, classes)
        ours, theirs = gpusvm.SVC(kernel=kernel, device=options.device), svm.SVC(kernel=kernel)
        yield f"fit {rows} × {columns}, {classes} classes, {kernel}", partial(ours.fit, X, y), partial(theirs.fit, X, y)
    X, y = _noisy(200, 10, 2)
    ours, theirs = gpusvm.SVR(device=options.device), svm.SVR()
    yield "fit 200 × 10, regression, rbf", partial(ours.fit, X, y + X[:, 0]), partial(theirs.fit, X, y + X[:, 0])


def _predictions(options: Namespace) -> Iterator[Pair]:
    """scikit-learn predicts with gpusvm's model."""

    def one_row(title: str, X: np.ndarray, y: np.ndarray, **params: Any) -> Pair:
        model = gpusvm.SVC(device=options.device, **params).fit(X, y)
        method = "predict_proba" if model.probability else "predict"
        ours, theirs = (partial(getattr(own, method), X[:1]) for own in (model, model.to_sklearn()))
        return f"predict 1 row of {title} ({model.support_.size:,} vectors)", ours, theirs

    yield one_row("digits", *load_digits(return_X_y=True))
    if options.data:
        letter = CASES["letter"].load(Folders(options.data))
        yield one_row("letter, with probabilities", letter.X, letter.y, **CASES["letter"].params, probability=True)
        covtype = datasets.dense(Folders(options.data), "covtype").sample(COVTYPE_ROWS)
        yield one_row("covtype in 7 classes", minmax_scale(covtype.X), covtype.y, **CASES["covtype"].params)


def _validations(options: Namespace) -> Iterator[Pair]:
    def both(title: str, function: str, data: tuple[Any, Any], kernel: str, **arguments: Any) -> Pair:
        ours = partial(getattr(gpusvm.model_selection, function), gpusvm.SVC(kernel=kernel, device=options.device))
        theirs = partial(getattr(model_selection, function), svm.SVC(kernel=kernel))
        return f"`{function}`, {title}", partial(ours, *data, **arguments), partial(theirs, *data, **arguments)

    yield both("iris", "cross_val_score", load_iris(return_X_y=True), "rbf")
    yield both("digits", "cross_val_score", load_digits(return_X_y=True), "rbf")
    count = options.permutations
    for kernel in "linear", "rbf":
        title = f"{count} times on 80 × 5,000, {kernel}"
        yield both(title, "permutation_test_score", _noisy(80, 5000, 2, 0.08), kernel, n_permutations=count)


def _probability_cost(name: str, options: Namespace) -> list[str]:
    case = CASES[name]
    data = case.load(Folders(options.data, options.fashion))
    model = partial(gpusvm.SVC, **case.params, device=options.device, random_state=0)
    every = max(1, data.y.size // WARM_UP_ROWS)
    model(probability=True).fit(data.X[::every], data.y[::every])
    plain = min(warm_times(partial(model().fit, data.X, data.y), budget=0))
    calibrated = seconds_of(partial(model(probability=True).fit, data.X, data.y))
    return [name, digits(plain), digits(calibrated), f"{calibrated / plain:.1f}"]
