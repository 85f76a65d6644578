"""Time given kernels, many classes and single predictions on the CPU, beside the faster peer."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.cases import CASES
from bench.datasets import Data, Folders
from bench.options import add_folder_arguments, positive
from bench.report import digits, print_row, table
from bench.solvers import OURS, SOLVERS, installed
from bench.timing import seconds_of

Call = Callable[[], Any]
Shape = tuple[str, Callable[[str], Call]]  # a title, and for a solver's name the call to time
PEERS = "sklearn", "intelex"


def add_arguments(parser: ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--share", type=positive(float), default=1.0, help="of each case's rows and classes")
    parser.add_argument("--repeats", type=positive(int), default=3, help="turns of each solver; the best counts")


def run(options: Namespace) -> int:
    solvers = [OURS, *(name for name in PEERS if name in installed())]
    print(table(["case", *(f"{name}, ms" for name in solvers), "fastest peer / gpusvm"], []), flush=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            for title, prepare in _shapes(options):
                calls = [prepare(name) for name in solvers]
                calls[0]()  # compiles
                times = np.min([[seconds_of(call) for call in calls] for _ in range(options.repeats)], axis=0)
                print_row([title, *map(digits, 1e3 * times), f"{times[1:].min() / times[0]:.2f}×"])
    except FileNotFoundError as error:
        sys.exit(str(error))
    return 0


def tanimoto(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    dot = A @ B.T
    return dot / (np.square(A).sum(axis=1)[:, None] + np.square(B).sum(axis=1) - dot)


def _shapes(options: Namespace) -> Iterator[Shape]:
    def load(name: str, stand_in: str, rows: int) -> Data:
        case = CASES[name if options.data else stand_in]
        return case.load(Folders(options.data, options.fashion)).sample(int(options.share * rows))

    adult = load("a9a", "synthetic-binary", 4000)
    given = Data(tanimoto(adult.X, adult.X), adult.y)
    for C in (1, 100):
        yield f"fit, precomputed, C = {C}", partial(_fit, given, {"kernel": "precomputed", "C": C})
    yield "search of C = 1, 10 and 100, precomputed", partial(_search, given)
    yield "fit, callable, C = 100", partial(_fit, adult, {"kernel": tanimoto, "C": 100})
    yield "predict, callable", partial(_predict, adult, {"kernel": tanimoto}, adult.y.size)
    for rows, classes, probability in [(1500, 300, False), (3000, 1000, False), (3000, 100, True)]:
        rows = int(options.share * rows)
        classes = max(int(options.share * classes), 2)
        random = np.random.default_rng(0)
        y = np.arange(rows) % classes
        data = Data(random.normal(size=(classes, 20))[y] + 0.7 * random.normal(size=(rows, 20)), y)
        title = f"fit {rows:,} rows in {classes:,} classes{', with probabilities' * probability}"
        yield title, partial(_fit, data, {"probability": probability})
    images, texts = load("fashion-20k", "synthetic-multiclass", 20_000), load("news20", "synthetic-sparse", 15_935)
    yield "predict 1 row, dense", partial(_predict, images, {"C": 10, "gamma": 0.01}, 1)
    yield "predict 1 row, sparse and linear", partial(_predict, texts, {"C": 10, "kernel": "linear"}, 1)


def _model(name: str, params: dict[str, Any]) -> Any:
    return SOLVERS[name].build("SVC", params | ({"device": "cpu"} if name == OURS else {}))


def _fit(data: Data, params: dict[str, Any], name: str) -> Call:
    # scikit-learn-intelex hands these kernels to scikit-learn, which would convert float32 back.
    X = data.X if "kernel" in params else SOLVERS[name].converted(data.X)
    return partial(_model(name, params).fit, X, data.y)


def _search(data: Data, name: str) -> Call:
    module = import_module(f"{OURS if name == OURS else 'sklearn'}.model_selection")
    return partial(
        module.GridSearchCV(_model(name, {"kernel": "precomputed"}), {"C": [1, 10, 100]}).fit, data.X, data.y
    )


def _predict(data: Data, params: dict[str, Any], rows: int, name: str) -> Call:
    X = data.X if callable(params.get("kernel")) else SOLVERS[name].converted(data.X)
    return partial(_model(name, params).fit(X, data.y).predict, X[:rows])
