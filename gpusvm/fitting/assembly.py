"""From solved functions to a model, and the warnings about it. They name only parameters that its estimator uses."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpusvm.backends.arrays import rows_on_host
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Floats
from gpusvm.fitting import inputs
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.model import KernelModel, fitted_of
from gpusvm.fitting.planning import Basis
from gpusvm.fitting.request import Estimator, Training
from gpusvm.messages import Message, argument
from gpusvm.solver.formulations import NuHinge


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
        svm._vectors_suffice = inputs.vectors_suffice(svm.kernel, training.called_on, support, basis.X)
        shape = getattr(training.called_on, "shape", shape[:1])
    if record.epsilon.any() and (message := _constant_model(functions, request.targets.y, request.targets.weight)):
        warnings.warn(message, stacklevel=7)
    is_given = basis.kernel.kind == Kind.PRECOMPUTED
    unsolved = record.gap > svm.tol * functions.tol_share
    return KernelModel(
        kernel=basis.kernel,
        shift=None if is_given else basis.shift,
        kept_vectors=support if is_given else rows_on_host(basis.X, support),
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


def warn_unless_converged(svm: Estimator) -> None:
    model = fitted_of(svm)
    if model.unfinished_job and svm.max_time:
        message = out_of_time(svm.max_time, model, "The probabilities are unfinished")
        message += "; " + argument("warm_start", True) + " continues from here."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif model.status:
        finds_margin = isinstance(svm._formulation(), NuHinge)
        message = _not_converged(svm.get_params(), svm.kkt_gap_, model.at_step_limit, finds_margin)
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _constant_model(functions: Functions, y: Any, weight: Floats) -> str | None:
    """For a regression whose tube holds all of a y that varies."""
    record = functions.record
    for k in ((record.epsilon > 0) & (record.gap == 0)).nonzero()[0]:
        if not functions.coef[[k]].nnz and (width := np.ptp(y.reshape(weight.size, -1)[weight > 0, k])):
            target = "y" if y.ndim == 1 else f"column {k} of y"
            return (
                "The model is constant: "
                + argument("epsilon", record.epsilon[k])
                + f" holds all of {target}, whose range is "
                f"{width:.3g}. Lower epsilon, or scale y."
            )
    return None


def out_of_time(max_time: float, model: KernelModel, otherwise: str) -> str:
    """`otherwise` says what is unfinished if every function has been checked."""
    record = model.record
    unchecked = np.isinf(record.gap)
    unfinished = "The gap wasn't checked" if unchecked.any() else otherwise
    if model.sample_rows:
        which = "The model is" if unchecked.all() else "Some of its functions are"
        unfinished = f"{which} fitted on a random sample of {model.sample_rows:,} of the {model.shape[0]:,} rows"
        unfinished += ", and the gap wasn't checked"
    elif untouched := np.count_nonzero(unchecked & (record.steps == 0)):
        unfinished += f", and {untouched} of {record.gap.size} functions weren't reached"
    cause = "Solver terminated early (" + argument("max_time", float(max_time)) + "). "
    return cause + f"{unfinished}. Raise " + argument("max_time", text="max_time")


def _not_converged(params: dict[str, Any], gap: float, at_step_limit: bool, finds_margin: bool) -> str:
    """`finds_margin`: whether `nu` must be large enough to leave the classes a margin."""
    kernel, max_iter = params["kernel"], params["max_iter"]
    lowered = ["C"] * bool(np.isfinite(params.get("C", np.inf)))
    lowered += ["gamma"] * (kernel in ("poly", "sigmoid")) + ["degree"] * (kernel == "poly")
    cures = ["raise max_iter"] * bool(at_step_limit and max_iter != -1)
    if finds_margin:
        cures.append("raise nu, which may be too small to leave classes that overlap a margin")
    if isinstance(kernel, str) and kernel != "precomputed":
        cures.append("scale the data, for example with " + argument("scaler", text="StandardScaler or MinMaxScaler"))
    if params.get("C") == np.inf:
        cures.append("use a finite C")
    if lowered:
        cures.append("lower " + " or ".join(lowered))
    if not at_step_limit:
        cause = "The solver could get no further"
    elif max_iter == -1:
        cause = (
            "The solver reached its default step limit, which " + argument("max_iter", text="max_iter") + " replaces"
        )
    else:
        cause = f"Solver terminated early (max_iter={max_iter})"
    advice = Message("To converge, ", *(cure + ", or " for cure in cures), "raise tol")
    goal = argument("tol", float(params["tol"])) + " times the standard deviation of y" * (gap <= params["tol"])
    return cause + f": the gap is {gap:.3g}, above " + goal + ". " + advice + "."
