"""A search on a local Dask cluster of real worker processes."""

import os
import pickle
import signal
from functools import partial

import dask
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC
from gpusvm.model_selection import GridSearchCV, cross_validate
from tests.reference import blobs

X, y = blobs(300)
GRID = {"C": [0.1, 1, 10], "gamma": [0.01, 0.05, 0.1, 0.5]}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # Without stealing, only the search spreads its jobs. ReduceReplicas gets many chances to drop a copy of the data.
    scheduler = {"work-stealing": False, "active-memory-manager.interval": "10ms"}
    settings = {f"distributed.scheduler.{name}": value for name, value in scheduler.items()}
    with dask.config.set(settings), LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


class Recorder:
    """A scorer that travels with the data, and notes each process that receives it."""

    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        self.__dict__.update(state)
        self.copy = os.urandom(4).hex()

    def __call__(self, model, X, y):
        (self.folder / f"{os.getpid()} {self.copy}").touch()
        return model.score(X, y)


def score_or_die(marker, model, X, y):
    try:
        marker.mkdir()
    except FileExistsError:
        return model.score(X, y)
    os.kill(os.getpid(), signal.SIGKILL)


def assert_scores_as_here(search):
    here = GridSearchCV(SVC(tol=1e-6), GRID).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])


def test_workers_share_the_search_and_each_holds_one_copy_of_the_data(client, tmp_path):
    search = clone(GridSearchCV(SVC(tol=1e-6), GRID, scoring=Recorder(tmp_path), client=client)).fit(X, y)
    assert_scores_as_here(search)
    processes = sorted(int(path.name.split()[0]) for path in tmp_path.iterdir())
    assert processes == sorted(client.run(os.getpid).values())
    assert pickle.loads(pickle.dumps(search)).client is None


def test_a_workers_warnings_come_back(client):
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        cross_validate(SVC(max_iter=3), X, y, client=client)


def test_the_search_survives_a_killed_worker(client, tmp_path):
    scoring = partial(score_or_die, tmp_path / "killed")
    assert_scores_as_here(GridSearchCV(SVC(tol=1e-6), GRID, scoring=scoring, client=client).fit(X, y))
    assert (tmp_path / "killed").exists()
