"""Measure what helps with large fits: the estimate of the time left, max_time's models, and compress."""

import sys
import threading
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import roc_auc_score

import gpusvm
from bench.cases import CASES, Case, expand
from bench.datasets import Data, Folders
from bench.options import add_case_arguments
from bench.report import digits, print_row, table
from bench.timing import seconds_of
from gpusvm.backends.devices import use_compiled_code
from gpusvm.fitting.limits.progress import TimeLeft

JUDGED_SHARES = np.linspace(0.2, 0.9, 15)  # of a fit's time, at which the estimate is compared with the truth
LIMIT_SHARES = 0.1, 0.3, 0.6, 1.5, 4.0  # of the time of a fit without a limit
SAMPLE_GROWTH = 1.4
TEST_SHARE = 0.15  # of the rows, where a case has no test set


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=list(MEASURES))
    add_case_arguments(parser, default="synthetic-binary")


def run(options: Namespace) -> int:
    use_compiled_code()
    headings, measure = MEASURES[options.what]
    print(table(["case", *headings], []), flush=True)
    for name in expand(options.cases or ["synthetic-binary"]):
        try:
            data = CASES[name].load(Folders(options.data, options.fashion))
        except FileNotFoundError as error:
            sys.exit(str(error))
        with warnings.catch_warnings(action="ignore"):
            for cells in measure(CASES[name], data):
                print_row([name, *cells])
    return 0


def _model(case: Case, **settings: Any) -> Any:
    return getattr(gpusvm, case.estimator)(**case.params, **settings)


def _with_test_set(data: Data) -> Data:
    if data.y_test is not None:
        return data
    test, train = np.split(np.random.default_rng(0).permutation(data.y.size), [int(TEST_SHARE * data.y.size)])
    return Data(data.X[train], data.y[train], data.X[test], data.y[test])


def _warm_fit(case: Case, data: Data) -> tuple[Any, float]:
    model = _model(case).fit(data.X, data.y)
    return model, seconds_of(partial(model.fit, data.X, data.y))


def _time_left(case: Case, data: Data) -> Iterator[list[str]]:
    _model(case).fit(data.X, data.y)
    outlook = TimeLeft(1e-3)
    readings = [(0.0, np.nan)]
    ended = threading.Event()

    def read() -> None:
        while not ended.wait(0.02):
            readings.append((perf_counter() - start, outlook.seconds() or np.nan))

    start = perf_counter()
    reader = threading.Thread(target=read)
    reader.start()
    with patch("gpusvm.fitting.limits.progress.TimeLeft", lambda tol: outlook), patch("sys.stderr"):
        _model(case, verbose=True).fit(data.X, data.y)
    seconds = perf_counter() - start
    ended.set()
    reader.join()
    times, estimates = np.transpose(readings)
    ratios = estimates[times.searchsorted(JUDGED_SHARES * seconds) - 1] / ((1 - JUDGED_SHARES) * seconds)
    within = np.mean((ratios >= 0.5) & (ratios <= 2))
    yield [digits(seconds), f"{np.fmin.reduce(ratios):.2f} to {np.fmax.reduce(ratios):.2f}", f"{within:.0%}"]


def _max_time(case: Case, data: Data) -> Iterator[list[str]]:
    data = _with_test_set(data)
    _, whole = _warm_fit(case, data)
    samples = [(0.0, np.nan)]  # seconds and scores
    rows = 250.0
    while rows < data.y.size and samples[-1][0] < max(LIMIT_SHARES) * whole / 3:
        some = data.sample(int(rows))
        model = _model(case)
        samples.append((seconds_of(partial(model.fit, some.X, some.y)), model.score(data.X_test, data.y_test)))
        rows *= SAMPLE_GROWTH
    for share in LIMIT_SHARES:
        model = _model(case, max_time=share * whole)
        seconds = seconds_of(partial(model.fit, data.X, data.y))
        rival = np.fmax.reduce([score for taken, score in samples if taken <= share * whole / 3])
        scores = model.score(data.X_test, data.y_test), rival
        yield [
            f"{share:g}",
            f"{seconds / whole:.2f}",
            "no" if model.fit_status_ else "yes",
            *(f"{x:.3f}" for x in scores),
        ]


def _compress(case: Case, data: Data) -> Iterator[list[str]]:
    data = _with_test_set(data)
    model, fit = _warm_fit(case, data)
    start = perf_counter()
    small = gpusvm.compress(model, data.X)
    seconds = perf_counter() - start
    before, after = model.predict(data.X_test), small.predict(data.X_test)
    change = np.mean((after - before) ** 2) / before.var() if is_regressor(model) else np.mean(after != before)
    counts = model.support_.size, small.support_.size
    sizes = [*(f"{count:,}" for count in counts), f"{counts[0] / counts[1]:.1f}×"]
    auc = ""
    if not is_regressor(model) and model.classes_.size == 2:
        old, new = (roc_auc_score(data.y_test, own.decision_function(data.X_test)) for own in (model, small))
        auc = f"{new - old:+.4f}"
    yield [*sizes, f"{small.compression_error_:.2%}", f"{change:.2%}", auc, f"{seconds / fit:.1f}"]


MEASURES: dict[str, tuple[list[str], Callable[[Case, Data], Iterator[list[str]]]]] = {
    "time-left": (["fit, s", "estimate / truth", "moments within a factor of two"], _time_left),
    "max-time": (["limit, in fits", "time, in fits", "finished", "test score", "of the best sample"], _max_time),
    "compress": (["vectors", "kept", "fewer", "measured error", "on the test set", "AUC", "time, in fits"], _compress),
}
