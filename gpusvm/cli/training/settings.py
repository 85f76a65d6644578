"""From flags to an estimator."""

from typing import Any

import numpy as np
import pandas as pd
from typer import BadParameter

import gpusvm
from gpusvm.cli import console
from gpusvm.cli.console import flag_of
from gpusvm.cli.labels import label_named
from gpusvm.cli.options import ESTIMATORS, Fitting, Running
from gpusvm.sklearn_private import Interval


def estimator_of(penalties: dict[str, Any], kernel: str, fitting: Fitting, running: Running) -> Any:
    """As in LIBSVM, a flag that the type has no use for is ignored."""
    svm = getattr(gpusvm, ESTIMATORS[fitting.svm_type])()
    given = {name: getattr(fitting, name) for name in ("degree", "coef0", "cache_size", "tol", "max_time")}
    given |= {"kernel": kernel, "shrinking": bool(fitting.shrinking), "probability": bool(fitting.probability)}
    given |= penalties
    given |= {"random_state": fitting.seed, "device": running.device, "n_jobs": running.threads}
    svm.set_params(**{name: given[name] for name in svm.get_params() if given.get(name) is not None})
    check_parameters(svm)
    return svm


def check_parameters(svm: Any) -> None:
    """Of the numbers. Typer has checked the choices."""
    for name, value in svm.get_params().items():
        ranges = [rule for rule in svm._parameter_constraints[name] if isinstance(rule, Interval)]
        if ranges and isinstance(value, int | float) and not ranges[0].is_satisfied_by(value):
            raise BadParameter(f"{flag_of(name)} must be {ranges[0]}. Got {value!r} instead.")


def class_weight_of(words: list[str], classes: list[Any]) -> Any:
    if words == ["balanced"]:
        return "balanced"
    weights = dict.fromkeys(classes, 1.0)
    for word in words:
        name, _, number = word.rpartition("=")
        weight = pd.to_numeric(number, errors="coerce")
        if not (name and 0 <= weight < np.inf):
            raise BadParameter(f"a weight is --weight LABEL=X or -wLABEL X, with X at least 0, unlike {word!r}.")
        if (label := label_named(name, classes)) is not None:
            weights[label] *= float(weight)
        else:
            console.tell("warning", f"No row has the label {name}, so its weight is unused.")
    return weights
