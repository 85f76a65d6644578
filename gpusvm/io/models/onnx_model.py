"""Models in ONNX's format, which runs without Python. It needs the extra `onnx`."""

import os
from typing import Any

import numpy as np
from sklearn.preprocessing import MinMaxScaler, Normalizer

from gpusvm.backends.kernel import Kind
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.threshold import Threshold, split_threshold, steps_of
from gpusvm.fitting.model import fitted_of
from gpusvm.io.preparation import Preparation
from gpusvm.storage.atomic import atomic_write

ROUNDING_SHARE = 1e-3  # of a column's spread, that float32 may lose


def register_onnx_converters() -> None:
    """Let `skl2onnx.to_onnx` convert gpusvm's estimators and `Preparation`, alone or in a Pipeline."""
    try:
        from gpusvm.io.onnx import converters
    except ImportError as error:
        advice = 'In a clone of gpusvm, run `pip install ".[onnx]"`.'
        raise ImportError(f"ONNX needs skl2onnx, which can't be imported ({error}). {advice}") from error
    converters.register()


def write_onnx_model(model: Any, path: str | os.PathLike[str], *, double: bool = False) -> None:
    """Write a fitted model in ONNX's format, atomically, with its preparation and its threshold.

    The input is `X`, shaped (rows, columns). After a `Preparation` that was fitted on a table, there is an input for
    each column instead, shaped (rows, 1).

    Parameters
    ----------
    model : estimator or Pipeline
        As for `gpusvm.save`, or a fitted search. A Pipeline may have any step that skl2onnx converts, and the SVM may
        be inside `CalibratedClassifierCV` or `OneVsRestClassifier`.
    path : str or path
    double : bool, default=False
        Whether numbers go in and out as float64, rather than float32. They do so anyway if float32 would lose a
        thousandth of a column's spread, as with dates. The SVM itself computes in float64 either way.

    Raises
    ------
    ValueError
        For what ONNX can't hold: a callable kernel, or over 2 GB of dense support vectors.
    """
    register_onnx_converters()
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType

    from gpusvm.io.onnx.wrappers import predictor_of

    model, threshold = split_threshold(model)
    model = predictor_of(model)
    steps = [step for _, step in steps_of(model)]
    real = DoubleTensorType if double or _needs_float64(steps) else FloatTensorType
    if isinstance(steps[0], Preparation) and (state := steps[0]._get_state())["numeric_columns"] is not None:
        inputs = [(name, real([None, 1])) for name in state["numeric_columns"]]
        inputs += [(name, StringTensorType([None, 1])) for name, _ in state["levels"]]
    else:
        inputs = [("X", real([None, getattr(steps[0], "n_features_in_", None)]))]
    converted = convert_sklearn(model, "gpusvm", inputs, **_settings(steps[-1], threshold))
    _name_inputs(converted.graph, [name for name, _ in inputs])
    with atomic_write(path) as file:
        file.write(converted.SerializeToString())


def _settings(final: Any, threshold: Threshold | None) -> dict[str, Any]:
    """For skl2onnx, by the last step. They change no converter for anyone else."""
    from gpusvm.io.onnx import converters, wrappers

    settings: dict[str, Any] = {"custom_conversion_functions": {Normalizer: converters.convert_normalizer}}
    if isinstance(final, BaseSVM):
        return settings | {"options": {id(final): {"zipmap": False, "threshold": threshold}}}
    if threshold or not (svms := wrappers.svms_in(final)):
        raise ValueError(
            f"The model must end in one of gpusvm's estimators, not in {type(final).__name__}. Without a threshold, "
            "that may be inside CalibratedClassifierCV or OneVsRestClassifier."
        )
    settings["custom_conversion_functions"][type(final)] = wrappers.convert
    return settings | {
        "options": {id(svm): {"zipmap": False, "raw_scores": True} for svm in svms},
        "custom_parsers": {type(final): wrappers.parse},
        "custom_shape_calculators": {type(final): wrappers.shape},
    }


def _needs_float64(steps: list[Any]) -> bool:
    """Whether rounding the input to float32 would lose what a step then magnifies, as with dates and timestamps."""
    from gpusvm.io.onnx.wrappers import inner_models

    steps = [*steps, *(step for model in inner_models(steps[-1]) for _, step in steps_of(model))]
    return any(np.max(_offsets(step), initial=0) * 2.0**-24 > ROUNDING_SHARE for step in steps)


def _offsets(step: Any) -> Any:
    """How far from 0 the step takes each column to lie, in its own unit for that column."""
    if isinstance(step, Preparation):
        state = step._get_state()
        return np.abs(state["center"] / state["divisor"]) if state["center"].size else []
    if isinstance(step, BaseSVM):
        model = fitted_of(step)
        power = 0.5 if model.kernel.kind == Kind.RBF else 1
        return [] if model.shift is None else np.abs(model.shift) * model.kernel.gamma**power
    if isinstance(step, MinMaxScaler):
        return np.abs(step.min_)
    centre = getattr(step, "center_", getattr(step, "mean_", None))  # as in RobustScaler and StandardScaler
    scale = getattr(step, "scale_", None)
    return [] if centre is None or scale is None else np.abs(centre / scale)


def _name_inputs(graph: Any, names: list[str]) -> None:
    """skl2onnx has respelled some, but users know their columns by these. Whatever else has such a name gives way."""
    renamed = {given.name: name for given, name in zip(graph.input, names, strict=True)}
    for name in set(names) - renamed.keys():
        renamed[name] = f"predicted {name}"
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([renamed.get(name, name) for name in own] for own in (node.input, node.output))
