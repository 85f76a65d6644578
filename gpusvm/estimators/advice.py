"""The warning for a fit that has stopped short. It names only parameters that its estimator has, and uses."""

from typing import Any

import numpy as np

from gpusvm.estimators.model import Record


def out_of_time(max_time: float, record: Record, otherwise: str) -> str:
    """`otherwise` says what is unfinished if every function has been checked."""
    unchecked = np.isinf(record.gap)
    unfinished = "The gap wasn't checked" if unchecked.any() else otherwise
    if untouched := np.count_nonzero(unchecked & (record.steps == 0)):
        unfinished += f", and {untouched} of {record.gap.size} functions weren't reached"
    return f"Solver terminated early (max_time={max_time:g}). {unfinished}. Raise max_time"


def not_converged(params: dict[str, Any], gap: float, at_step_limit: bool, finds_margin: bool) -> str:
    """`finds_margin`: whether `nu` must be large enough to leave the classes a margin."""
    kernel, max_iter = params["kernel"], params["max_iter"]
    lowered = ["C"] * bool(np.isfinite(params.get("C", np.inf)))
    lowered += ["gamma"] * (kernel in ("poly", "sigmoid")) + ["degree"] * (kernel == "poly")
    cures = ["raise max_iter"] * (at_step_limit and max_iter != -1)
    if finds_margin:
        cures.append("raise nu, which may be too small to leave classes that overlap a margin")
    if isinstance(kernel, str) and kernel != "precomputed":
        cures.append("scale the data, for example with StandardScaler or MinMaxScaler")
    if params.get("C") == np.inf:
        cures.append("use a finite C")
    if lowered:
        cures.append("lower " + " or ".join(lowered))
    if not at_step_limit:
        cause = "The solver could get no further"
    elif max_iter == -1:
        cause = "The solver reached its default step limit, which max_iter replaces"
    else:
        cause = f"Solver terminated early (max_iter={max_iter})"
    advice = ", or ".join([*cures, "raise tol"])
    return f"{cause}: the gap is {gap:.3g}, above tol={params['tol']:g}. {advice[0].upper()}{advice[1:]}."
