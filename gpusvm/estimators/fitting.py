"""The sequence of a fit: check the input, set up a device, solve, assemble the model, and warn.

A search along C or over folds brings its own way of solving, and shares the rest.
"""

import copy
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from gpusvm.backends import arrays
from gpusvm.backends.errors import StartAgainError
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Counts, Floats, Indices, Mask, Matrix
from gpusvm.estimators import advice, callables, inputs
from gpusvm.estimators.functions import Functions
from gpusvm.estimators.model import FittedModel, KernelModel, Record, fitted_of, install
from gpusvm.estimators.planning import Basis, set_up
from gpusvm.estimators.progress import gap_bar
from gpusvm.solver.checkpoint import Checkpoint
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import Fit, NuHinge, Task
from gpusvm.solver.spans import Spans
from gpusvm.solver.training import train
from gpusvm.solver.waves import Solver
from gpusvm.storage.identity import digest
from gpusvm.storage.journal import LIMITS, MEANS, Journal


class Targets(NamedTuple):
    """For each training row."""

    y: Any  # a number, or a class's place in `classes_`; with several targets, a line of numbers or of 0s and 1s
    sample_weight: Floats
    weight: Floats  # times its class's weight
    segment: Indices  # support vectors are listed segment by segment
    fold: Indices | None = None  # for the probabilities, if they have been drawn

    @property
    def columns(self) -> int:
        return self.y.shape[1] if self.y.ndim == 2 else 1


class Training(NamedTuple):
    """Checked input."""

    X: Matrix
    targets: Targets
    called_on: Any  # X as it was given, if the kernel is a callable


def fit(
    svm: Any, X: Any, y: Any, sample_weight: Any, find: Callable[[Solver, Targets], Fit] | None = None, **identity: Any
) -> bool:
    """Fit the estimator, or leave it as it was. Returns whether `max_time` cut the fit short.

    `find` stands in for solving a lone function, and `identity` tells its checkpoint from a plain fit's.
    """
    svm._validate_params()
    control, before = Control(deadline=time.monotonic() + (svm.max_time or math.inf)), copy.copy(svm)
    try:
        training = checked(svm, X, y, sample_weight)
        if svm.checkpoint is not None:
            job = {"data": _data_of(training), "parameters": svm, **identity}
            control.checkpoint = Checkpoint(Journal(svm.checkpoint, svm.checkpoint_interval, job, LIMITS))
        with (
            gap_bar(svm.tol) if svm.verbose else nullcontext() as control.on_progress,
            set_up(svm, training.X, training.targets.segment, control) as setup,
        ):
            if find:
                functions = summarised(svm, [find(setup.solver, training.targets)], setup.solver, training.targets)
            else:
                functions = _solved(svm, before, training, setup.solver)
            fitted = assembled(svm, functions, setup.basis, training, control.timed_out)
            setup.solver.keep_vectors(fitted.support, fitted.functions.vectors)
        if control.timed_out and functions.intercept.size > 1:
            fitted = replace(fitted, unfinished_job=_job_digest(svm, training))
        install(svm, fitted)
        if control.checkpoint and fitted.status:
            control.checkpoint.write()
        elif control.checkpoint:
            control.checkpoint.journal.remove()
    except BaseException as error:
        svm.__dict__ = before.__dict__
        if not isinstance(error, StartAgainError):
            raise
        return fit(svm, X, y, sample_weight, find, **identity)
    return control.timed_out


def checked(svm: Any, X: Any, y: Any, sample_weight: Any) -> Training:
    """The estimator takes note of the columns and the classes."""
    matrix = svm._training_matrix(X)
    return Training(matrix, targets_of(svm, y, sample_weight, matrix.shape[0]), X if callable(svm.kernel) else None)


def targets_of(svm: Any, y: Any, sample_weight: Any, rows: int) -> Targets:
    return svm._targets(arrays.to_host(y), inputs.checked_weights(arrays.to_host(sample_weight), rows))


def tasks_of(svm: Any, targets: Targets, rows: Indices, together: int = 1, which: Counts | None = None) -> list[Task]:
    return list(svm._tasks(targets, rows, which, together))


def with_folds(svm: Any, targets: Targets) -> Targets:
    return svm._with_folds(targets)


def opponents_of(svm: Any, targets: Targets) -> Counts:
    return svm._opponents_of(targets)


def bundle_size(svm: Any, solver: Solver, targets: Targets) -> int:
    return svm._together(solver, targets)


def summarised(svm: Any, fits: Iterable[Fit], solver: Solver, targets: Targets) -> Functions:
    return Functions.of(svm._summaries(fits, solver, targets), targets.segment.size)


