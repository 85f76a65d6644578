"""Models in ONNX's format, which runs without Python. It needs the extra `onnx`."""

import os
from typing import Any

from gpusvm.estimators.threshold import split_threshold
from gpusvm.io.preparation import Preparation
from gpusvm.storage.atomic import atomic_write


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
        As for `gpusvm.save`. A Pipeline may have any step that skl2onnx converts.
    path : str or path
    double : bool, default=False
        Whether numbers go in and out as float64, rather than float32. The SVM itself computes in float64 either way.

    Raises
    ------
    ValueError
        For what ONNX can't hold: a callable kernel, or over 2 GB of dense support vectors.
    """
    register_onnx_converters()
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType

    model, threshold = split_threshold(model)
    steps = [step for _, step in getattr(model, "steps", [("", model)]) if step not in (None, "passthrough")]
    real = DoubleTensorType if double else FloatTensorType
    if isinstance(steps[0], Preparation) and (state := steps[0]._get_state())["numeric_columns"] is not None:
        inputs = [(name, real([None, 1])) for name in state["numeric_columns"]]
        inputs += [(name, StringTensorType([None, 1])) for name, _ in state["levels"]]
    else:
        inputs = [("X", real([None, getattr(steps[0], "n_features_in_", None)]))]
    options = {id(steps[-1]): {"zipmap": False, "threshold": threshold}}
    converted = convert_sklearn(model, "gpusvm", inputs, options=options)
    # skl2onnx has respelled the names that aren't identifiers, but users know their columns by those.
    names = {given.name: name for given, (name, _) in zip(converted.graph.input, inputs, strict=True)}
    for given in converted.graph.input:
        given.name = names[given.name]
    for node in converted.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    with atomic_write(path) as file:
        file.write(converted.SerializeToString())
