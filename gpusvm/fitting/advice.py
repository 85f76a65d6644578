"""Warnings about a fit. They name only parameters that its estimator has, and uses."""

from typing import Any

import numpy as np

from gpusvm.backends.protocol import Floats
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.model import KernelModel
from gpusvm.messages import Message, argument


def constant_model(functions: Functions, y: Any, weight: Floats) -> str | None:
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


def not_converged(params: dict[str, Any], gap: float, at_step_limit: bool, finds_margin: bool) -> str:
    """`finds_margin`: whether `nu` must be large enough to leave the classes a margin."""
    kernel, max_iter = params["kernel"], params["max_iter"]
    lowered = ["C"] * bool(np.isfinite(params.get("C", np.inf)))
    lowered += ["gamma"] * (kernel in ("poly", "sigmoid")) + ["degree"] * (kernel == "poly")
    cures = ["raise max_iter"] * (at_step_limit and max_iter != -1)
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
