"""Time new processes, with an empty cache of compiled code and with a full one, beside importing scikit-learn."""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import machine
from bench.options import positive
from bench.report import digits, table
from bench.timing import seconds_of

COMPILE = ["-m", "gpusvm", "compile"]
PREPARE = """
import numpy, gpusvm, sklearn.datasets as d
X, y = d.load_digits(return_X_y=True)
gpusvm.save(gpusvm.SVC().fit(X, y), "digits.model"), numpy.save("rows.npy", X)
d.load_breast_cancer(as_frame=True).frame.to_csv("cancer.csv", index=False)
"""
FIRST_FIT = """
import sys, time, sklearn.svm, sklearn.datasets
X, y = sklearn.datasets.make_classification(int(sys.argv[1]), 20, random_state=0)
start = time.perf_counter()
import gpusvm
gpusvm.SVC(device="cpu").fit(X, y)
middle = time.perf_counter()
sklearn.svm.SVC().fit(X, y)
print(middle - start, time.perf_counter() - middle, "compiling" if "numba" in sys.modules else "NumPy")
"""
JOBS = {
    "`import sklearn.svm`": ["-c", "import sklearn.svm"],
    "load a model and predict": [
        "-c",
        "import gpusvm, numpy; gpusvm.load('digits.model').predict(numpy.load('rows.npy'))",
    ],
    "`gpusvm train -v 5 sklearn:digits`": ["-m", "gpusvm", "train", "-v", "5", "sklearn:digits"],
    "`gpusvm train` on a small table": ["-m", "gpusvm", "train", "--target=target", "cancer.csv", "cancer.model"],
    "`gpusvm predict` on it": ["-m", "gpusvm", "predict", "cancer.csv", "cancer.model", "out.csv"],
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--repeats", type=positive(int), default=3, help="turns of each job; the best counts")
    parser.add_argument(
        "--rows", type=positive(int), nargs="*", default=[5000, 10_000, 20_000, 50_000], help="of first fits"
    )


def run(options: Namespace) -> int:
    with TemporaryDirectory() as folder:
        path = os.pathsep.join(filter(None, [str(machine.ROOT), os.environ.get("PYTHONPATH")]))

        def start(words: list[str], cold: bool = False) -> str:
            with TemporaryDirectory() as empty:
                settings = os.environ | {"PYTHONPATH": path} | ({"NUMBA_CACHE_DIR": empty} if cold else {})
                return subprocess.run(
                    [sys.executable, *words], cwd=Path(folder), env=settings, check=True, capture_output=True, text=True
                ).stdout

        start(COMPILE)
        start(["-c", PREPARE])
        turn = [partial(start, words, cold) for words in JOBS.values() for cold in (True, False)]
        times = np.min([list(map(seconds_of, turn)) for _ in range(options.repeats)], axis=0).reshape(-1, 2)
        first_fits = [_first_fit(rows, start(["-c", FIRST_FIT, str(rows)], cold=True)) for rows in options.rows]
    rows = [
        [title, *(cell for seconds in own for cell in (digits(seconds), f"{seconds / times[0].min():.2f}×"))]
        for title, own in zip(JOBS, times, strict=True)
    ]
    print(table(["process", "empty cache, s", "of the import", "full cache, s", "of the import"], rows))
    print("\n" + table(["rows", "first fit, s", "scikit-learn, s", "scikit-learn / gpusvm", "by"], first_fits))
    return 0


def _first_fit(rows: int, printed: str) -> list[str]:
    ours, theirs, way = printed.split()
    return [f"{rows:,}", digits(float(ours)), digits(float(theirs)), f"{float(theirs) / float(ours):.2f}×", way]