def assembled(svm: Any, functions: Functions, basis: Basis, training: Training, timed_out: bool = False) -> FittedModel:
    """The estimator takes its sigmoids."""
    segment = training.targets.segment
    (support, coef), record, intercept = functions.support(segment), functions.record, functions.intercept
    checked = timed_out or np.isfinite(record.gap).all()
    if not (np.isfinite(coef.data).all() and np.isfinite(intercept).all() and checked):
        raise ValueError(
            "The dual coefficients or intercepts are not finite. The input data may contain large values and "
            "need to be scaled, or the kernel may not be positive semi-definite."
        )
    kernel, shape, unsolved = basis.kernel, basis.X.shape, record.gap > svm.tol * functions.tol_share
    if kernel.kind == Kind.PRECOMPUTED:
        model = KernelModel(kernel, None, support, coef, intercept, functions.squared_norm)
    else:
        model = KernelModel(kernel, basis.shift, inputs.support_vectors(basis.X, support), coef, intercept)
    svm._take_sigmoids(functions.sigmoid)
    if training.called_on is not None:
        svm._vectors_suffice = callables.vectors_suffice(svm.kernel, training.called_on, support, basis.X)
    if message := advice.constant_model(functions, training.targets.y, training.targets.weight):
        warnings.warn(message, stacklevel=4)
    return FittedModel(
        model,
        record,
        support,
        segment[support],
        shape if training.called_on is None else getattr(training.called_on, "shape", shape[:1]),
        basis.device,
        status=int(timed_out or unsolved.any()),
        against_rest=svm._against_rest(),
        targets=training.targets.columns,
        training_data=training.called_on,
        at_step_limit=bool((functions.at_step_limit & unsolved).any()),
    )


def warn_unless_converged(svm: Any, timed_out: bool = False) -> None:
    fitted = fitted_of(svm)
    if timed_out and svm.max_time:
        message = advice.out_of_time(svm.max_time, fitted.record, "The probabilities are unfinished")
        warnings.warn(f"{message}; warm_start=True continues from here.", ConvergenceWarning, stacklevel=3)
    elif fitted.status:
        finds_margin = isinstance(svm._formulation(), NuHinge)
        message = advice.not_converged(svm.get_params(), svm.kkt_gap_, fitted.at_step_limit, finds_margin)
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _solved(svm: Any, before: Any, training: Training, solver: Solver) -> Functions:
    """All the functions. A warm start goes on from those of the estimator as it was `before`."""
    targets, control, earlier, which = training.targets, solver.control, None, None
    if svm.warm_start and _continues(svm, before, targets):
        last = fitted_of(before)
        same_job = last.unfinished_job is not None and last.unfinished_job == _job_digest(svm, training)
        earlier = _as_functions(before, targets.segment.size, certified=same_job)
        which = _neediest_first(last.record, svm._finished(earlier))
    rows = np.flatnonzero(targets.weight).astype(np.int32)
    tasks = svm._tasks(targets, rows, which, bundle_size(svm, solver, targets))
    if earlier and which is not None:
        tasks = guessing(tasks, earlier.unscaled(), which)
    # Past the deadline, only the tasks that a checkpoint holds are worth stating.
    stored = control.checkpoint.found if control.checkpoint else 0
    timely = takewhile(lambda pair: pair[0] < stored or not control.timed_out, enumerate(tasks))
    functions = summarised(svm, train(solver, (task for _, task in timely)), solver, targets)
    if not (control.timed_out or earlier):
        return functions
    record, done = functions.record, np.arange(functions.intercept.size)
    useful = np.isfinite(record.gap) | (record.steps > 0) | (done < stored) & (earlier is None)
    places = done if which is None else which[done]
    return svm._stand_ins(targets, earlier).replaced(places, functions, useful | (done == 0))


def _continues(svm: Any, before: Any, targets: Targets) -> bool:
    """Whether the last fit's functions are those that are now wanted."""
    classes = [np.asarray(getattr(estimator, "classes_", [])).tolist() for estimator in (svm, before)]
    same = before.__sklearn_is_fitted__() and classes[0] == classes[1]
    return same and (fitted_of(before).against_rest, fitted_of(before).targets) == (
        svm._against_rest(),
        targets.columns,
    )


def _as_functions(svm: Any, rows: int, certified: bool) -> Functions:
    """A model's functions, on the first so many training rows. Unless `certified`, their gaps no longer hold."""
    fitted = fitted_of(svm)
    model, record, entries = fitted.functions, fitted.record, fitted.functions.coef.tocoo()
    row = fitted.support[entries.row]
    kept = row < rows
    coef = sp.csr_array((entries.data[kept], (entries.col[kept], row[kept])), (model.intercept.size, rows))
    functions = Functions.unfitted(coef)._replace(intercept=model.intercept)
    if np.size(getattr(svm, "probA_", [])):
        functions = functions._replace(sigmoid=np.stack([svm.probA_, svm.probB_], 1))
    if not certified:
        return functions._replace(record=functions.record._replace(steps=record.steps, scale=record.scale))
    norms = functions.squared_norm if model.squared_norm is None else model.squared_norm
    return functions._replace(squared_norm=norms, record=record)


def _data_of(training: Training) -> tuple[Any, ...]:
    return arrays.to_host(training.X), training.targets.y, training.targets.sample_weight


def _job_digest(svm: Any, training: Training) -> str:
    return digest((_data_of(training), svm), MEANS | LIMITS | {"warm_start"})


def _neediest_first(record: Record, finished: Mask) -> Counts:
    """The unfinished functions, and at least one: those never reached, those never checked, and then the others."""
    order = np.lexsort((record.steps > 0, np.isfinite(record.gap), finished))
    return order[: max(np.count_nonzero(~finished), 1)]


def guessing(tasks: Iterable[Task], coef: sp.csr_array, which: Counts) -> Iterator[Task]:
    """The tasks, which are these functions, with earlier coefficients for the rows that they share."""
    first = 0
    for task in tasks:
        spans = task.bundle or Spans([task.row.size])
        own = coef[which[first : (first := first + spans.count)]]
        lone = spans.count == 1
        guess = (
            own.toarray()[0, task.row] if lone else own.sorted_indices()[spans.spread(np.arange(spans.count)), task.row]
        )
        yield task._replace(guess=guess)
