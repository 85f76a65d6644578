"""What skl2onnx asks of a model: its outputs' names and types, and its nodes."""

from typing import Any

import numpy as np
from onnx import TensorProto
from skl2onnx import update_registered_converter
from skl2onnx._parse import _parse_sklearn_classifier
from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, Int64TensorType, StringTensorType
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from gpusvm.compression.compress import compressed_class
from gpusvm.estimators.threshold import Threshold
from gpusvm.fitting.model import fitted_of
from gpusvm.io.models.model_file import SVMS
from gpusvm.io.onnx import functions
from gpusvm.io.onnx.graph import INT64, Graph
from gpusvm.io.preparation import Preparation

SVM = "GpusvmEstimator"
PREPARATION = "GpusvmPreparation"
# Only `write_onnx_model` gives a threshold.
OPTIONS = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [True, False],
    "nocl": [False],
    "output_class_labels": [True, False],
    "threshold": None,
}


def register() -> None:
    for svm in SVMS.values():
        update_registered_converter(svm, SVM, _shape_svm, _convert_svm, parser=_parse_svm, options=OPTIONS)
    update_registered_converter(Preparation, PREPARATION, _shape_preparation, _convert_preparation)
    sklearn_operator_name_map[compressed_class(Pipeline)] = sklearn_operator_name_map[Pipeline]


def real_type(operator: Any) -> Any:
    """Results are float32 unless an input is float64."""
    return DoubleTensorType if any(isinstance(x.type, DoubleTensorType) for x in operator.inputs) else FloatTensorType


def finish(graph: Graph, x: str, output: Any) -> None:
    kinds = {FloatTensorType: TensorProto.FLOAT, DoubleTensorType: TensorProto.DOUBLE, Int64TensorType: INT64}
    if kind := kinds.get(type(output.type)):
        graph.Cast(x, to=kind, to_name=output.full_name)
    else:
        graph.Identity(x, to_name=output.full_name)


def is_calibrated(svm: Any) -> bool:
    return bool(np.size(getattr(svm, "probA_", [])))


def _parse_svm(scope: Any, svm: Any, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    """The outputs are those of scikit-learn's class of the same name."""
    functions.check_convertible(svm)
    if is_calibrated(svm) and fitted_of(svm).scheme.targets == 1:
        functions.labels_of(svm)
        return list(_parse_sklearn_classifier(scope, svm, inputs, custom_parsers))
    operator = scope.declare_local_operator(SVM, svm)
    operator.inputs = inputs
    second = "probabilities" if is_calibrated(svm) else "scores"
    for name in ["variable"] if is_regressor(svm) else ["label", second]:
        operator.outputs.append(scope.declare_local_variable(name, FloatTensorType()))
    return list(operator.outputs)


def _shape_svm(operator: Any) -> None:
    svm = operator.raw_operator
    rows = operator.inputs[0].get_first_dimension()
    targets = fitted_of(svm).scheme.targets
    columns = svm.classes_.size if is_classifier(svm) and targets == 1 else targets
    operator.outputs[-1].type = real_type(operator)([rows, columns])
    if not is_regressor(svm):
        label_type = StringTensorType if functions.labels_of(svm).dtype == object else Int64TensorType
        operator.outputs[0].type = label_type([rows] if is_classifier(svm) and targets == 1 else [rows, targets])


def _convert_svm(scope: Any, operator: Any, container: Any) -> None:
    svm = operator.raw_operator
    graph = Graph(scope, container)
    options = container.get_options(svm, {"raw_scores": False, "threshold": None})
    X = graph.finite(graph.Concat(*(graph.double(x.full_name) for x in operator.inputs), axis=1))
    result = values = functions.values(graph, svm, X)
    if is_classifier(svm):
        calibrated = is_calibrated(svm) and not options["raw_scores"]
        result = (functions.probabilities if calibrated else functions.scores)(graph, svm, values)
    finish(graph, result, operator.outputs[-1])
    if not is_regressor(svm):
        finish(graph, _labels(graph, svm, values, options["threshold"]), operator.outputs[0])


def _labels(graph: Graph, svm: Any, values: str, threshold: Threshold | None) -> str:
    if threshold is None:
        inside = None if is_classifier(svm) else graph.Cast(graph.Greater(values, 0.0), to=INT64)
        return graph.Gather(functions.labels_of(svm), inside) if inside else functions.predictions(graph, svm, values)
    labels = functions.labels_of(svm)
    place = getattr(svm, "classes_", labels).tolist().index(threshold.pos_label)
    if is_classifier(svm):
        method = functions.probabilities if threshold.response_method == "predict_proba" else functions.scores
        score = graph.take(method(graph, svm, values), place)
    else:
        score = values if place else graph.Neg(values)
    return graph.Gather(labels[[place, 1 - place]], graph.Cast(graph.Less(score, threshold.threshold), to=INT64))


def convert_normalizer(scope: Any, operator: Any, container: Any) -> None:
    """A zero row stays zero, as in scikit-learn. skl2onnx's own converter makes it NaN."""
    graph = Graph(scope, container)
    norm = operator.raw_operator.norm
    X = graph.Concat(*(graph.double(x.full_name) for x in operator.inputs), axis=1)
    if norm == "max":
        size = graph.Reshape(graph.GatherElements(graph.Abs(X), graph.ArgMax(graph.Abs(X), axis=1), axis=1), [-1, 1])
    else:
        size = graph.total(graph.Abs(X)) if norm == "l1" else graph.Sqrt(graph.total(graph.Mul(X, X)))
    least = 10 * np.finfo(float).eps
    finish(graph, graph.Div(X, graph.Where(graph.Less(size, least), 1.0, size)), operator.outputs[0])


def _shape_preparation(operator: Any) -> None:
    width = operator.raw_operator.get_feature_names_out().size
    operator.outputs[0].type = real_type(operator)([operator.inputs[0].get_first_dimension(), width])


def _convert_preparation(scope: Any, operator: Any, container: Any) -> None:
    """A table has an input for each column. A missing number is NaN, and missing text is empty."""
    state = operator.raw_operator._get_state()
    graph = Graph(scope, container)
    given = {x.raw_name: x.full_name for x in operator.inputs}
    names = state["numeric_columns"]
    names = list(given) if names is None else names
    if absent := [name for name in (*names, *dict(state["levels"])) if name not in given]:
        raise ValueError(f"This Preparation needs an input for each column of its table, such as {absent[0]!r}.")
    parts = []
    if names:
        numbers = graph.Concat(*(graph.double(given[name]) for name in names), axis=1)
        if state["fill"].size:
            numbers = graph.Where(graph.IsNaN(numbers), state["fill"].astype(float), numbers)
        for operation, operand in (graph.Sub, state["center"]), (graph.Div, state["divisor"]):
            numbers = operation(numbers, operand.astype(float)) if operand.size else numbers
        parts.append(numbers)
    types = {x.raw_name: x.type for x in operator.inputs}
    for name, levels in state["levels"]:
        if not isinstance(types[name], StringTensorType):
            raise ValueError(f"The Preparation takes the column {name!r} as text, so its input must be too.")
        codes = {"" if level is None else level: code for code, level in enumerate(levels)}
        codes |= {
            case(word): codes[word] for word in codes.keys() & {"true", "false"} for case in (str.title, str.upper)
        }
        table = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": -1}
        code = graph.LabelEncoder(given[name], domain="ai.onnx.ml", op_version=2, **table)
        parts.append(graph.double(graph.Equal(code, np.arange(len(levels)))))
    finish(graph, graph.Concat(*parts, axis=1), operator.outputs[0])
