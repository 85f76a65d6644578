"""Under max_time a large fit returns the fit of a sample, and shows how long it has left."""

import pickle
import re
import threading
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVR, NuSVC, OneClassSVM, kernel_matrix
from gpusvm.fitting.limits import progress, samples, warm_start
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.probability import UNFITTED_SIGMOID
from gpusvm.fitting.schemes import Targets
from gpusvm.solver import waves
from gpusvm.solver.control import Control
from gpusvm.solver.problem import Problem, pack
from tests.optimality import assert_optimal
from tests.reference import blobs, wave
from tests.threads import own_threads

ROWS = 1600


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(samples, "FEWEST_ROWS", 20)


@pytest.fixture
def time_for(monkeypatch):
    """time_for(rows): samples grow fourfold, and the time ends in the first round of a fit with more rows than that."""

    converge = waves.converge

    def allow(rows):
        def limited(wave, batch, stages, finish, shrinking, control, between_rounds):
            control.is_late = lambda: finish._rows.count > rows
            converge(wave, batch, stages, finish, shrinking, control, between_rounds)

        monkeypatch.setattr(waves, "converge", limited)
        monkeypatch.setattr("gpusvm.backends.cuda.tuning.ROUNDS_PER_POLL", 1)
        monkeypatch.setattr(samples, "_next_size", lambda timings, count, left: min(4 * timings[-1].rows, count))

    return allow


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def sample_of(model, y, size):
    segment = np.asarray(y, np.int32) if hasattr(model, "class_weight") else np.zeros(len(y), np.int32)
    return np.sort(samples._order(Targets(y, np.ones(len(y)), np.ones(len(y)), segment))[:size])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", [SVC(C=100), NuSVC(nu=0.4), SVR(C=10), OneClassSVM()], ids=str)
def test_a_fit_that_is_cut_short_is_the_exact_fit_of_a_sample(model, layout, time_for, small_sets):
    X, y = wave(ROWS) if isinstance(model, SVR) else blobs(ROWS, 3)
    X, model = layout(X), clone(model).set_params(gamma=0.5, tol=1e-6, device="cpu")
    rows = sample_of(model, y, 400)
    expected = clone(model).fit(X[rows], y[rows])
    time_for(400)
    with pytest.warns(ConvergenceWarning, match="model is fitted on a random sample of 400 of the 1,600 rows"):
        model.set_params(max_time=1e6).fit(X, y)
    assert_allclose(values(model, X), values(expected, X), atol=1e-9)
    assert_array_equal(model.support_, rows[expected.support_])
    assert (model.kkt_gap_, model.fit_status_, model.shape_fit_) == (np.inf, 1, X.shape)


def test_a_given_kernel_is_sampled_both_ways_and_keeps_its_probabilities(device, time_for, small_sets):
    X, y = blobs(320)
    gram, model = kernel_matrix(X), SVC(C=100, kernel="precomputed", probability=True, random_state=0, device=device)
    rows = sample_of(model, y, 80)
    time_for(80)
    expected = clone(model).fit(gram[np.ix_(rows, rows)], y[rows]).predict_proba(gram[:, rows])
    with pytest.warns(ConvergenceWarning, match="sample of 80"):
        assert_allclose(model.set_params(max_time=1e6).fit(gram, y).predict_proba(gram), expected, atol=1e-6)


def test_a_limit_that_isnt_reached_changes_no_bit():
    X, y = blobs(ROWS, 3)
    limited, free = (
        SVC(max_time=limit, probability=True, random_state=np.random.RandomState(0)).fit(X, y) for limit in (1e6, None)
    )
    assert_array_equal(limited.predict_proba(X), free.predict_proba(X))
    assert limited.fit_status_ == 0 and fitted_of(limited).sample_rows is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("by", ["warm_start", "checkpoint"])
