"""Searches and fits on a local Dask cluster of real worker processes."""

import os
import pickle
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import linear_kernel
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, DeviceError, NuSVC, OneClassSVM
from gpusvm.backends.host_memory import free_bytes, supervised_limit
from gpusvm.model_selection import GridSearchCV, cross_validate, fit
from gpusvm.model_selection.distributed import cluster_rows, one_fit, remote
from tests.optimality import assert_optimal
from tests.reference import blobs
from tests.stored import outputs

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


ROWS, CLASS = blobs(240, columns=10, classes=6)
PROBABLE = {"probability": True, "random_state": 0, "class_weight": "balanced"}
FITS = [
    (SVC(**PROBABLE), ROWS + 100, np.array(list("fedcba"))[CLASS]),
    (SVC(class_weight={0: 0, 1: 0}), sp.csr_array(ROWS), CLASS),
    (SVC(multi_class="ovr", **PROBABLE), ROWS, CLASS),
    (SVC(kernel="precomputed"), ROWS @ ROWS.T, CLASS),
    (SVC(kernel=linear_kernel), ROWS, CLASS),
    (SVC(), ROWS, np.arange(240) % 40),
    (SVC(), ROWS, np.column_stack([CLASS % 2, CLASS // 3])),
    (NuSVC(nu=0.3), ROWS, CLASS % 2),
    (make_pipeline(StandardScaler(), SVR()), ROWS, ROWS[:, :3]),
    (OneClassSVM(), ROWS, None),
]


def assert_same_model(found, expected, rows):
    for method, values in outputs(expected, rows).items():
        if method == "predict" and values.dtype.kind != "f":
            assert np.mean(found.predict(rows) == values) > 0.98  # some rows lie on the boundary
        else:
            assert_allclose(getattr(found, method)(rows), values, atol=1e-4)


@pytest.mark.parametrize(("model", "rows", "target"), FITS, ids=map(str, range(len(FITS))))
def test_a_fit_on_the_cluster_is_the_local_model(client, model, rows, target):
    model, weight, prefix = clone(model), np.arange(240) % 7 / 3, "svr__" * hasattr(model, "steps")
    model.set_params(**{prefix + "tol": 1e-7})
    expected = clone(model).fit(rows, target, **{prefix + "sample_weight": weight})
    assert fit(model, rows, target, weight, client=client) is model
    assert_same_model(model, expected, rows)
    assert vars(model).keys() == vars(expected).keys() and repr(model) == repr(expected)


def break_once(marker, module=one_fit.__name__, name="_solved"):
    """Run in a worker: the first of them to call this function dies."""
    function = getattr(sys.modules[module], name)

    @wraps(function)
    def dying(*arguments):
        with suppress(FileExistsError):
            marker.mkdir()
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)

    setattr(sys.modules[module], name, dying)


def test_a_refit_runs_on_the_cluster_and_survives_a_killed_worker(client, tmp_path):
    client.wait_for_workers(2)
    client.run(break_once, tmp_path / "killed")
    search = GridSearchCV(SVC(tol=1e-7), {"C": [1]}, client=client).fit(ROWS, CLASS)
    assert (tmp_path / "killed").exists()
    assert_same_model(search.best_estimator_, SVC(tol=1e-7).fit(ROWS, CLASS), ROWS)


def test_each_workers_error_is_reported_and_the_estimator_stays_as_it_was(client):
    client.wait_for_workers(2)
    model = SVC(C=np.inf, kernel="linear")
    with pytest.raises(ValueError, match="not separable") as caught:
        fit(model, ROWS[:, :1], CLASS, client=client)
    assert sorted(note.split()[3][:-1] for note in caught.value.__notes__) == sorted(client.nthreads())
    assert vars(model) == model.get_params()


def emulate_a_gpu():
    """Run in a worker, for the rest of its life."""
    from tests.emulator import emulate

    one_fit.emulation = emulate()
    one_fit.machine = one_fit.emulation.__enter__()


def test_workers_use_their_own_gpus_where_this_process_has_none(monkeypatch):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        client.run(emulate_a_gpu)
        rows, labels = ROWS[:60], CLASS[:60] % 4
        model = fit(SVC(device="cuda", tol=1e-7), rows, labels, client=client)
        assert model.device_ == "cuda:0" and all(client.run(uploaded_bytes).values())
        monkeypatch.setattr(cluster_rows, "LEAST_WORK", 0)
        monkeypatch.setattr(cluster_rows, "BLOCK_GROWTH", 4)
        monkeypatch.setattr("gpusvm.solver.blocks.MOSTLY_FREE", 1)
        spread = fit(SVC(device="cuda"), da.from_array(rows, 20), labels == 0, client=client)
        assert spread.device_ == "cuda:0"
        sums = cluster_rows.ClusterRows.sums
        monkeypatch.setattr(cluster_rows.ClusterRows, "sums", lambda *args: np.multiply(sums(*args), 1.01))
        with pytest.raises(DeviceError, match="failed its check on the host"):
            fit(SVC(device="cuda"), da.from_array(rows, 20), labels == 0, client=client)
    assert_optimal(spread.set_params(device="cpu"), rows, labels == 0)
    assert_same_model(model.set_params(device="cpu"), SVC(tol=1e-7, device="cpu").fit(rows, labels), rows)


def uploaded_bytes():
    return one_fit.machine.uploaded_bytes


def settings_seen(model, X, y):
    limit = supervised_limit.get()
    return {"pandas": float(get_config()["transform_output"] == "pandas"), "limit": limit, "free": free_bytes()}


def test_a_worker_has_the_callers_settings_and_keeps_within_its_memory_limit(client):
    with config_context(transform_output="pandas"):
        found = cross_validate(SVC(), X, y, cv=2, scoring=settings_seen, client=client)
    limit = min(client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values())
    assert found["test_pandas"].all() and (found["test_free"] < found["test_limit"]).all()
    assert (found["test_limit"] == 0.8 * limit).all()


def die_once(flag, model, X, y):
    if not flag.exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return model.score(X, y)


def test_a_job_goes_on_once_its_only_worker_has_been_restarted(tmp_path):
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as own:
        found = cross_validate(SVC(), X, y, cv=2, scoring=partial(die_once, tmp_path / "died"), client=own)
    assert (tmp_path / "died").exists()
    assert_allclose(found["test_score"], cross_validate(SVC(), X, y, cv=2)["test_score"])


def test_threads_that_record_warnings_and_end_in_any_order_leave_them_as_they_were():
    before, caught = (warnings.showwarning, list(warnings.filters)), [{}, {}]
    recordings = [remote._recorder.recording(own) for own in caught]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread, recording in zip((first, second), recordings, strict=True):
            thread.submit(recording.__enter__).result()
        for k, thread in enumerate((first, second)):
            thread.submit(warnings.warn, f"from {k}").result()
            thread.submit(recordings[k].__exit__, None, None, None).result()
    assert [list(map(str, own.values())) for own in caught] == [["from 0"], ["from 1"]]
    assert (warnings.showwarning, warnings.filters) == before


def test_a_refit_on_the_cluster_heeds_weights_and_groups(client):
    rows, labels = blobs(120, 3)
    weight, groups = np.arange(120) % 4, np.arange(120) // 6
    model = SVC(class_weight="balanced", probability=True, random_state=0, tol=1e-7)
    search = GridSearchCV(model, {"C": [1]}, cv=GroupKFold(2), client=client)
    search.fit(rows, labels, sample_weight=weight, groups=groups)
    expected = clone(model).fit(rows, labels, weight, groups).predict_proba(rows)
    assert_allclose(search.predict_proba(rows), expected, atol=1e-4)


MANY, SIDE = blobs(1500, 2, columns=3)
WEIGHT = np.arange(1500) % 7 / 3


@pytest.fixture
def spreading(monkeypatch, client):
    """Even a small problem is solved in blocks."""
    client.wait_for_workers(2)
    monkeypatch.setattr(cluster_rows, "LEAST_WORK", 0)
    monkeypatch.setattr(cluster_rows, "BLOCK_GROWTH", 10)


def tasks_of(client, job):
    """The workers that ran each kind of task."""
    with get_task_stream(client) as stream:
        job()
    workers = {}
    for task in stream.data:
        workers.setdefault(str(task["key"]).split("-")[0], []).append(task["worker"])
    return workers


def assert_workers_are_empty(client):
    end = time.monotonic() + 60
    while any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()):
        assert time.monotonic() < end
        time.sleep(0.02)


@pytest.mark.usefixtures("spreading")
@pytest.mark.parametrize(
    ("model", "form", "target"),
    [
        (SVC(probability=True, random_state=0, class_weight="balanced"), np.asarray, SIDE),
        (NuSVC(), sp.csr_array, SIDE),
        (SVR(kernel="poly", coef0=1), lambda X: da.from_array(X, (400, 2)), SIDE),
        (OneClassSVM(), lambda X: da.from_array(X + 50, 1500), None),
        (SVC(), lambda X: da.from_array(X, 500).map_blocks(sp.csr_array), np.arange(1500) % 3),
    ],
)
def test_one_problem_on_all_the_workers_is_the_local_model(client, model, form, target):
    rows = form(MANY)
    here = rows.compute(scheduler="sync") if hasattr(rows, "compute") else rows
    expected = clone(model.set_params(tol=1e-6)).fit(here, target, WEIGHT)
    ran = tasks_of(client, lambda: fit(model, rows, target, WEIGHT, client=client))
    assert model.kkt_gap_ <= 1e-6 and model._fitted.kernel.gamma == pytest.approx(expected._fitted.kernel.gamma)
    assert_same_model(model, expected, here)
    assert vars(model).keys() == vars(expected).keys()
    assert ("sums" in ran) == (model.intercept_.size == 1)
    assert_workers_are_empty(client)


@pytest.mark.usefixtures("spreading")
def test_a_folder_of_parquet_files_is_fitted_where_it_is_read(client, tmp_path):
    table = pd.DataFrame(MANY, columns=list("abc")).assign(kind=np.array(["no", "yes"])[SIDE], weight=WEIGHT)
    for k, rows in enumerate([slice(0, 700), slice(0, 0), slice(700, None)]):
        table[rows].to_parquet(tmp_path / f"{k}.parquet")
    frame, model = dd.read_parquet(tmp_path), SVC(tol=1e-6)
    ran = tasks_of(client, lambda: fit(model, frame[list("abc")], frame.kind, frame.weight, client=client))
    assert len(set(ran["sums"])) == 2 and model.feature_names_in_.tolist() == list("abc")
    assert_same_model(model, SVC(tol=1e-6).fit(table[list("abc")], table.kind, WEIGHT), table[list("abc")])


@pytest.mark.usefixtures("spreading")
def test_one_worker_takes_over_where_most_variables_are_free(client):
    model = SVC(gamma=50, C=100)
    ran = tasks_of(client, lambda: fit(model, MANY, SIDE, client=client))
    assert len(ran["solved"]) == 2 and "sums" not in ran
    assert_optimal(model, MANY, SIDE)


@pytest.mark.usefixtures("spreading")
@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, 400)])
def test_a_worker_that_is_killed_between_blocks_costs_only_time(client, tmp_path, form):
    client.run(break_once, tmp_path / "killed", cluster_rows.__name__, "_sums")
    assert_optimal(fit(SVC(), form(MANY), SIDE, client=client), MANY, SIDE)
    assert (tmp_path / "killed").exists()


