"""Solving a request's functions from those of the last fit, and making do where `max_time` leaves some unfitted."""

from itertools import takewhile
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.protocol import Counts, Mask
from gpusvm.fitting.functions import Functions, Record
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.probability import FOLDS
from gpusvm.fitting.request import Request, with_guesses
from gpusvm.solver.training import train
from gpusvm.solver.waves import Solver


def solve_all(solver: Solver, request: Request, earlier: Functions | None = None) -> Functions:
    """Of the `earlier` functions, the finished ones stay, and the others are the starts."""
    control = solver.control
    which = np.arange(request.scheme.functions)
    if earlier:
        which = _neediest_first(earlier.record, request.finished(earlier, solver.tol))
    if control.watcher:
        variables = request.all_variables() * which.size // request.scheme.functions
        control.watcher.expect(request.targets.segment.size, variables, FOLDS * request.calibrates)
    tasks = request.tasks(which=which, bundle_size=request.bundle_size(solver))
    if earlier:
        tasks = with_guesses(tasks, earlier.unscaled(), which)
    # Past the deadline, only the tasks that a checkpoint holds are worth stating.
    stored = control.checkpoint.found if control.checkpoint else 0
    timely = takewhile(lambda pair: pair[0] < stored or not control.timed_out, enumerate(tasks))
    functions = request.functions(train(solver, (task for _, task in timely)), solver)
    if not (control.timed_out or earlier):
        return functions
    number = np.arange(functions.intercept.size)
    was_stored = (number < stored) & (earlier is None)
    useful = np.isfinite(functions.record.gap) | (functions.record.steps > 0) | was_stored | (number == 0)
    return request.scheme.placeholders(request.targets, earlier).replaced(which[number], functions, useful)


def continues(svm: Any, before: Any, request: Request) -> bool:
    """Whether the functions of the estimator as it was `before` are those that are now wanted."""
    classes = [np.asarray(getattr(estimator, "classes_", [])).tolist() for estimator in (svm, before)]
    return before.__sklearn_is_fitted__() and classes[0] == classes[1] and fitted_of(before).scheme == request.scheme


def functions_of(svm: Any, rows: int, certified: bool) -> Functions:
    """A model's functions, on the first so many training rows. Unless `certified`, their gaps no longer hold."""
    model = fitted_of(svm)
    entries = model.coef.tocoo()
    row = model.support[entries.row]
    kept = row < rows
    coef = sp.csr_array((entries.data[kept], (entries.col[kept], row[kept])), (model.intercept.size, rows))
    functions = Functions.unfitted(coef)._replace(intercept=model.intercept)
    if np.size(getattr(svm, "probA_", [])):
        functions = functions._replace(sigmoid=np.stack([svm.probA_, svm.probB_], 1))
    if not certified:
        return functions._replace(record=functions.record._replace(steps=model.record.steps, scale=model.record.scale))
    norms = functions.squared_norm if model.squared_norm is None else model.squared_norm
    return functions._replace(squared_norm=norms, record=model.record)


def _neediest_first(record: Record, finished: Mask) -> Counts:
    """The unfinished functions, and at least one: those never reached, those never checked, and then the others."""
    order = np.lexsort((record.steps > 0, np.isfinite(record.gap), finished))
    return order[: max(np.count_nonzero(~finished), 1)]
