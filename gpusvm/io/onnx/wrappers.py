"""scikit-learn's `CalibratedClassifierCV` and `OneVsRestClassifier` around our classifiers.

skl2onnx's own converters take the nearest isotonic step, and choose among the rest by probability. Both change labels.
"""

from functools import reduce
from typing import Any

import numpy as np
from skl2onnx._parse import _parse_sklearn
from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from gpusvm.estimators.classifiers import BaseSVC
from gpusvm.estimators.threshold import steps_of
from gpusvm.io.onnx import functions
from gpusvm.io.onnx.converters import finish, is_calibrated, real_type
from gpusvm.io.onnx.graph import INT64, Graph


def svms_in(wrapper: Any) -> list[Any]:
    """Empty unless it is one of these wrappers, with our classifiers inside."""
    svms = [steps_of(model)[-1][1] for model in inner_models(wrapper)]
    if not any(isinstance(svm, BaseSVC) for svm in svms):
        return []
    if isinstance(wrapper, OneVsRestClassifier):
        if not all(isinstance(svm, BaseSVC) for svm in svms):
            raise ValueError("A label that is the same in every training row has no model to export.")
    elif wrapper.method not in ("sigmoid", "isotonic"):
        raise ValueError(f"Calibration by {wrapper.method!r} can't be exported. Use 'sigmoid' or 'isotonic'.")
    elif any(svm.classes_.size != wrapper.classes_.size for svm in svms):
        raise ValueError("A fold of the calibration lacks a class, so it can't be exported. Use ensemble=False.")
    return svms


def inner_models(wrapper: Any) -> list[Any]:
    if isinstance(wrapper, CalibratedClassifierCV):
        models = [fold.estimator for fold in wrapper.calibrated_classifiers_]
    else:
        models = wrapper.estimators_ if isinstance(wrapper, OneVsRestClassifier) else []
    thawed = [model.estimator if isinstance(model, FrozenEstimator) else model for model in models]
    return list(map(predictor_of, thawed))


def predictor_of(model: Any) -> Any:
    """A search's best model. A Pipeline comes without its samplers, which act only in `fit`."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return model
    return Pipeline([(name, predictor_of(step)) for name, step in model.steps if not hasattr(step, "fit_resample")])


def parse(scope: Any, wrapper: Any, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    """Its operator takes the inner models' scores."""
    scores = [_parse_sklearn(scope, model, inputs)[1] for model in inner_models(wrapper)]
    operator = scope.declare_local_operator(sklearn_operator_name_map[type(wrapper)], wrapper)
    operator.inputs = scores
    for name in "label", "probabilities" if hasattr(wrapper, "predict_proba") else "scores":
        operator.outputs.append(scope.declare_local_variable(name, FloatTensorType()))
    return list(operator.outputs)


def shape(operator: Any) -> None:
    wrapper = operator.raw_operator
    rows = operator.inputs[0].get_first_dimension()
    label_type = StringTensorType if functions.labels_of(wrapper).dtype == object else Int64TensorType
    several = getattr(wrapper, "multilabel_", False)
    operator.outputs[0].type = label_type([rows, wrapper.classes_.size] if several else [rows])
    operator.outputs[1].type = real_type(operator)([rows, wrapper.classes_.size])


def convert(scope: Any, operator: Any, container: Any) -> None:
    wrapper = operator.raw_operator
    graph = Graph(scope, container)
    scores = [graph.double(x.full_name) for x in operator.inputs]
    if isinstance(wrapper, OneVsRestClassifier):
        merit, result = _against_rest(graph, wrapper, scores)
    else:
        folds = [_calibrated(graph, *pair) for pair in zip(wrapper.calibrated_classifiers_, scores, strict=True)]
        merit = result = graph.Div(reduce(graph.Add, folds), float(len(folds)))
    if getattr(wrapper, "multilabel_", False):
        labels = graph.Cast(graph.Greater(merit, 0.0), to=INT64)
    else:
        labels = graph.Gather(functions.labels_of(wrapper), graph.ArgMax(merit, axis=1, keepdims=0))
    finish(graph, labels, operator.outputs[0])
    finish(graph, result, operator.outputs[1])


def _against_rest(graph: Graph, wrapper: Any, scores: list[str]) -> tuple[str, str]:
    """What decides the label, and the second output. An inner model's columns are the rest's and its class's."""

    def by_class(tables: list[str]) -> str:
        return tables[0] if len(tables) == 1 else graph.Concat(*(graph.take(table, [1]) for table in tables), axis=1)

    svms = svms_in(wrapper)
    merit = by_class(scores)
    if not is_calibrated(svms[0]):
        return merit, merit
    p = by_class(
        [functions.probabilities(graph, svm, graph.take(own, [0])) for svm, own in zip(svms, scores, strict=True)]
    )
    return merit, p if wrapper.multilabel_ else graph.Div(p, graph.total(p))


def _calibrated(graph: Graph, fold: Any, scores: str) -> str:
    if len(fold.calibrators) == 1:
        p = _probability(graph, fold.calibrators[0], graph.take(scores, [1]))
        return graph.Concat(graph.Sub(1.0, p), p, axis=1)
    columns = [_probability(graph, own, graph.take(scores, [k])) for k, own in enumerate(fold.calibrators)]
    total = graph.total(p := graph.Concat(*columns, axis=1))
    return graph.Where(graph.Greater(total, 0.0), graph.Div(p, total), 1 / len(columns))


def _probability(graph: Graph, calibrator: Any, score: str) -> str:
    if hasattr(calibrator, "a_"):
        exponent = graph.Add(graph.Mul(score, float(calibrator.a_)), float(calibrator.b_))
        return graph.Div(1.0, graph.Add(graph.Exp(exponent), 1.0))
    # An isotonic curve is a sum of ramps. One more, of no height, serves a curve of one point.
    x, y = (np.asarray(points, float) for points in (calibrator.X_thresholds_, calibrator.y_thresholds_))
    climbed = graph.Min(graph.Max(graph.Div(graph.Sub(score, x), np.r_[np.diff(x), 1]), 0.0), 1.0)
    return graph.Add(graph.MatMul(climbed, np.r_[np.diff(y), 0][:, None]), y[0])
