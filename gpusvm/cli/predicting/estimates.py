"""LIBSVM's `-b 1` for regression and one-class models. They are kept as the lines of its model file."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpusvm.cli import console
from gpusvm.fitting.model import fitted_of, install

SCALE = "probA"
MARKS = "prob_density_marks"
HALF = 5  # marks on each side of the boundary


def add_error_scale(svm: Any, errors: Any) -> None:
    """σ of a Laplace distribution of held-out errors, without those beyond five deviations."""
    sizes = np.abs(errors).reshape(len(errors), -1).T
    _keep(svm, SCALE, [own[own <= 5 * np.sqrt(2) * own.mean()].mean() for own in sizes])


def add_density_marks(svm: Any, values: Any) -> None:
    """Midpoints between the quintiles of the training rows' decision values, on each side."""
    outside, inside = np.sort(values[values < 0]), np.sort(values[values >= 0])
    if min(outside.size, inside.size) < HALF:
        console.tell("warning", f"The model has no probabilities: they need {HALF} rows on each side of the boundary.")
        return
    steps = np.arange(HALF)
    edges = np.r_[outside[steps * outside.size // HALF], 0, inside[(steps + 1) * inside.size // HALF - 1]]
    _keep(svm, MARKS, (edges[:-1] + edges[1:]) / 2)


def _keep(svm: Any, key: str, numbers: Any) -> None:
    install(svm, replace(fitted_of(svm), libsvm_header={key: [repr(float(number)) for number in numbers]}))


def stored(svm: Any, key: str) -> Any:
    """None if the model has no such line."""
    words = (fitted_of(svm).libsvm_header or {}).get(key)
    return None if words is None else np.array(words, float)


def inlier_probability(marks: Any, values: Any) -> Any:
    return np.clip(np.searchsorted(marks, values, side="right") / marks.size, 0.001, 0.999)


def error_model(scale: Any) -> str:
    """In svm-predict's words."""
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={','.join(f'{sigma:g}' for sigma in scale)}\n"
    )
