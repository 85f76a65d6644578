"""A fit with `max_time`, `warm_start`, `checkpoint` or `verbose`. A plain fit runs none of this."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from gpusvm.backends import arrays
from gpusvm.fitting.assembly import assembled
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.inputs import RemoteMatrix
from gpusvm.fitting.limits import samples, warm_start
from gpusvm.fitting.limits.progress import progress_bar
from gpusvm.fitting.limits.samples import Sample
from gpusvm.fitting.model import KernelModel, fitted_of
from gpusvm.fitting.planning import basis_of, planned
from gpusvm.fitting.probability import UNFITTED_SIGMOID, lacks_sigmoid
from gpusvm.fitting.request import Estimator, Training
from gpusvm.solver.control import Checkpoint, Control
from gpusvm.storage.journal import LIMITS, MEANS, Journal, digest


@contextmanager
def watched(svm: Estimator, training: Training, control: Control, identity: dict[str, Any]) -> Iterator[None]:
    """Gives the control its checkpoint and progress bar. The checkpoint stays unless the block's fit converges."""
    if svm.checkpoint is not None:
        job = {"data": _data_of(training), "parameters": svm, **identity}
        control.checkpoint = Checkpoint(Journal(svm.checkpoint, svm.checkpoint_interval, job, LIMITS))
    bar = progress_bar(svm.tol, training.X.shape[0], control) if svm.verbose else nullcontext()
    with control.checkpoint or nullcontext(), bar:
        yield
    if control.checkpoint and fitted_of(svm).status:
        control.checkpoint.write()
    elif control.checkpoint:
        control.checkpoint.journal.remove()


def solved_within_limits(svm: Estimator, before: Estimator, training: Training, control: Control) -> KernelModel:
    """Where `max_time` ends the fit far from the optimum, the model is that of a sample of the rows."""
    request = training.request
    earlier, sample = _earlier_functions(svm, before, training)
    if earlier is None and control.checkpoint:
        sample = samples.kept_in(control.checkpoint)
    if earlier is None and control.deadline < math.inf and (size := samples.first_size(request, sample)):
        basis = basis_of(svm, training.X, training.weight)
        own = Control(control.watcher, samples.deadline_within(control))
        sample = samples.fit_samples(svm, basis, request, size, own, sample)
        if sample and own.timed_out and not control.checkpoint:
            control.timed_out = True
            model = assembled(svm, sample.functions, basis, training, timed_out=True)
            model.sample_rows = sample.rows
            model.progress = sample.functions.coef
            return model

    with planned(svm, training, control) as (solver, basis):
        reached = warm_start.solve_all(solver, request, earlier)
        if not control.timed_out:
            return assembled(svm, reached, basis, training)
        best = samples.improved(sample, reached) if sample else Sample(reached, 0, may_grow=not reached.is_close.any())
        if control.checkpoint:
            samples.keep_in(control.checkpoint, best)
        functions = best.functions._replace(record=best.functions.record._replace(steps=reached.record.steps))
        model = assembled(svm, functions, basis, training, timed_out=True)
    if sample and not reached.is_close.all():
        model.sample_rows = sample.rows or None
        model.progress = reached.coef
    if sample and request.calibrates:
        model.borrowed_sigmoids = lacks_sigmoid(reached.sigmoid)
    return model


def _earlier_functions(svm: Estimator, before: Estimator, training: Training) -> tuple[Functions | None, Sample | None]:
    """Those to start from and, if the last fit of this very job ended with a sample's, those too."""
    if not (svm.warm_start and warm_start.continues(svm, before, training.request)):
        return None, None
    model = fitted_of(before)
    is_same_job = model.unfinished_job is not None and model.unfinished_job == job_digest(svm, training)
    functions = warm_start.functions_of(before, training.X.shape[0], certified=is_same_job)
    if not is_same_job or (model.progress is None and model.borrowed_sigmoids is None):
        return functions, None
    start = functions if model.progress is None else functions._replace(coef=model.progress)
    if model.borrowed_sigmoids is not None:
        start = start._replace(sigmoid=np.where(model.borrowed_sigmoids[:, None], UNFITTED_SIGMOID, start.sigmoid))
    return start, Sample(functions, model.sample_rows or 0)


def _data_of(training: Training) -> tuple[Any, ...]:
    targets = training.request.targets
    X = training.X.digest() if isinstance(training.X, RemoteMatrix) else arrays.to_host(training.X)
    data = X, targets.y, targets.sample_weight
    return data if targets.groups is None else (*data, targets.groups)


def job_digest(svm: Estimator, training: Training) -> str:
    return digest((_data_of(training), svm), MEANS | LIMITS | {"warm_start"})
