"""The solver's steps on each back end, one at a time and together, against NumPy."""

from itertools import product

import numpy as np
import pytest

from gpusvm.backends import rules
from gpusvm.solver.problem import Anchor
from tests.grams import each_kernel, points
from tests.waves import ROWS, SMALL_SET, TARGET, Fit, formulations, hinge_fit, mixed_fit


@pytest.mark.parametrize(
    ("form", "precision"), [*product(["dense", "wide"], [np.float32, np.float64]), ("precomputed", np.float64)]
)
def test_each_round_keeps_the_gradient_true_and_gains(device, small_sets, form, precision):
    fit = mixed_fit(device, form=form, precision=precision)
    fit.resume()
    tolerance, last = 1e-4 if precision == np.float32 else 1e-11, -np.inf
    for _ in range(3):
        gaps = fit.gaps(fit.point()[0])
        fit.round()
        beta = fit.point()[0]
        # On the CPU, a problem that is its own working set shows the gap that the round has left.
        is_whole = (np.diff(fit.batch.offsets) <= SMALL_SET) & (device == "cpu")
        shown = np.where(is_whole, fit.gaps(beta), gaps)
        np.testing.assert_allclose(fit.wave.poll().gap, shown, rtol=0, atol=tolerance)
        np.testing.assert_allclose(fit.point()[1], fit.gradient(beta), rtol=0, atol=tolerance)
        objective = fit.objectives(beta)
        assert (objective > last)[gaps > TARGET].all()
        last = objective
    fit.checked_certificate()


@pytest.mark.parametrize(("form", "precision"), [("dense", np.float32), ("dense", np.float64), ("wide", np.float32)])
def test_a_ragged_batch_of_every_formulation_is_solved(device, small_sets, form, precision):
    mixed_fit(device, form=form, precision=precision).solve()


@each_kernel
def test_every_kernel_with_a_set_that_holds_everything(device, kernel):
    X = points(ROWS) / 2
    problems = formulations(X)
    Fit(device, X, [problems["hinge"], problems["twins in two groups"]], kernel).solve()


def test_selection_keeps_the_free_variables_that_entered_last(device, small_sets):
    fit = mixed_fit(device)
    fit.resume()
    fit.round()
    last, beta = fit.sets()[1], fit.point()[0]
    free = last[((fit.batch.lower < beta) & (beta < fit.batch.upper))[last]]
    assert free.size > SMALL_SET // 2
    fit.wave.select()
    np.testing.assert_array_equal(fit.sets()[1][: SMALL_SET // 2], free[-SMALL_SET // 2 :])


def test_shrinking_drops_exactly_the_settled_variables(device, small_sets):
    fit = hinge_fit(device, 300)
    for _ in range(6):
        fit.round()
    fit.wave.select()
    fit.wave.shrink()
    gradient, (rises, falls) = fit.point()[1], fit.ends(fit.point()[0], slice(None))[0]
    top, bottom = gradient[rises].max(), gradient[falls].min()
    margin = rules.SHRINK_GOALS * TARGET
    kept = np.flatnonzero(rises & (gradient >= bottom - margin) | falls & (gradient <= top + margin))
    assert 0 < kept.size < 300
    np.testing.assert_array_equal(
        fit.read("target_rows" if device == "cpu" else "target_row")[: fit.read("target_count")[0]], kept
    )
    fit.checked_certificate()
    assert fit.read("target_count")[0] == 300


def test_the_certificate_uses_float32_where_it_cannot_matter(device):
    _, _, error = hinge_fit(device, 400).solve()
    assert 0 < np.count_nonzero(error) < error.size


def test_a_gap_that_is_plainly_too_large_costs_no_float64(device, small_sets):
    fit = hinge_fit(device, 400)
    fit.round()
    assert fit.wave.certify(fit.everyone, far=0.1).gap[0] > 0.1
    assert fit.wave.solution()[2].all()
    fit.checked_certificate()


def test_a_warm_start_from_an_anchor(device, small_sets):
    X = points(ROWS)
    problem = formulations(X)["hinge"]
    cold = Fit(device, X, [problem])
    anchor = Anchor(*cold.solve())
    smaller = problem._replace(lower=0.9 * problem.lower, upper=0.9 * problem.upper, start=0.9 * anchor.beta)
    warm = Fit(device, X, [problem._replace(start=anchor.beta, anchor=anchor), smaller._replace(anchor=anchor)])
    warm.checked_certificate()
    warm.solve()
    steps = warm.wave.poll().steps
    assert steps[0] < 5 < steps[1]


def test_only_the_resumed_problems_run_and_they_stop_at_their_limit(device, small_sets):
    fit = mixed_fit(device)
    before = fit.wave.certify(fit.everyone)
    which = np.isin(np.arange(fit.everyone.size), [1, 3])
    fit.resume(which, steps=70)
    np.testing.assert_array_equal(fit.run().steps, 70 * which)
    np.testing.assert_array_equal(fit.wave.certify(which).objective > before.objective, which)
    fit.checked_certificate()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_stops_its_problem_alone(device, bad):
    X = points(ROWS)
    sound = formulations(X)["hinge"]
    fit = Fit(device, X, [sound._replace(linear=np.where(sound.row == 100, bad, sound.linear)), sound])
    assert fit.run().steps[0] == 0
    gap = fit.wave.certify(fit.everyone).gap
    assert np.isnan(gap[0]) and gap[1] < 0.1
