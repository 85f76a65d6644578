"""The sequence of a fit: check the input, plan the memory, solve, and assemble the model.

A search for C and a fit on a cluster bring their own `Method` of solving, and share the rest.
"""

import copy
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from gpusvm.backends.devices import repeated
from gpusvm.fitting.assembly import assembled
from gpusvm.fitting.limits.long_fit import job_digest, solved_within_limits, watched
from gpusvm.fitting.model import KernelModel, install, packed
from gpusvm.fitting.planning import planned
from gpusvm.fitting.request import Estimator, Training, checked
from gpusvm.solver.control import Control

Method = Callable[[Estimator, Training, Control], KernelModel]


def fit(
    svm: Estimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    method: Method | None = None,
    **identity: Any,
) -> None:
    """Fit the estimator, or leave it as it was. `identity` tells the checkpoint of another `method` from a fit's."""
    svm._validate_params()
    deadline = time.monotonic() + (svm.max_time or math.inf)
    before = copy.copy(svm)
    is_long = svm.max_time or svm.warm_start or svm.checkpoint is not None or svm.verbose

    def attempt() -> None:
        svm.__dict__ = dict(vars(before))  # An earlier attempt may have changed it.
        training = checked(svm, X, y, sample_weight, groups)
        control = Control(deadline=deadline)
        with watched(svm, training, control, identity) if is_long else nullcontext():
            if method:
                model = method(svm, training, control)
            elif is_long:
                model = solved_within_limits(svm, before, training, control)
            else:
                model = solved(svm, training, control)
            if control.timed_out:
                model.unfinished_job = job_digest(svm, training)
            model.kept_vectors = packed(model.kept_vectors)
            install(svm, model)

    try:
        repeated(attempt)
    except BaseException:
        svm.__dict__ = dict(vars(before))
        raise


def solved(svm: Estimator, training: Training, control: Control) -> KernelModel:
    with planned(svm, training, control) as (solver, basis):
        functions = training.request.solve(solver)
        return assembled(svm, functions, basis, training)
