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
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from gpusvm.backends import arrays
from gpusvm.backends.errors import StartAgainError
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Floats, Matrix
from gpusvm.estimators import advice, callables, inputs, warm_start
from gpusvm.estimators.functions import Functions
from gpusvm.estimators.model import KernelModel, fitted_of, install
from gpusvm.estimators.parameters import CommonParameters, check_parameters
from gpusvm.estimators.planning import Basis, set_up
from gpusvm.estimators.progress import gap_bar
from gpusvm.estimators.request import Request
from gpusvm.messages import argument
from gpusvm.solver.checkpoint import Checkpoint
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import Formulation, NuHinge
from gpusvm.solver.waves import Solver
from gpusvm.storage.identity import digest
from gpusvm.storage.journal import LIMITS, MEANS, Journal


class Estimator(CommonParameters, BaseEstimator):
    """What a fit needs of an estimator."""

    _vectors_suffice = False  # see `callables.vectors_suffice`

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn reads the constructor's signature at every call."""
        return super()._get_param_names()

    def _validate_params(self) -> None:
        check_parameters(self)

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


Method = Callable[[Estimator, Training, Control], KernelModel]


def fit(svm: Estimator, X: Any, y: Any, sample_weight: Any, method: Method | None = None, **identity: Any) -> bool:
    """Fit the estimator, or leave it as it was. Returns whether `max_time` cut the fit short.

    `identity` tells the checkpoint of another `method` from a plain fit's.
    """
    svm._validate_params()
    control = Control(deadline=time.monotonic() + (svm.max_time or math.inf))
    before = copy.copy(svm)
    try:
        training = checked(svm, X, y, sample_weight)
        if svm.checkpoint is not None:
            job = {"data": _data_of(training), "parameters": svm, **identity}
            control.checkpoint = Checkpoint(Journal(svm.checkpoint, svm.checkpoint_interval, job, LIMITS))
        if method is None:
            solve = partial(warm_start.solve_all, earlier=_earlier_functions(svm, before, training))
            model = on_one_device(svm, training, control, solve)
        else:
            model = method(svm, training, control)
        if control.timed_out and model.intercept.size > 1:
            model = replace(model, unfinished_job=_job_digest(svm, training))
        install(svm, model)
        if control.checkpoint and model.status:
            control.checkpoint.write()
        elif control.checkpoint:
            control.checkpoint.journal.remove()
    except BaseException as error:
        svm.__dict__ = before.__dict__
        if not isinstance(error, StartAgainError):
            raise
        return fit(svm, X, y, sample_weight, method, **identity)
    return control.timed_out


def checked(svm: Estimator, X: Any, y: Any, sample_weight: Any) -> Training:
    """The estimator takes note of the columns and the classes."""
    matrix = _training_matrix(svm, X)
    weight = inputs.checked_weights(arrays.to_host(sample_weight), matrix.shape[0])
    return Training(matrix, svm._request(arrays.to_host(y), weight), X if callable(svm.kernel) else None)


def on_one_device(
    svm: Estimator, training: Training, control: Control, solve: Callable[[Solver, Request], Functions]
) -> KernelModel:
    request = training.request
    segment = request.targets.segment
    with (
        gap_bar(svm.tol) if svm.verbose else nullcontext() as control.on_progress,
        set_up(svm, training.X, segment, request.most_variables(segment), control) as (solver, basis),
    ):
        model = assembled(svm, solve(solver, request), basis, training, control.timed_out)
        solver.keep_vectors(model.support, model.vectors)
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
        warnings.warn(message, stacklevel=5)
    is_given = basis.kernel.kind == Kind.PRECOMPUTED
    unsolved = record.gap > svm.tol * functions.tol_share
    return KernelModel(
        kernel=basis.kernel,
        shift=None if is_given else basis.shift,
        vectors=support if is_given else inputs.support_vectors(basis.X, support),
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
        message = advice.out_of_time(svm.max_time, model.record, "The probabilities are unfinished")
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


def _earlier_functions(svm: Estimator, before: Estimator, training: Training) -> Functions | None:
    if not (svm.warm_start and warm_start.continues(svm, before, training.request)):
        return None
    job = fitted_of(before).unfinished_job
    is_same_job = job is not None and job == _job_digest(svm, training)
    return warm_start.functions_of(before, training.X.shape[0], certified=is_same_job)


def _data_of(training: Training) -> tuple[Any, ...]:
    targets = training.request.targets
    return arrays.to_host(training.X), targets.y, targets.sample_weight


def _job_digest(svm: Estimator, training: Training) -> str:
    return digest((_data_of(training), svm), MEANS | LIMITS | {"warm_start"})
