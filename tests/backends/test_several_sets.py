"""Several working sets a round for one problem: how they are dealt, joined and counted."""

from unittest.mock import Mock

import numpy as np
import pytest

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends import cells, rules
from gpusvm.backends.cpu.wave import CpuWave
from gpusvm.backends.cuda.wave import CudaWave
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Cells, Certificate, Progress, RoundCosts
from gpusvm.solver.policy import FIRST_SETS, SHRINK_INTERVAL, TRIAL_ROUNDS, Policy
from tests.emulator import ORDERS, emulate
from tests.grams import each_precision
from tests.waves import SMALL_SET, TARGET, Fit, formulations

SETS, ROWS = 4, 400
NAMES = ["hinge", "two groups", "pinned", "twins in two groups"]
pytestmark = pytest.mark.usefixtures("small_sets")


def divided(device, names=("hinge",), gamma=30.0, sets=SETS, **options):
    """Rows in order along a line, in cells that skip nothing. A small gamma couples the sets."""
    X = np.column_stack([np.linspace(-1, 1, ROWS), np.random.default_rng(0).uniform(-1, 1, ROWS)])
    seam = np.array([0, 3, 2, 3, 1, 3, 2, 3, 0, 3, 2, 3, 1, 3, 2, 3], np.uint8)
    line = Cells(np.arange(ROWS, dtype=np.int32) // 25, np.zeros((16, 16), np.uint8), seam)
    problems = [formulations(X)[name] for name in names]
    fit = Fit(device, X, problems, Kernel(Kind.RBF, gamma), cells=line, **options)
    assert fit.wave.most_sets > 1
    fit.wave.divide(np.full(len(names), min(sets, fit.wave.most_sets)))
    fit.resume()
    return fit


@pytest.mark.parametrize("name", NAMES[:3])
def test_sets_share_no_variable_and_the_first_holds_the_worst_pair(device, name):
    fit = divided(device, [name], precision=np.float64)
    for _ in range(4):
        fit.round()
        fit.wave.select()
        sets, (beta, gradient) = fit.sets()[:SETS], fit.point()
        assert np.unique(np.concatenate(sets)).size == sum(map(len, sets)) > 2 * SMALL_SET
        first = np.isin(np.arange(beta.size), sets[0])
        gaps = [
            gradient[up & first].max(initial=-np.inf) - gradient[down & first].min(initial=np.inf)
            for up, down in fit.ends(beta, slice(None))
        ]
        assert max(gaps) == fit.wave.poll().gap[0] == pytest.approx(fit.gaps(beta)[0])


@each_precision
@pytest.mark.parametrize("gamma", [0.3, 30.0], ids=["coupled", "apart"])
def test_each_joined_round_keeps_the_gradient_true_and_gains(device, precision, gamma):
    fit = divided(device, NAMES, gamma, precision=precision)
    last = fit.objectives(fit.point()[0])
    for _ in range(6):
        fit.round()
        beta, gradient = fit.point()
        np.testing.assert_allclose(
            gradient, fit.gradient(beta), rtol=0, atol=2e-4 if precision == np.float32 else 1e-10
        )
        assert (fit.objectives(beta) > last)[fit.wave.poll().running].all()
        last = fit.objectives(beta)
    progress = fit.wave.poll()
    # On a GPU, a lone set follows each shortened move.
    rests = 0 if device == "cpu" else progress.short_joins[0]
    assert 6 - rests <= progress.joins[0] <= 6
    assert progress.steps[0] / SETS <= progress.serial_steps[0] < progress.steps[0]
    fit.checked_certificate()


def test_a_move_that_overshoots_ends_at_the_best_point_along_it(device):
    fit, short = divided(device, gamma=0.3, precision=np.float64), 0
    for _ in range(12):
        before, slopes = fit.point()
        for step in (fit.wave.select, fit.wave.block, fit.wave.subsolve, fit.wave.update):
            step()
        move = fit.point()[0] - before
        best = move @ slopes / (move @ fit.K @ move)
        fit.wave.join()
        np.testing.assert_allclose(fit.point()[0], before + (best if best < rules.WHOLE_STEP else 1) * move, atol=1e-9)
        short += best < rules.WHOLE_STEP
    assert 0 < short == fit.wave.poll().short_joins[0] < 12


def test_the_sets_share_what_is_left_of_the_step_limit(device):
    fit = divided(device)
    fit.resume(steps=151)
    assert fit.run().steps[0] == 151


def test_a_gradient_that_is_not_finite_stops_all_the_sets(device):
    fit = divided(device)
    beta = fit.point()[0]
    beta[200] = np.nan
    fit.wave.move_to(beta)
    fit.wave.certify(fit.everyone)
    fit.resume()
    assert fit.run().steps[0] == 0


def test_the_order_of_gpu_threads_changes_no_bit():
    results = set()
    for order in ORDERS:
        with emulate(order):
            fit = divided("cuda", NAMES[:2], gamma=3.0)
            for _ in range(6):
                fit.round()
                fit.wave.shrink()
            results.add(np.array(fit.point()).tobytes())
    assert len(results) == 1


def strip(rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, [rows / 10, 1], (rows, 2))
    return X, np.sin(X[:, 0]) + 0.5 * rng.normal(size=rows)


@pytest.fixture
def waves(monkeypatch):
    """Small data gets cells, and each wave's last progress is kept."""
    ended = []
    monkeypatch.setattr(cells, "FEWEST_ROWS", 0)
    monkeypatch.setattr(cells, "CELL_ROWS", 16)
    for kind in (CpuWave, CudaWave):
        monkeypatch.setattr(kind, "solution", lambda wave, old=kind.solution: ended.append(wave.poll()) or old(wave))
    return ended


@pytest.mark.parametrize("estimator", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_every_formulation_reaches_the_same_model_in_fewer_serial_steps(device, size, waves, monkeypatch, estimator):
    X, y = strip(size(2000, 400))
    y = y > 0 if estimator in (SVC, NuSVC) else y
    several = estimator(gamma=1.0, device=device).fit(X, y)
    divided_progress = waves[-1]
    monkeypatch.setattr(rules, "most_sets", lambda *sizes: 1)
    single = estimator(gamma=1.0, device=device).fit(X, y)
    assert several.kkt_gap_ <= several.tol and divided_progress.joins[0] > 0 == waves[-1].joins[0]
    assert divided_progress.serial_steps[0] < waves[-1].serial_steps[0]
    method = "predict" if estimator in (SVR, NuSVR) else "decision_function"
    np.testing.assert_allclose(getattr(several, method)(X), getattr(single, method)(X), atol=2e-2)


@pytest.mark.parametrize("columns", [2, 100])
def test_the_number_of_cpu_threads_changes_no_bit(waves, monkeypatch, columns):
    monkeypatch.setattr("gpusvm.backends.cpu.tuning.THREAD_WORK", 1)
    X, y = strip(3000)
    X = np.hstack([X, np.random.default_rng(1).uniform(0, 0.1, (len(X), columns - 2))])
    one, five = (SVR(gamma=1.0, device="cpu", n_jobs=threads).fit(X, y) for threads in (1, 5))
    np.testing.assert_array_equal(one.dual_coef_, five.dual_coef_)
    assert waves[-1].joins[0] > 0


def policy_of(wave):
    policy = Policy(wave, 10_000, np.array([TARGET]), shrinking=True)
    policy.begin()
    return policy


def progress_of(joins=0, short=0, gap=1.0):
    return Progress(*(np.array([value]) for value in (True, gap, 0, 0, joins, short)))


def test_the_number_of_sets_follows_the_share_of_short_joins():
    given = []
    wave = Mock(most_sets=2 * FIRST_SETS + 1, sets_are_local=True, costs=None, divide=lambda n: given.append(n[0]))
    policy = policy_of(wave)
    given.clear()
    for trials, short in [(0.5, 0), (1, 0), (2, 0), (3, 4), (4, 4), (5, 4)]:
        policy.review(progress_of(int(trials * TRIAL_ROUNDS), short))
    # After the failure, a trial takes twice as long.
    assert given == [FIRST_SETS, 2 * FIRST_SETS, 2 * FIRST_SETS + 1, FIRST_SETS + 1, FIRST_SETS + 1, 2 * FIRST_SETS + 1]


@pytest.mark.parametrize(("most_sets", "expected"), [(8, [0.05]), (1, [])])
def test_shrinking_is_undone_once_the_gap_has_fallen_far(most_sets, expected):
    undone = []

    def certify(which, far):
        undone.append(gap)
        return Certificate(np.array([gap]), np.zeros(1))

    wave = Mock(most_sets=most_sets, costs=None, certify=certify)
    policy = policy_of(wave)
    for gap in (2.0, 0.5, 0.05, 0.01, 0.001):  # The last is too near the end to be worth it.
        for _ in range(SHRINK_INTERVAL):
            policy.after_round()
        policy.review(progress_of(gap=gap))
    assert undone == expected


def test_a_lone_set_follows_a_shortened_move(gpu):
    fit, shortened, rests = divided(gpu, gamma=0.3, precision=np.float64), False, 0
    for _ in range(8):
        before = fit.wave.poll()
        fit.round()
        after = fit.wave.poll()
        assert (after.joins[0] == before.joins[0]) == shortened
        rests += shortened
        shortened = after.short_joins[0] > before.short_joins[0]
    assert rests


@pytest.mark.parametrize(("value_seconds", "shrinks", "sets"), [(1e-12, 0, FIRST_SETS), (1e-6, 1, 1)])
def test_cheap_updates_buy_sets_and_dear_ones_are_shrunk(value_seconds, shrinks, sets):
    wave = Mock(most_sets=8, sets_are_local=False, costs=RoundCosts(1e-4, 1e-6, value_seconds, 100))
    policy = policy_of(wave)
    for _ in range(SHRINK_INTERVAL):
        policy.after_round()
    assert wave.shrink.call_count == shrinks and wave.divide.call_args[0][0].tolist() == [sets]


@pytest.mark.parametrize("estimator", [SVC, NuSVR])
def test_sets_without_cells_reach_the_same_model_in_fewer_serial_steps(gpu, waves, monkeypatch, estimator):
    X = np.random.default_rng(0).normal(size=(400, 8))
    y = X[:, 0] * X[:, 1] > 0 if estimator is SVC else X[:, 0] * X[:, 1]
    several = estimator(gamma=0.5, device=gpu).fit(X, y)
    divided_progress = waves[-1]
    monkeypatch.setattr(rules, "most_sets", lambda *sizes: 1)
    single = estimator(gamma=0.5, device=gpu).fit(X, y)
    assert several.kkt_gap_ <= several.tol and divided_progress.joins[0] > 0
    assert divided_progress.serial_steps[0] < 0.75 * waves[-1].serial_steps[0]
    np.testing.assert_allclose(several.dual_objective_, single.dual_objective_, rtol=1e-5)
