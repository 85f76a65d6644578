"""The soft-margin classifier in the textbooks' form, with a budget for slack in place of a penalty."""

import warnings
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpusvm.estimators.classifiers import SVC
from gpusvm.fitting.assembly import assembled, out_of_time, warn_unless_converged
from gpusvm.fitting.fit import fit
from gpusvm.fitting.model import KernelModel, fitted_of
from gpusvm.fitting.planning import planned
from gpusvm.fitting.request import Request, Training
from gpusvm.sklearn_private import Interval, validate_params
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import Fit
from gpusvm.solver.training import train
from gpusvm.solver.waves import Solver

STRIDE = 4.0  # the factor between two values of C, until the budget is bracketed
STRIDES = 12  # C is sought within a factor of 4¹² = 1.7·10⁷ of the estimator's
CLOSENESS = 1e-3  # of the slack to its budget, or of two values of C that bracket it


@validate_params(
    {"estimator": [SVC], "budget": [Interval(Real, 0, None, closed="left")]}, prefer_skip_nested_validation=False
)
def fit_slack_budget(estimator: SVC, X: Any, y: Any, budget: float, sample_weight: Any = None) -> SVC:
    """The classifier with the widest margin whose slacks sum to at most `budget`, found by a search along C.

    Parameters
    ----------
    estimator : SVC
        Gives the kernel and the other settings, and the C to start from. It isn't changed. Its `max_time`, `verbose`
        and `checkpoint` cover the whole search.
    X, y, sample_weight
        As for `fit`, with two classes. Weights multiply their rows' slacks.
    budget : float
        The most that Σ ξᵢ may be, or Σ ξᵢ² under the squared hinge. 0 is the maximal margin classifier.

    Returns
    -------
    SVC
        Fitted, with the `C` that was found. Its slack is within 0.1% of the budget, or as near as `tol` allows.

    Raises
    ------
    ValueError
        If no C brings the slack down to the budget. A budget that no C uses up gives a warning.

    Examples
    --------
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import fit_slack_budget
    >>> model = fit_slack_budget(SVC(kernel="linear"), [[-1.0], [1.0]], [0, 1], budget=1.0)
    >>> model.margin_width_.round(1)
    array([4.])
    """
    model = clone(estimator)
    model._validate_params()
    if budget == 0:
        return model.set_params(C=np.inf).fit(X, y, sample_weight)

    fit(model, X, y, sample_weight, method=partial(_solved, budget), budget=float(budget))
    if fitted_of(model).unfinished_job and model.max_time:
        message = out_of_time(model.max_time, fitted_of(model), "The model is optimal for its C")
        message += f": the search for C, now at {model.C:g}, is unfinished."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    else:
        warn_unless_converged(model)
    return model


def _solved(budget: float, model: Any, training: Training, control: Control) -> KernelModel:
    request = training.request
    if request.scheme.targets > 1:
        raise ValueError(f"A budget for slack needs one target, but y has {request.scheme.targets}.")
    if model.classes_.size != 2:
        raise ValueError(f"A budget for slack needs two classes, but y has {model.classes_.size}.")
    with planned(model, training, control) as (solver, basis):
        functions = request.functions([_search(model, solver, request, budget)], solver)
        return assembled(model, functions, basis, training, control.timed_out)


def _search(model: SVC, solver: Solver, request: Request, budget: float) -> Fit:
    """Slack falls as C rises. Stride until the budget is bracketed, then halve the bracket. Sets the model's C."""
    start = C = model.C if np.isfinite(model.C) else 1.0
    too_small = 0.0
    large_enough = np.inf
    fit: Fit | None = None
    best: Fit | None = None
    while large_enough > too_small * (1 + CLOSENESS):
        task = next(request._replace(formulation=model.set_params(C=C)._formulation()).tasks())
        last = fit
        fit = next(train(solver, [task._replace(previous=fit.solution if fit else None)]))
        if fit.solution.timed_out:  # the best so far, or else the last that was finished
            model.set_params(C=large_enough if best else too_small or C)
            return best or last or fit
        slack = _total_slack(fit, squared=model.loss == "squared_hinge")
        if slack > budget:
            too_small = C
        else:
            large_enough = C
            best = fit
        if budget * (1 - CLOSENESS) <= slack <= budget:
            break
        if best is None and (start * STRIDE**STRIDES <= C or fit.solution.gap > model.tol):
            raise ValueError(f"The budget of {budget:g} is too small: even C={C:g} leaves a slack of {slack:.6g}.")
        if not too_small and start / STRIDE**STRIDES >= C:
            warnings.warn(f"The budget of {budget:g} doesn't bind: C={C:g} has a slack of {slack:.6g}.", stacklevel=8)
            break
        if best is None:
            C *= STRIDE
        elif too_small:
            C = float(np.sqrt(too_small * large_enough))
        else:
            C /= STRIDE
    assert best is not None
    model.set_params(C=large_enough)
    return best


def _total_slack(fit: Fit, squared: bool) -> float:
    return float(fit.task.weight @ np.maximum(0, 1 - fit.task.target * fit.values()) ** (1 + squared))
