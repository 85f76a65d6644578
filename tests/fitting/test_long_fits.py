"""Time limits, Ctrl-C, warm starts and checkpoints."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cuda import tuning as cuda_tuning
from gpusvm.backends.threads import Call
from gpusvm.model_selection import GridSearchCV
from gpusvm.model_selection.study import Study
from gpusvm.solver.control import Control
from gpusvm.storage.archive import read_archive
from gpusvm.storage.journal import Journal
from tests.optimality import assert_optimal
from tests.reference import blobs, wave
from tests.threads import leaving_no_thread

ROOT = Path(__file__).parents[2]
MODELS = [SVC(), SVC(C=np.inf), SVC(loss="squared_hinge", multi_class="ovr"), NuSVC(), SVR(), NuSVR(), OneClassSVM()]
unix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def data_for(model, rows):
    return wave(rows) if "SVR" in str(model) else blobs(rows, 3)


def stored_work(path):
    return read_archive(path, "gpusvm checkpoint", 1)["work"] if path.exists() else None


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_max_time_gives_a_model_and_claims_no_gap(device, size, model, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda_tuning, "ROUNDS_PER_POLL", 1)
    X, y = data_for(model, size(1500, 90))
    model = clone(model).set_params(max_time=1e-9, gamma=2.0 if "inf" in str(model) else 0.2, device=device)
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09.*gap wasn't checked"):
        model.fit(X, y)
    assert (model.kkt_gap_, model.fit_status_) == (np.inf, 1)
    assert np.isfinite(getattr(model, "decision_function", model.predict)(X)).all()
    gpusvm.save(model, tmp_path / "model")
    assert_optimal(
        gpusvm.load(tmp_path / "model", device=device).set_params(max_time=None, warm_start=True).fit(X, y), X, y
    )


def test_a_model_that_ran_out_of_time_is_usable(monkeypatch):
    X, y = blobs(5000)
    polls = iter(range(100))
    monkeypatch.setattr(Control, "is_late", lambda self: next(polls) >= 8)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert SVC(max_time=1e6).fit(X, y).score(X, y) > 0.85


def test_a_long_call_stops_at_the_deadline_with_tickets_left():
    def work(tickets, drawn):
        while tickets[0] < 10**6:
            tickets[0] += 1
            drawn.append(time.sleep(0.001))
            pool.deadline = 0  # only now, since a worker may be slow to start

    pool, drawn = Pool(1), []
    with pytest.raises(TimeoutError):
        pool.run(work, 1, drawn, long=True)
    assert 0 < len(drawn) < 10**6


@unix
@pytest.mark.parametrize("stage", ["fit", "predict"])
def test_ctrl_c_leaves_the_model_and_the_process_usable(stage, request, monkeypatch):
    """Either call would take minutes. The signal comes half a second into a stretch of compiled code."""
    X, y = blobs(2000, columns=100)
    model = OneClassSVM(device="cpu").fit(X)
    before = model.decision_function(X)
    many = np.random.default_rng(0).standard_normal((300_000, 100), np.float32)
    if stage == "predict":
        model._fitted = _repeated(model._fitted, 200)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    ends_within, waits = Call.ends_within, Counter()

    def watched(call, seconds):
        waits[call] += 1
        if waits[call] == 10:
            os.kill(os.getpid(), signal.SIGINT)
        return ends_within(call, seconds)

    with monkeypatch.context() as patch, leaving_no_thread(), pytest.raises(KeyboardInterrupt):
        patch.setattr(Call, "ends_within", watched)
        model.fit(many) if stage == "fit" else model.decision_function(many)
    assert_allclose(model.decision_function(X[:50]), before[:50], atol=1e-9)
    assert_optimal(SVC().fit(X, y), X, y)


def _repeated(model, times):
    """The same function, with each vector split into so many."""
    rows = np.tile(np.arange(len(model.vectors)), times)
    return replace(model, kept_vectors=model.vectors[rows], coef=model.coef[rows] / times)


@pytest.mark.parametrize("change", ["penalty", "tol", "rows", "nothing"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_warm_start_is_certified_in_fewer_steps(device, size, model, change):
    X, y = data_for(model, size(1000, 75))
    hard, first = "inf" in str(model), slice(-3 if change == "rows" else None)
    model = clone(model).set_params(warm_start=True, gamma=2.0 if hard else 0.2, device=device).fit(X[first], y[first])
    penalty = {"C": 1.05 * model.C} if hasattr(model, "C") else {"nu": 0.505}
    model.set_params(**{"penalty": penalty, "tol": {"tol": 1e-4}}.get(change, {}))
    assert_optimal(model.fit(X, y), X, y)
    cold = np.sum(clone(model).fit(X, y).n_iter_)
    assert np.sum(model.n_iter_) < (cold if change == "nothing" or size(True, False) else 2 * cold)


def test_a_warm_start_on_other_data_is_still_right():
    model = SVC(warm_start=True).fit(*blobs(300, 3))
    for X, y in blobs(200, 3, seed=1), blobs(400, 2, columns=9):
        assert_optimal(model.fit(X, y), X, y)


@pytest.mark.parametrize("model", [SVC(probability=True, random_state=0), *MODELS], ids=str)
def test_a_checkpoint_resumes_and_is_then_removed(device, size, model, tmp_path):
    X, y = data_for(model, size(1000, 75))
    model = clone(model).set_params(gamma=2.0 if "inf" in str(model) else 0.2, device=device)
    cold = clone(model).fit(X, y)
    model.set_params(checkpoint=tmp_path / "fit", max_iter=int(0.7 * np.max(cold.n_iter_)))
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    assert stored_work(tmp_path / "fit")
    assert_optimal(model.set_params(max_iter=-1).fit(X, y), X, y)
    # A hard margin that was cut short while it sought the hulls' distance leaves a poor start.
    assert np.sum(model.n_iter_) < np.sum(cold.n_iter_) or np.inf == model.C
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_another_job_is_refused_and_kept(tmp_path):
    X, y = blobs(200)
    model, path = SVC(checkpoint=tmp_path / "fit", max_iter=5), tmp_path / "fit"
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    before, other = path.read_bytes(), X.copy()
    other[-1, -1] += 1e-9
    for arguments in (other, y), (X, 1 - y), (X, y, np.full(200, 2)):
        with pytest.raises(ValueError, match="belongs to other data"):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="belongs to other parameters"):
        model.set_params(C=2).fit(X, y)
    assert path.read_bytes() == before
    path.write_text("a user's own file")
    with pytest.raises(ValueError, match="not a gpusvm checkpoint"):
        model.fit(X, y)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        model.set_params(checkpoint=tmp_path / "nowhere" / "fit").fit(X, y)


def test_a_full_disk_keeps_the_last_checkpoint_and_the_fit(tmp_path, full_disk):
    X, y = blobs(3000)
    model, path = SVC(checkpoint=tmp_path / "fit", checkpoint_interval=0, max_iter=5), tmp_path / "fit"
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    before = path.read_bytes()
    with full_disk(len(before)), pytest.warns(UserWarning, match="wasn't updated"), pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=300).fit(X, y)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    assert_optimal(model.set_params(max_iter=-1).fit(X, y), X, y)


def long_job(kind, path):
    X, y = blobs(3000)
    X, y = pd.DataFrame(X, columns=list("abcdef")), pd.Series(np.array(["no", "yes"])[y])
    options = {"checkpoint": path, "checkpoint_interval": 0} if path else {}
    if kind == "fit":
        return SVC(C=300, gamma=0.5, device="cpu", **options).fit(X, y)
    folds = KFold(3, shuffle=True, random_state=0)
    return GridSearchCV(SVC(tol=1e-5), {"C": [1, 3], "gamma": [0.1, 0.3]}, cv=folds, scoring="roc_auc", **options).fit(
        X, y
    )


def hang_after_checkpoints(count):
    """In the child, so that the kill lands mid-job however fast the machine is."""
    write, written = Journal.write, []

    def counted(journal, work):
        written.append(write(journal, work))
        if len(written) == count:
            print("midway", flush=True)
            time.sleep(600)

    Journal.write = counted


@unix
@pytest.mark.parametrize(("kind", "checkpoints"), [("fit", 8), ("search", 7)])
def test_the_same_call_resumes_after_kill_9(kind, checkpoints, tmp_path, monkeypatch):
    path, whole = tmp_path / "job", long_job(kind, None)
    code = f"from {__name__} import *; hang_after_checkpoints({checkpoints}); long_job({kind!r}, {str(path)!r})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        line = child.stdout.readline()
        child.kill()
    assert (line, child.returncode) == ("midway\n", -signal.SIGKILL)
    scored, score = [], Study._scored
    monkeypatch.setattr(Study, "_scored", lambda *args: scored.append(1) or score(*args))
    resumed = long_job(kind, path)
    assert not path.exists()
    if kind == "fit":
        X, y = blobs(3000)
        assert_optimal(resumed, X, np.array(["no", "yes"])[y])
        assert resumed.n_iter_ < whole.n_iter_
    else:
        assert len(scored) == 12 - checkpoints
        assert_allclose(resumed.cv_results_["mean_test_score"], whole.cv_results_["mean_test_score"], atol=1e-5)
        assert_array_equal(resumed.best_params_, whole.best_params_)


def test_a_fit_that_failed_before_any_work_does_not_block_the_next(tmp_path):
    X, y = blobs(60)
    model = NuSVC(nu=1, checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match="infeasible"):
        model.fit(X[1:], y[1:])
    assert_optimal(model.set_params(nu=0.5).fit(X, y), X, y)


def test_pairs_that_time_never_reached_still_vote_sensibly():
    X, y = make_blobs(600, 10, centers=30, random_state=0)
    model = SVC(probability=True, max_time=1e-9, cache_size=1, warm_start=True, device="cpu")
    with pytest.warns(ConvergenceWarning, match=r"\d+ of 435 functions weren't reached"):
        assert model.fit(X, y).score(X, y) > 0.95
    assert np.mean(model.predict_proba(X).argmax(axis=1) == y) > 0.95
    intercepts = model.set_params(max_time=None, probability=False).fit(X, y).intercept_
    with pytest.warns(ConvergenceWarning):
        assert_allclose(model.set_params(max_time=1e-9).fit(X, y).intercept_, intercepts, atol=1e-2)


def test_a_searchs_checkpoint_refuses_what_would_change_its_scores(tmp_path, monkeypatch):
    def fit(model, scoring):
        GridSearchCV(model, {"C": [1]}, scoring=scoring, checkpoint=tmp_path / "search").fit(*blobs(50))

    scorers = [lambda model, X, y: model.score(X, y), lambda model, X, y: -model.score(X, y)]
    monkeypatch.setattr(Journal, "remove", lambda self: None)
    fit(SVC(), scorers[0])
    fit(SVC(n_jobs=1), scorers[0])
    for changed in (SVC(max_iter=10**6), scorers[0]), (SVC(), scorers[1]):
        with pytest.raises(ValueError, match="other parameters"):
            fit(*changed)


@pytest.mark.parametrize("kind", ["fit", "search"])
def test_ctrl_c_writes_the_checkpoint(kind, device, small_sets, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda_tuning, "ROUNDS_PER_POLL", 1)
    X, y = blobs(150)
    model = SVC(C=30, device=device)
    job = model if kind == "fit" else GridSearchCV(model, {"C": [1, 3]}, cv=2)
    job.set_params(checkpoint=tmp_path / "job")
    owner, name = (Control, "report") if kind == "fit" else (Study, "_scored")
    original, calls = getattr(owner, name), []

    def interrupted(*args, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original(*args, **options)

    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        job.fit(X, y)
    work = stored_work(tmp_path / "job")
    assert work["values"].size > 2 if kind == "fit" else len(work) == 2
    job.fit(X, y)
    assert_optimal(getattr(job, "best_estimator_", job), X, y)
