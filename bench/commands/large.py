"""Fit all 331,152 rows of cod-rna in a small budget, and time how soon max_time and Ctrl-C end that fit."""

import _thread
import signal
import sys
import threading
import time
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from sklearn.preprocessing import scale

import gpusvm
from bench import datasets
from bench.certify import certify
from bench.memory import peak_above
from bench.options import positive
from bench.report import digits, table

STOPS = 0.1, 0.3, 0.6, 0.9  # when to stop the fit, as shares of its time


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="FOLDER", help="holds cod-rna and cod-rna.t")
    add("--cache-size", type=positive(float), default=300, help="MB (default: %(default)s)")
    add("--device", default="cpu", help="(default: %(default)s)")


def run(options: Namespace) -> int:
    try:
        X, y = datasets.joined(datasets.Folders(options.data), "cod-rna", "cod-rna.t")
    except FileNotFoundError as error:
        sys.exit(str(error))
    X = scale(X)
    model = gpusvm.SVC(C=32, gamma=0.125, cache_size=options.cache_size, device=options.device)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    model.fit(X[::50], y[::50])
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    peak = peak_above(0.0)
    gap = certify(model, X, y).gap
    late = np.max([_delays(model, X, y, share * seconds) for share in STOPS], axis=0)
    headings = ["rows", "fit, s", "peak of the process, MB", "true gap", "max_time overrun, s", "Ctrl-C delay, s"]
    print(
        table(
            headings,
            [
                [
                    f"{y.size:,}",
                    digits(seconds),
                    "–" if peak is None else f"{peak:.0f}",
                    f"{gap:.1e}",
                    *map(digits, late),
                ]
            ],
        )
    )
    return int(gap > model.tol)


def _delays(model: gpusvm.SVC, X: np.ndarray, y: np.ndarray, seconds: float) -> tuple[float, float]:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.set_params(max_time=seconds).fit(X, y)
    overrun = time.perf_counter() - start - seconds
    alarm = threading.Timer(seconds, _thread.interrupt_main)
    start = time.perf_counter()
    alarm.start()
    try:
        model.set_params(max_time=None).fit(X, y)
        alarm.cancel()
    except KeyboardInterrupt:
        pass
    return overrun, time.perf_counter() - start - seconds
