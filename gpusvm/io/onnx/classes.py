"""From a classifier's functions to its scores, probabilities and labels, as ONNX nodes. They follow `BaseSVC`."""

from typing import Any

import numpy as np

from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.probability import LEAST_PROBABILITY
from gpusvm.fitting.schemes import present_classes
from gpusvm.io.onnx.graph import INT64, Graph


def labels_of(svm: Any) -> Any:
    """ONNX's are integers or text."""
    classes = svm.classes_ if hasattr(svm, "classes_") else np.array([-1, 1])
    if all(isinstance(label, str) for label in classes.ravel().tolist()):
        return classes.astype(object)
    if classes.dtype.kind not in "biuf" or not all(abs(label) < 2**63 for label in classes.ravel().tolist()):
        raise ValueError(f"ONNX's labels are 64-bit integers or text, unlike {classes.tolist()[-1]!r}.")
    return classes.astype(np.int64)


def scores(graph: Graph, svm: Any, values: str) -> str:
    """A column for each class or label. Of two classes, the second's is `decision_function`."""
    fitted = fitted_of(svm)
    if fitted.scheme.targets > 1 or fitted.scheme.against_rest:
        return values
    if svm.classes_.size == 2:
        return graph.Concat(values, graph.Neg(values), axis=1)
    sums = _by_class(graph, svm, values, graph.Neg(values))
    lost = graph.double(graph.Less(values, 0.0))
    votes = _by_class(graph, svm, graph.Sub(1.0, lost), lost)
    return graph.Add(votes, graph.Div(sums, graph.Mul(graph.Add(graph.Abs(sums), 1.0), 3.0)))


def predictions(graph: Graph, svm: Any, values: str) -> str:
    fitted = fitted_of(svm)
    order = np.arange(svm.classes_.size)
    if fitted.scheme.targets > 1:
        return graph.Cast(graph.Greater(values, 0.0), to=INT64)
    if fitted.scheme.against_rest or (svm.break_ties and order.size > 2):
        merit = scores(graph, svm, values)
    else:
        won = graph.double(graph.Greater(values, 0.0))
        order = fitted.tie_order if fitted.tie_order is not None and order.size > 2 else order
        merit = graph.take(_by_class(graph, svm, won, graph.Sub(1.0, won)), order)
    return graph.Gather(labels_of(svm)[order], graph.ArgMax(merit, axis=1, keepdims=0))


def probabilities(graph: Graph, svm: Any, values: str) -> str:
    fitted = fitted_of(svm)
    p = graph.Div(1.0, graph.Add(graph.Exp(graph.Add(graph.Mul(values, svm.probA_), svm.probB_)), 1.0))
    p = graph.Max(p, LEAST_PROBABILITY)
    if not fitted.scheme.against_rest:
        p = graph.Min(p, 1 - LEAST_PROBABILITY)
    if fitted.scheme.targets > 1:
        return p
    present = present_classes(svm.n_support_)
    p = graph.take(p, np.flatnonzero(present)) if fitted.scheme.against_rest else _coupled(graph, p, present)
    return graph.MatMul(graph.Div(p, graph.total(p)), np.eye(present.size)[present])


def _pair_table(classes: int) -> Any:
    """Where [for the first, for the second] has what the pair (i, j) gives to i."""
    first, second = np.triu_indices(classes, 1)
    table = np.zeros((classes, classes), np.int64)
    table[first, second], table[second, first] = np.arange(2 * first.size).reshape(2, -1)
    return table


def _by_class(graph: Graph, svm: Any, for_first: str, for_second: str) -> str:
    count = svm.classes_.size
    places = _pair_table(count)[~np.eye(count, dtype=bool)].reshape(count, -1)
    return graph.total(graph.take(graph.Concat(for_first, for_second, axis=1), places), 2, keep=False)


def _coupled(graph: Graph, pairwise: str, present: Any) -> str:
    """As `probability.couple`, but not yet summing to 1. The matrix is definite, so elimination needs no pivoting."""
    count = int(present.sum())
    places = _pair_table(present.size)[np.ix_(present, present)]
    identity = np.eye(count)
    r = graph.Mul(graph.take(graph.Concat(pairwise, graph.Sub(1.0, pairwise), axis=1), places), 1 - identity)
    diagonal = graph.Mul(graph.total(graph.Mul(r, r), 1), identity)
    system = graph.Add(graph.Sub(diagonal, graph.Mul(r, graph.Transpose(r, perm=[0, 2, 1]))), 1.0)
    system = graph.Pad(system, [0, 0, 0, 0, 0, 1], 1.0)  # the right-hand side
    for k in range(count):
        row, column = graph.take(system, [k], 1), graph.take(system, [k], 2)
        row = graph.Div(row, graph.take(row, [k], 2))
        system = graph.Sub(system, graph.Mul(graph.Sub(column, identity[:, [k]]), row))
    return graph.Max(graph.take(system, count, 2), 0.0)
