"""The sequence of a fit: check the input, state a request, solve it, assemble the model, and warn.

A search for C and a fit on a cluster bring their own `Method` of solving, and share the rest.
"""

import copy
import math
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from gpusvm.backends import arrays
from gpusvm.backends.errors import StartAgainError
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Floats, Matrix
from gpusvm.fitting import advice, callables, inputs
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.limits import samples, warm_start
from gpusvm.fitting.limits.progress import progress_bar
from gpusvm.fitting.limits.samples import Sample
from gpusvm.fitting.model import KernelModel, fitted_of, install
from gpusvm.fitting.packing import Packed, packed
from gpusvm.fitting.parameters import CommonParameters
from gpusvm.fitting.planning import Basis, basis_of, set_up
from gpusvm.fitting.probability import UNFITTED_SIGMOID, lacks_sigmoid
from gpusvm.fitting.request import Request
from gpusvm.messages import argument
from gpusvm.solver.checkpoint import Checkpoint
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import Formulation, NuHinge
from gpusvm.solver.waves import Solver
from gpusvm.storage.identity import digest
from gpusvm.storage.journal import LIMITS, MEANS, Journal


class Estimator(CommonParameters):
    """What a fit needs of an estimator."""

    _vectors_suffice = False  # see `callables.vectors_suffice`

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _request(self, y: Any, weight: Floats) -> Request:
        """Checks y. A classifier takes note of the classes."""
        raise NotImplementedError


class Training(NamedTuple):
    """Checked input."""

    X: Matrix
    request: Request
    called_on: Any  # X as it was given, if the kernel is a callable

    @property
    def weight(self) -> Floats:
        """The rows' own weights, without their classes'."""
        return self.request.targets.sample_weight


Method = Callable[[Estimator, Training, Control], KernelModel]


def fit(
    svm: Estimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    method: Method | None = None,
    **identity: Any,
) -> bool:
    """Fit the estimator, or leave it as it was. Returns whether `max_time` cut the fit short.

    `identity` tells the checkpoint of another `method` from a plain fit's.
    """
    svm._validate_params()
    deadline = time.monotonic() + (svm.max_time or math.inf)
    before = copy.copy(svm)
    while True:
        try:
            training = checked(svm, X, y, sample_weight, groups)
            return _fit(svm, before, training, Control(deadline=deadline), method, identity)
        except BaseException as error:
            svm.__dict__ = dict(vars(before))
            if not isinstance(error, StartAgainError):
                raise


def _fit(
    svm: Estimator,
    before: Estimator,
    training: Training,
    control: Control,
    method: Method | None,
    identity: dict[str, Any],
) -> bool:
    if svm.checkpoint is not None:
        job = {"data": _data_of(training), "parameters": svm, **identity}
        control.checkpoint = Checkpoint(Journal(svm.checkpoint, svm.checkpoint_interval, job, LIMITS))
    bar = progress_bar(svm.tol, training.X.shape[0], control) if svm.verbose else nullcontext()
    with control.checkpoint or nullcontext(), bar:
        model = method(svm, training, control) if method else _in_time(svm, before, training, control)
    if control.timed_out:
        model = replace(model, unfinished_job=_job_digest(svm, training))
    install(svm, model)
    if control.checkpoint and model.status:
        control.checkpoint.write()
    elif control.checkpoint:
        control.checkpoint.journal.remove()
    return control.timed_out


def _in_time(svm: Estimator, before: Estimator, training: Training, control: Control) -> KernelModel:
    """The plain fit. Where `max_time` ends it far from the optimum, the fit of a sample stands in."""
    earlier, sample = _earlier_functions(svm, before, training)
    if earlier is None and control.checkpoint:
        sample = samples.kept_in(control.checkpoint)
    if earlier is None and control.deadline < math.inf and (size := samples.first_size(training.request, sample)):
        basis = basis_of(svm, training.X, training.weight)
        own = Control(control.watcher, samples.deadline_within(control))
        sample = samples.fit_samples(svm, basis, training.request, size, own, sample)
        if sample and own.timed_out and not control.checkpoint:
            control.timed_out = True
            model = assembled(svm, sample.functions, basis, training, timed_out=True)
            return replace(
                model, kept_vectors=packed(model.kept_vectors), sample_rows=sample.rows, progress=sample.functions.coef
            )
    standing_in: dict[str, Any] = {}

    def solve(solver: Solver, request: Request) -> Functions:
        reached = warm_start.solve_all(solver, request, earlier)
        if not control.timed_out:
            return reached
        best = samples.improved(sample, reached) if sample else Sample(reached, 0, may_grow=not reached.is_close.any())
        if control.checkpoint:
            samples.keep_in(control.checkpoint, best)
        if not sample:
            return reached
        if not reached.is_close.all():
            standing_in.update(sample_rows=sample.rows or None, progress=reached.coef)
        if request.calibrates:
            standing_in.update(borrowed_sigmoids=lacks_sigmoid(reached.sigmoid))
        return best.functions._replace(record=best.functions.record._replace(steps=reached.record.steps))

    model = on_one_device(svm, training, control, solve)
    return replace(model, **standing_in) if standing_in else model


