"""The CPU's working sets: when one takes all the active variables, and how many share the memory for their blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.phases import profiled
from gpusvm import SVC
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.steps.blocks import Blocks
from tests.optimality import assert_optimal
from tests.reference import blobs
from tests.waves import mixed_fit


@pytest.mark.parametrize(("precision", "error"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_a_set_that_holds_every_variable_needs_no_update(precision, error):
    fit = mixed_fit("cpu", precision=precision)
    fit.wave.select()
    fit.wave.block()
    fit.wave.subsolve()
    (beta, gradient), computed = fit.point(), fit.wave.kernel_values
    assert (beta != fit.batch.beta).any()
    assert_allclose(gradient, fit.gradient(beta), atol=error)
    fit.wave.update()
    assert fit.wave.kernel_values == computed


def test_taking_all_the_active_variables_saves_rounds(monkeypatch):
    (X, y), rounds = blobs(1400, 2), []
    for per_free in (tuning.WHOLE_PER_FREE, 0.0):
        monkeypatch.setattr(tuning, "WHOLE_PER_FREE", per_free)
        with profiled("cpu") as profile:
            assert_optimal(SVC(C=10, gamma=1, device="cpu").fit(X, y), X, y)
        rounds.append(profile.rounds)
    assert 2 * rounds[0] < rounds[1]


@pytest.mark.parametrize("columns", [5, 100])
def test_turns_change_no_bit(monkeypatch, columns):
    (X, y), counts, turns = blobs(2400, 8, columns=columns), [], Blocks.turns

    def counted(blocks):
        result = turns(blocks)
        counts.append(len(result[0]))
        return result

    monkeypatch.setattr(Blocks, "turns", counted)
    monkeypatch.setattr(tuning, "BLOCK_VALUES", 2**40)
    together = SVC(device="cpu", n_jobs=1).fit(X, y)
    assert max(counts) == 1
    monkeypatch.setattr(tuning, "BLOCK_VALUES", 1)
    in_turns = SVC(device="cpu", n_jobs=3).fit(X, y)
    assert max(counts) == 28
    assert_array_equal(in_turns.dual_coef_, together.dual_coef_)