def test_short_fits_keep_a_good_model_and_go_on_to_the_optimum(by, time_for, tmp_path):
    X, y = blobs(ROWS)
    model = SVC(C=30, gamma=0.5, max_time=1e6, device="cpu")
    model.set_params(**{by: True if by == "warm_start" else tmp_path / "fit"})
    time_for(400)
    scores, sampled = [], []
    while len(scores) < 200 and getattr(model, "fit_status_", 1):
        model = pickle.loads(pickle.dumps(model.fit(X, y)))
        scores.append(model.score(X, y))
        sampled.append(fitted_of(model).sample_rows)
    assert sampled[:2] == [400, 400] and sampled[-2] is None and min(scores) == scores[0] > 0.8
    assert_optimal(model, X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_samples_sigmoids_serve_only_until_there_is_time_for_better_ones(monkeypatch):
    X, y = blobs(ROWS, 3)
    model = SVC(probability=True, random_state=0, warm_start=True, device="cpu")
    expected = clone(model).fit(X, y).probA_
    solve_all = warm_start.solve_all

    def without_time_to_calibrate(solver, request, earlier=None):
        functions = solve_all(solver, request, earlier)
        if request.targets.segment.size < ROWS:
            return functions
        solver.control.timed_out = True
        return functions._replace(sigmoid=np.tile(UNFITTED_SIGMOID, (3, 1)))

    with monkeypatch.context() as patch:
        patch.setattr(warm_start, "solve_all", without_time_to_calibrate)
        borrowed = model.set_params(max_time=1e6).fit(X, y).probA_
        assert_array_equal(model.fit(X, y).probA_, borrowed)
    assert (borrowed != UNFITTED_SIGMOID[0]).all() and (abs(borrowed - expected) > 0.01).all()
    assert_allclose(pickle.loads(pickle.dumps(model)).fit(X, y).probA_, expected, atol=0.005)


def test_the_next_sample_is_what_the_time_allows():
    timings = [samples._Timing(1000, 0.1), samples._Timing(4000, 1.6)]  # The time grows with the square.
    assert samples._next_size(timings, 16_000, 26) == 16_000
    assert samples._next_size(timings, 16_000, 8) == pytest.approx(8000, abs=1)
    assert samples._next_size(timings, 1_000_000, 1000) == 16_000
    assert samples._next_size(timings, 1_000_000, 1e7) == 1_000_000


def test_each_class_is_in_the_first_sample_and_no_weightless_row():
    segment = np.r_[np.zeros(997), 1, 2, 2].astype(np.int32)
    weight = np.r_[0, np.ones(999)]
    order = samples._order(Targets(segment, weight, weight, segment))
    assert set(segment[order[:3]]) == {0, 1, 2} and sorted(order) == list(range(1, 1000))


def test_the_bar_moves_while_the_solver_is_busy(capsys, monkeypatch):
    report, seconds = Control.report, progress.TimeLeft.seconds
    estimates, enough = [], threading.Event()

    def counted(outlook):
        if (left := seconds(outlook)) is not None:
            estimates.append(left)
        if len(estimates) > 3:
            enough.set()
        return left

    def busy_until_drawn(*arguments, **options):
        report(*arguments, **options)
        assert enough.wait(60)

    monkeypatch.setattr(progress.TimeLeft, "seconds", counted)
    monkeypatch.setattr(Control, "report", busy_until_drawn)
    monkeypatch.setattr("gpusvm.fitting.limits.progress.REDRAW_SECONDS", 0.01)
    earlier = own_threads()
    SVC(verbose=True, device="cpu").fit(*blobs(ROWS))
    lines = re.findall(r"(\d+)%.*?gap \S+ tol 0.001 \[\d\d:\d\d<(\d\d:\d\d)\]", capsys.readouterr().err)
    assert len(lines) > 2 and lines[-1] == ("100", "00:00")
    assert not own_threads() - earlier


def test_the_estimate_follows_the_violators_and_counts_down(monkeypatch):
    class Solving:
        def snapshot(self):
            return np.r_[0.5, np.zeros(100)], np.r_[0.0, np.arange(100) < violators]

    def at(seconds):
        monkeypatch.setattr(progress.time, "perf_counter", lambda: seconds)
        return outlook

    outlook = progress.TimeLeft(1e-3)
    batch = pack([Problem(np.arange(101), 1.0, 0.0, 1.0)])
    assert at(0).expect(101, 101, 0) is outlook.seconds() is None
    for seconds, violators in (1, 100), (47, 10):  # noqa: B007
        at(seconds).review(Solving(), batch, 1.0, is_certified=False)
    assert [at(seconds).seconds() for seconds in (47, 57)] == pytest.approx([53, 43])
    assert 0 < at(1000).seconds() < at(200).seconds() < 10


def test_violators_are_counted_where_no_variable_is_free():
    beta = np.r_[np.ones(4), np.zeros(4)]
    batch = pack([Problem(np.arange(8), 0.0, 0.0, 1.0, start=beta)])
    optimal, one_pair_swapped = -100 + np.array([[8.0, 7, 6, 5, 4, 3, 2, 1], [8, 7, 6, 2, 4, 3, 5, 1]])
    assert [progress._violators(batch, beta, g, 1e-3) for g in (optimal, one_pair_swapped)] == [0, 2]


def test_the_gradient_of_a_start_counts_as_work_done(monkeypatch):
    def estimate(start):
        monkeypatch.setattr(progress.time, "perf_counter", lambda: 0.0)
        outlook = progress.TimeLeft(1e-3)
        monkeypatch.setattr(progress.time, "perf_counter", lambda: 10.0)
        wave = Mock(snapshot=lambda: (np.array([1.0, 0.0]), np.array([0.0, 1.0])))
        outlook.review(wave, pack([Problem(np.arange(2), 0.0, 0.0, 1.0, start=start)]), 1.0, is_certified=False)
        return outlook.seconds()

    assert [estimate(0.0), estimate(np.array([1.0, 0.0]))] == pytest.approx([45.6, 16.0], abs=0.1)


def test_a_sample_has_the_gamma_of_the_weighted_rows(time_for, small_sets):
    X, y = blobs(ROWS)
    counts = np.arange(ROWS) % 4
    X[counts == 0] = 999
    time_for(100)
    with pytest.warns(ConvergenceWarning, match="random sample"):
        model = SVC(C=100, max_time=1e6, device="cpu").fit(X, y, counts)
    assert model.gamma_ == pytest.approx(1 / (X.shape[1] * X.repeat(counts, axis=0).var()))


def with_rare_class(rows, rare, seed=0):
    y = 1 * (np.arange(rows) < rare)
    return np.random.default_rng(seed).normal(size=(rows, 4)) + 6 * np.outer(y, np.eye(4)[0]), y


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("as_labels", [False, True])
def test_a_sample_keeps_a_rare_class_and_its_share(as_labels, class_weight, time_for, small_sets):
    X, y = with_rare_class(6400, 10)
    new, truth = with_rare_class(2000, 200, seed=1)
    model = SVC(gamma=0.3, class_weight=class_weight, probability=True, random_state=0, max_time=1e6, device="cpu")
    time_for(100)
    with pytest.warns(ConvergenceWarning, match="sample of 100"):
        model.fit(X, np.c_[X[:, 1] > 0, y] if as_labels else y)
    said = model.predict(new).reshape(2000, -1)[:, -1]
    assert said[truth == 1].mean() > 0.5 and said[truth == 0].mean() < 0.01
    assert model.predict_proba(X)[:, 1].mean() < 0.03


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_checkpoint_keeps_the_model_for_a_run_with_less_time(time_for, small_sets, tmp_path):
    X, y = blobs(4 * ROWS, 3)
    model = SVC(C=100, gamma=0.5, max_time=1e6, checkpoint=tmp_path / "fit", probability=True, device="cpu")
    runs = []
    for rows in 400, 100, 1600:
        time_for(rows)
        gpusvm.save(clone(model).fit(X, y), tmp_path / "model")
        runs.append(gpusvm.load(tmp_path / "model"))
    assert [fitted_of(run).sample_rows for run in runs] == [400, 400, 1600]
    assert_array_equal(runs[1].predict_proba(X), runs[0].predict_proba(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_run_with_no_time_keeps_a_model_that_was_nearly_finished(monkeypatch, small_sets, tmp_path):
    X, y = blobs(ROWS)
    model = SVC(tol=1e-9, max_time=1e6, checkpoint=tmp_path / "fit", device="cpu")

    def late_when_close(control, wave, batch, gaps, is_certified=False):
        if batch.row.size == ROWS and gaps.max() < 0.01:
            control.deadline = 0

    monkeypatch.setattr(Control, "report", late_when_close)
    first = clone(model).fit(X, y)
    monkeypatch.setattr(Control, "admits_a_wave", lambda control: setattr(control, "timed_out", True))
    second = clone(model).fit(X, y)
    assert fitted_of(first).sample_rows is fitted_of(second).sample_rows is None and second.kkt_gap_ == np.inf
    assert_array_equal(second.decision_function(X), first.decision_function(X))
