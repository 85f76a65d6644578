"""Limits hold however many functions a fit has, and a fit that meets one gives advice that fits its estimator."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.model_selection import fit_slack_budget
from gpusvm.solver import formulations, stages, waves
from gpusvm.solver.control import Control
from tests.optimality import assert_optimal
from tests.reference import blobs


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "precomputed"])
@pytest.mark.parametrize("estimator", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_advice_names_only_what_the_estimator_has_and_uses(estimator, kernel, monkeypatch):
    monkeypatch.setattr(stages, "MOST_STEPS", 2)
    monkeypatch.setattr(stages, "MOST_STEPS_PER_VARIABLE", 0)
    monkeypatch.setattr(formulations, "RESOLUTION", 1e-9)
    X, y = blobs(60)
    model = estimator(kernel=kernel)
    with pytest.warns(ConvergenceWarning, match="reached its default step limit") as caught:
        model.fit(X @ X.T if kernel == "precomputed" else X, y)
    words = set(re.findall(r"\w+", str(caught[0].message)))
    assert ("C" in words) == hasattr(model, "C")
    assert ("nu" in words) == (estimator is NuSVC)
    assert ("degree" in words) == ("gamma" in words) == (kernel == "poly")
    assert ("StandardScaler" in words) == (kernel != "precomputed")


def test_too_many_pairs_are_refused_before_any_work(monkeypatch):
    monkeypatch.delattr(waves.Solver, "solve")
    with pytest.raises(ValueError, match=r"10,000 classes.*49,995,000 pairs.*limit is 4,096.*multi_class='ovr'"):
        SVC().fit(np.zeros((20_000, 1)), np.arange(20_000) // 2)


@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVC(C=np.inf), SVC(multi_class="ovr", probability=True)], ids=str)
def test_past_the_deadline_no_more_problems_are_stated(model, monkeypatch):
    monkeypatch.setattr(waves, "WAVE_PROBLEMS", 10)
    packed, pack = [], waves.pack
    monkeypatch.setattr(waves, "pack", lambda problems: packed.extend(problems) or pack(problems))
    X, y = make_blobs(1500, 10, centers=300, random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"\d+ of (44850|300) functions weren't reached"):
        model = clone(model).set_params(max_time=1e-9, gamma=0.01).fit(X, y)
    assert len(packed) < 50
    assert model.score(X[:100], y[:100]) > 0.9


@pytest.mark.parametrize("estimator", [SVC, NuSVC])
def test_short_warm_starts_reach_every_pair_and_then_finish(device, estimator, monkeypatch):
    monkeypatch.setattr(waves, "WAVE_PROBLEMS", 4)
    X, y = blobs(60, 5)
    model, unreached = estimator(max_time=1e-9, warm_start=True, device=device), []
    for _ in range(40):
        with warnings.catch_warnings(action="ignore"):
            unreached.append(np.count_nonzero(model.fit(X, y).n_iter_ == 0))
        if not model.fit_status_:
            break
    assert unreached[:3] == [6, 2, 0]
    assert_optimal(model, X, y)


def test_what_was_finished_on_other_data_is_checked_again(monkeypatch):
    monkeypatch.setattr(waves, "WAVE_PROBLEMS", 4)
    X, y = blobs(60, 5)
    left = iter([True])
    with monkeypatch.context() as patch, pytest.warns(ConvergenceWarning, match="6 of 10"):
        patch.setattr(Control, "admits_a_wave", lambda self: next(left, False) or late(self))
        model = SVC(max_time=1e6, warm_start=True).fit(X, y)
    assert_optimal(model.fit(X, np.roll(y, 1)), X, np.roll(y, 1))


def late(control):
    control.timed_out = True


def test_a_slack_budget_keeps_to_max_time_and_resumes(tmp_path, capsys, monkeypatch, several_rounds):
    X, y = blobs(300)
    model, polls = SVC(max_time=1e6, checkpoint=tmp_path / "fit", verbose=True), iter(range(1000))
    with monkeypatch.context() as patch, pytest.warns(ConvergenceWarning, match="max_time.*search for C.*unfinished"):
        patch.setattr(Control, "is_late", lambda self: next(polls) >= 8)
        stopped = fit_slack_budget(model, X, y, budget=40)
    assert stopped.fit_status_ == 1 and stopped.score(X, y) > 0.8
    assert (tmp_path / "fit").exists() and "gap" in capsys.readouterr().err
    with pytest.raises(ValueError, match="other budget"):
        fit_slack_budget(model, X, y, budget=41)
    assert_allclose(fit_slack_budget(model, X, y, budget=40).slack(X, y).sum(), 40, rtol=2e-3)
    assert not (tmp_path / "fit").exists()
