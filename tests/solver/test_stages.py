"""What `Stages` decides from a run of certificates, with no solver beneath it."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpusvm.backends.protocol import Certificate
from gpusvm.backends.rounding import ErrorBound
from gpusvm.solver import stages as rules
from gpusvm.solver.problem import Problem, pack
from gpusvm.solver.stages import Stages

TOL = 1e-3


def problem(size=10, C=1.0, **fields):
    return Problem(np.arange(size, dtype=np.int32), 1.0, 0.0, C, **fields)


def stages_of(*problems, max_steps=None, rows=10_000, error=1e-6):
    described = SimpleNamespace(
        count=rows, median_norm=1.0, largest_norm=1e4, float32_error=error and ErrorBound(0.0, error / 2)
    )
    return Stages(described, pack(problems), TOL, max_steps, list(problems))


def review(stages, gap, objective, steps=100, wave=None):
    """A stage of so many steps has ended with this certificate."""
    stages.steps = stages.steps + steps
    stages.review(Certificate(*(np.full(stages.steps.size, value, float) for value in (gap, objective))), wave)


@pytest.mark.parametrize(
    ("given", "settings", "precision"),
    [
        (problem(), {}, np.float32),
        (problem(), {"rows": rules.FLOAT64_ROWS}, np.float64),
        (problem(), {"error": None}, np.float64),
        (problem(C=1e6), {}, np.float32),
        (problem(C=np.inf), {}, np.float64),
        (problem(C=np.inf, diagonal=0.5), {}, np.float32),
    ],
)
def test_the_rounds_start_in_float32_wherever_it_has_a_bound(given, settings, precision):
    assert stages_of(given, **settings).precision == precision


def test_each_problem_ends_at_its_own_share_of_tol():
    stages = stages_of(problem(), problem(tol_share=0.1), problem())
    assert (stages.goal < [TOL, TOL / 10, TOL]).all()
    review(stages, [TOL, TOL / 2, np.nan], 1.0)
    assert_array_equal(stages.unfinished, [False, True, False])


def test_stages_double_up_to_the_step_limit():
    stages, limits = stages_of(problem(), max_steps=100_000), []
    while stages.unfinished.any():
        limits.append(int(stages.step_limit[0]))
        review(stages, 1.0, len(limits), stages.step_limit - stages.steps)
    assert limits == [20_000, 40_000, 80_000, 100_000]
    assert stages.at_step_limit.all()
    assert stages.precision == np.float32


def test_a_certificate_that_may_be_the_last_is_exact():
    stages = stages_of(problem(), max_steps=500)
    assert stages.far == rules.FAR * TOL
    stages.steps = np.array([500])
    assert stages.far == np.inf
    assert stages_of(problem(), error=None).far == np.inf


def test_float64_takes_over_when_the_objective_stops_rising():
    stages = stages_of(problem())
    review(stages, 0.1, 5.0)
    assert stages.precision == np.float32
    review(stages, 0.01, 5.0)
    assert stages.precision == np.float64
    assert stages.unfinished.all()


@pytest.mark.parametrize(("beta", "precision"), [(1e3, np.float32), (-1e6, np.float64)])
def test_float64_takes_over_when_the_coefficients_magnify_the_rounding(beta, precision):
    stages = stages_of(problem(C=1e6))
    wave = SimpleNamespace(snapshot=lambda: (np.array([0, beta]), None))
    assert stages.outgrows_float32(wave) == (precision == np.float64)
    assert stages.precision == precision


def test_a_few_outsize_rows_do_not_bring_float64():
    assert not stages_of(problem(C=1e3)).outgrows_float32(wave=None)


def test_float64_takes_over_when_the_gap_stops_halving():
    stages, precisions = stages_of(problem()), []
    for objective in range(1 + rules.PATIENCE):
        review(stages, 0.1, objective)
        precisions.append(stages.precision)
    assert precisions == [np.float32] * rules.PATIENCE + [np.float64]


def test_only_a_problem_that_stands_still_in_float64_is_given_up():
    stages = stages_of(problem(), problem(), error=None)
    for stage in range(1 + rules.PATIENCE):
        assert stages.unfinished.all()
        review(stages, 0.1, [1.0, stage])
    assert_array_equal(stages.unfinished, [False, True])


def test_a_problem_is_given_up_once_its_norm_exceeds_the_limit():
    """pᵀβ = 4 and βᵀKβ = 0.04, so ‖w‖ ≥ 20."""
    stages = stages_of(*(problem(4, np.inf, norm_limit=limit) for limit in (19, 21, np.inf)))
    wave = SimpleNamespace(solution=lambda: (np.ones(12), np.full(12, 0.99), np.zeros(12)))
    review(stages, 1.0, 1.0, wave=wave)
    assert_array_equal(stages.unfinished, [False, True, True])
