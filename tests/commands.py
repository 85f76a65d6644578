"""Files for the command line, and a way to run it. A test module imports both fixtures."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris

from gpusvm.cli import main

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versi, color", "<b>virginica"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, Y - 1, "iris.txt", zero_based=False)
    table = pd.DataFrame(X, columns=list("abcd")).assign(plot=np.resize(["north", "south"], 150), kind=NAMES[Y])
    table.loc[3, "a"] = np.nan
    table.to_csv("iris.csv", index=False)
    return table


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        code, output = main(line.split()), capsys.readouterr()
        assert code == status, output.err
        return output

    return run