def checked(svm: Estimator, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Training:
    """The estimator takes note of the columns and the classes."""
    matrix = _training_matrix(svm, X)
    weight = inputs.checked_weights(arrays.to_host(sample_weight), matrix.shape[0])
    request = svm._request(arrays.to_host(y), weight)
    if groups is not None and request.calibrates:
        numbers = inputs.checked_groups(arrays.to_host(groups), weight.size)
        request = request._replace(targets=request.targets._replace(groups=numbers))
    return Training(matrix, request, X if callable(svm.kernel) else None)


def on_one_device(
    svm: Estimator, training: Training, control: Control, solve: Callable[[Solver, Request], Functions]
) -> KernelModel:
    request = training.request
    segment = request.targets.segment
    with set_up(svm, training.X, segment, request.most_variables(segment), control, training.weight) as (solver, basis):
        model = assembled(svm, solve(solver, request), basis, training, control.timed_out)
        model.kept_vectors = packed(model.kept_vectors)
        if not isinstance(model.kept_vectors, Packed):
            solver.keep_vectors(model.support, model.kept_vectors)
    return model


def assembled(
    svm: Estimator, functions: Functions, basis: Basis, training: Training, timed_out: bool = False
) -> KernelModel:
    """The estimator takes its sigmoids."""
    request = training.request
    record = functions.record
    support, coef = functions.support(request.targets.segment)
    gaps_are_sound = timed_out or np.isfinite(record.gap).all()
    if not (np.isfinite(coef.data).all() and np.isfinite(functions.intercept).all() and gaps_are_sound):
        raise ValueError(
            "The dual coefficients or intercepts are not finite. The input data may contain large values and "
            "need to be scaled, or the kernel may not be positive semi-definite."
        )
    if request.calibrates:
        svm.probA_, svm.probB_ = functions.sigmoid.T.copy()
    shape = basis.X.shape
    if training.called_on is not None:
        svm._vectors_suffice = callables.vectors_suffice(svm.kernel, training.called_on, support, basis.X)
        shape = getattr(training.called_on, "shape", shape[:1])
    if message := advice.constant_model(functions, request.targets.y, request.targets.weight):
        warnings.warn(message, stacklevel=7)
    is_given = basis.kernel.kind == Kind.PRECOMPUTED
    unsolved = record.gap > svm.tol * functions.tol_share
    return KernelModel(
        kernel=basis.kernel,
        shift=None if is_given else basis.shift,
        kept_vectors=support if is_given else inputs.support_vectors(basis.X, support),
        coef=coef,
        intercept=functions.intercept,
        squared_norm=functions.squared_norm if is_given else None,  # Other models can compute it from their vectors.
        scheme=request.scheme,
        record=record,
        support=support,
        segment=request.targets.segment[support],
        shape=shape,
        device=basis.device,
        status=int(timed_out or unsolved.any()),
        training_data=training.called_on,
        at_step_limit=bool((functions.at_step_limit & unsolved).any()),
    )


def warn_unless_converged(svm: Estimator, timed_out: bool = False) -> None:
    model = fitted_of(svm)
    if timed_out and svm.max_time:
        message = advice.out_of_time(svm.max_time, model, "The probabilities are unfinished")
        message += "; " + argument("warm_start", True) + " continues from here."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif model.status:
        finds_margin = isinstance(svm._formulation(), NuHinge)
        message = advice.not_converged(svm.get_params(), svm.kkt_gap_, model.at_step_limit, finds_margin)
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _training_matrix(svm: Estimator, X: Any) -> Matrix:
    if svm.kernel == "precomputed" and (sp.issparse(X) or arrays.is_sparse(X)):
        raise TypeError("Sparse precomputed kernels are not supported.")
    if callable(svm.kernel):
        return callables.values(svm.kernel, X, X)
    X = inputs.checked_matrix(X, svm, reset=True)
    if svm.kernel == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError("Precomputed matrix must be a square matrix. Input is a {}x{} matrix.".format(*X.shape))
    return X


def _earlier_functions(svm: Estimator, before: Estimator, training: Training) -> tuple[Functions | None, Sample | None]:
    """Those to start from and, if the last fit of this very job ended with a sample's, those too."""
    if not (svm.warm_start and warm_start.continues(svm, before, training.request)):
        return None, None
    model = fitted_of(before)
    is_same_job = model.unfinished_job is not None and model.unfinished_job == _job_digest(svm, training)
    functions = warm_start.functions_of(before, training.X.shape[0], certified=is_same_job)
    if not is_same_job or (model.progress is None and model.borrowed_sigmoids is None):
        return functions, None
    start = functions if model.progress is None else functions._replace(coef=model.progress)
    if model.borrowed_sigmoids is not None:
        start = start._replace(sigmoid=np.where(model.borrowed_sigmoids[:, None], UNFITTED_SIGMOID, start.sigmoid))
    return start, Sample(functions, model.sample_rows or 0)


def _data_of(training: Training) -> tuple[Any, ...]:
    targets = training.request.targets
    data = arrays.to_host(training.X), targets.y, targets.sample_weight
    return data if targets.groups is None else (*data, targets.groups)


def _job_digest(svm: Estimator, training: Training) -> str:
    return digest((_data_of(training), svm), MEANS | LIMITS | {"warm_start"})
