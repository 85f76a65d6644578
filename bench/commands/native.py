"""Time the kernels that scikit-learn must be given as a matrix, and several targets in one fit."""

import pickle
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.metrics import pairwise
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import minmax_scale, scale

import gpusvm
from bench import memory
from bench.cases import CASES
from bench.commands.shapes import tanimoto
from bench.datasets import Data, Folders
from bench.options import add_folder_arguments, positive
from bench.report import digits, table
from bench.timing import seconds_of

GAMMA = 0.5
TARGETS = 10


def _intersection(X: np.ndarray) -> np.ndarray:
    sums = X.sum(axis=1)
    return (sums[:, None] + sums - cdist(X, X, "cityblock")) / 2


# Each kernel's data, and the quickest way to its matrix with scikit-learn, SciPy and NumPy.
KERNELS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "tanimoto": ("a9a", lambda X: tanimoto(X, X)),
    "cosine": ("a9a", pairwise.cosine_similarity),
    "laplacian": ("ijcnn1", partial(pairwise.laplacian_kernel, gamma=GAMMA)),
    "chi2": ("ijcnn1", partial(pairwise.chi2_kernel, gamma=GAMMA)),
    "intersection": ("ijcnn1", _intersection),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--rows", type=positive(int), default=10_000, help="the several targets get 60%% of them")


def run(options: Namespace) -> int:
    def load(name: str, rows: int) -> Data:
        return (
            CASES[name if options.data else "synthetic-binary"]
            .load(Folders(options.data, options.fashion))
            .sample(rows)
        )

    try:
        rows = [_kernel(name, load(case, options.rows)) for name, (case, _) in KERNELS.items()]
        print(table(["kernel", "gpusvm, s", "its peak MB", "matrix and scikit-learn, s", "ratio"], rows), end="\n\n")
        several = _several_targets(load("embeddings-svr", options.rows * 3 // 5).X)
        print(table([f"{TARGETS} targets", "one fit", "MultiOutputRegressor", "ratio"], several))
    except FileNotFoundError as error:
        sys.exit(str(error))
    return 0


def _kernel(name: str, data: Data) -> list[str]:
    X = minmax_scale(data.X)
    model = gpusvm.SVC(kernel=name, gamma=GAMMA, device="cpu")
    model.fit(X, data.y)  # compiles
    before = memory.reset_peak()
    ours = seconds_of(lambda: model.fit(X, data.y))
    peak = memory.peak_above(before)
    theirs = seconds_of(lambda: svm.SVC(kernel="precomputed", cache_size=4000).fit(KERNELS[name][1](X), data.y))
    return [name, digits(ours), f"{peak or 0:,.0f}", digits(theirs), f"{theirs / ours:.1f}×"]


def _several_targets(X: np.ndarray) -> Iterator[list[str]]:
    """Each target is a noisy, bent projection of the rows."""
    random = np.random.default_rng(0)
    Y = np.tanh(scale(X @ random.normal(size=(X.shape[1], TARGETS)))) + 0.3 * random.normal(size=(len(X), TARGETS))
    joint = gpusvm.SVR(C=10, gamma=1.0, device="cpu")
    joint.fit(X[:1000], Y[:1000]).predict(X[:1000])  # compiles
    models = joint, MultiOutputRegressor(joint)
    for title, (one, apart) in [
        ("fit, s", [seconds_of(partial(model.fit, X, Y)) for model in models]),
        ("predict 2,000 rows, s", [seconds_of(partial(model.predict, X[:2000])) for model in models]),
        ("pickle, MB", [len(pickle.dumps(model)) / 2**20 for model in models]),
    ]:
        yield [title, digits(one), digits(apart), f"{apart / one:.1f}×"]
    yield ["largest difference", f"{np.abs(joint.predict(X[:200]) - models[1].predict(X[:200])).max():.1e}", "", ""]