@pytest.mark.usefixtures("spreading")
def test_ctrl_c_leaves_a_checkpoint_and_nothing_on_the_workers(client, tmp_path, monkeypatch, capsys):
    rows, model = da.from_array(MANY, 400), SVC(checkpoint=tmp_path / "fit", verbose=True)
    steps = fit(clone(model), rows, SIDE, client=client).n_iter_[0]
    assert "gap" in capsys.readouterr().err
    sums, calls = cluster_rows.ClusterRows.sums, iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return sums(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as held:
        patch.setattr(cluster_rows.ClusterRows, "sums", interrupted)
        fit(model, rows, SIDE, client=client)
    assert held.traceback and vars(model) == model.get_params()
    assert_workers_are_empty(client)
    with pytest.raises(ValueError, match="data"):
        fit(model, rows + 1, SIDE, client=client)
    assert_optimal(fit(model, rows, SIDE, client=client), MANY, SIDE)
    assert model.n_iter_[0] < steps and not (tmp_path / "fit").exists()


def test_a_worker_stops_solving_when_the_caller_gives_up(client, monkeypatch):
    def interrupted(calls):
        while not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
            time.sleep(0.02)
        raise KeyboardInterrupt

    client.wait_for_workers(2)
    monkeypatch.setattr(remote.Calls, "completed", interrupted)
    rows = np.random.default_rng(0).normal(size=(400_000, 8))  # With random labels these would take an hour.
    monkeypatch.setattr(cluster_rows, "LEAST_WORK", np.inf)
    with pytest.raises(KeyboardInterrupt):
        fit(SVC(C=100), rows, np.arange(len(rows)) % 2, client=client)
    assert_workers_are_empty(client)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(kernel="precomputed"), "precomputed"),
        (SVC(kernel=linear_kernel), "callable kernel"),
        (SVC(max_time=5), "max_time"),
        (SVC(warm_start=True), "warm_start"),
        (make_pipeline(StandardScaler(), SVC()), "Pipeline"),
        (SVC(), "In chunk 2 of X.*NaN"),
    ],
)
def test_what_cannot_work_on_a_dask_array_is_refused_by_name(client, model, message):
    rows = MANY.copy()
    rows[900, 1] = np.nan
    with pytest.raises(ValueError, match=message):
        fit(model, da.from_array(rows, 400), SIDE, client=client)
