"""A few fits and commands, for an environment that has nothing but gpusvm and its dependencies."""

import os
import pickle
import platform
import sys
import tempfile
from importlib.metadata import version

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import load_iris, make_classification

import gpusvm
from gpusvm.backends import devices
from gpusvm.cli import main
from gpusvm.model_selection import GridSearchCV


def run_commands() -> None:
    iris = load_iris(as_frame=True).frame
    iris.to_csv("iris.csv", index=False)
    iris.to_parquet("iris.parquet")
    for command in (
        "train -q -b 1 --target target iris.csv iris.model",
        "predict -q iris.parquet iris.model labels.csv",
        "evaluate iris.csv iris.model",
        "tune -q -c 1,10 -g 0.1 --target target iris.csv tuned.model",
        "info tuned.model",
    ):
        assert main(command.split()) == 0, command
    assert np.mean(pd.read_csv("labels.csv").iloc[:, -1] == iris.target) > 0.9


def run_fits() -> None:
    """In compiled code. The commands have run before them, on NumPy."""
    devices.use_compiled_code()
    X, y = make_classification(4500, 10, random_state=0)
    for name, rows in ("SVC", X), ("SVR", sp.csr_array(X[:500])), ("OneClassSVM", X[:500]):
        ours, theirs = (getattr(home, name)().fit(rows, y[: rows.shape[0]]) for home in (gpusvm, svm))
        ours = pickle.loads(pickle.dumps(ours))
        assert ours.fit_status_ == 0, name
        assert np.mean(np.abs(ours.predict(rows) - theirs.predict(rows)) < 0.01) > 0.97, name
    assert GridSearchCV(gpusvm.SVC(), {"C": [1e-4, 1]}).fit(X[:500], y[:500]).best_params_ == {"C": 1}


def require_compiled_code() -> None:
    """Numba has compiled the kernel values, the sub-solver and the certificate."""
    for module, function in (
        ("values.computed", "_multiply"),
        ("steps.subsolve", "subsolve"),
        ("steps.certify", "measure"),
    ):
        assert getattr(sys.modules[f"gpusvm.backends.cpu.{module}"], function).signatures, function


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run_commands()
        run_fits()
    require_compiled_code()
    versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scikit-learn"))
    print(f"The fits and commands work with Python {platform.python_version()}, {versions}.")
