"""A model's kernel values and functions as ONNX nodes, in float64, and a classifier's scores, probabilities and labels.

ONNX's own SVM operators are float32 and have four kernels, so only its general operators are used.
"""

from functools import partial
from typing import Any

import numpy as np

from gpusvm.backends.kernel import Form, Kernel, Kind, Term
from gpusvm.backends.numpy_values import norms
from gpusvm.fitting import inputs
from gpusvm.fitting.model import KernelModel, fitted_of
from gpusvm.fitting.probability import LEAST_PROBABILITY
from gpusvm.fitting.schemes import present_classes
from gpusvm.io.onnx.graph import INT64, MOST_BYTES, Body, Graph

BLOCK_VALUES = 1 << 22  # of the kernel, at a time. Each takes about 25 bytes while the graph runs.


def check_convertible(svm: Any) -> None:
    model = fitted_of(svm)
    if model.training_data is not None:
        raise ValueError("A callable kernel is Python code, which ONNX can't hold. Use kernel='precomputed'.")
    width = {Kind.PRECOMPUTED: 0}.get(model.kernel.kind, svm.n_features_in_)
    rows = model.intercept.size if _has_weights(model) else model.support.size
    if (size := 8 * (rows * width + int(np.prod(svm.dual_coef_.shape)))) > MOST_BYTES:
        raise ValueError(
            f"ONNX holds the model as dense arrays of at most 2 GB, but {rows:,} vectors of {width:,} columns and "
            f"their coefficients take {size / 2**30:,.1f} GB."
        )


def values(graph: Graph, svm: Any, X: str) -> str:
    """Shaped (rows, functions). A pair of classes is positive for its first."""
    model = fitted_of(svm)
    if not model.support.size:
        sums = graph.MatMul(X, np.zeros((svm.n_features_in_, model.intercept.size)))
    elif _has_weights(model):
        sums = graph.MatMul(X, inputs.dense(model.scheme.sign * svm.coef_).T)
    else:
        rows = max(BLOCK_VALUES // model.support.size, 1)
        sums = graph.in_blocks(X, rows, (svm.n_features_in_, model.intercept.size), partial(_kernel_sums, svm))
    return graph.Add(sums, model.intercept)


def _kernel_sums(svm: Any, graph: Graph, X: str) -> str:
    model = fitted_of(svm)
    K = _kernel_values(graph, model, X)
    if model.intercept.size > svm.dual_coef_.shape[0]:
        return _by_pair(graph, K, model, inputs.dense(svm.dual_coef_))
    return graph.MatMul(K, model.coef.toarray())


def _has_weights(model: KernelModel) -> bool:
    return model.kernel.kind == Kind.LINEAR and model.coef.shape[1] <= model.coef.shape[0]


def _by_pair(graph: Graph, K: str, model: KernelModel, table: Any) -> str:
    """A vector is in the pairs of its own class only, so each class meets its part of LIBSVM's table."""
    classes = len(table) + 1
    members = [np.flatnonzero(model.segment == own) for own in range(classes)]
    parts = [
        graph.MatMul(graph.take(K, own), table[:, own].T)
        if own.size
        else graph.Mul(graph.take(K, [0]), np.zeros(classes - 1))
        for own in members
    ]
    sums = graph.Concat(*parts, axis=1)
    (first, second) = np.triu_indices(classes, 1)
    return graph.Add(graph.take(sums, first * len(table) + second - 1), graph.take(sums, second * len(table) + first))


def _kernel_values(graph: Graph, model: KernelModel, X: str) -> str:
    kernel = model.kernel
    term = model.kernel.description.term
    if kernel.kind == Kind.PRECOMPUTED:
        return graph.take(X, model.vectors)
    vectors = inputs.dense(model.float64_vectors())
    if model.shift is not None and model.shift.any():
        X = graph.Sub(X, model.shift)
        vectors = vectors - model.shift
    own = graph.total(graph.Mul(X, X) if term == Term.PRODUCT else graph.Abs(X))
    sums = graph.MatMul(X, vectors.T) if term == Term.PRODUCT else _column_by_column(graph, term, X, own, vectors)
    return _form(graph, kernel, sums, own, norms(vectors, term))


def _column_by_column(graph: Graph, term: Term, X: str, own: str, vectors: Any) -> str:
    """A loop, since all the terms at once would take rows × vectors × columns of memory."""
    body = Body(graph, [2, 1, 1])
    total = body.inputs[0]
    a = body.column(body.inputs[1])
    b = body.inputs[2]
    if term == Term.OVERLAP:
        added = body.Abs(body.Min(body.Max(a, body.Min(b, 0.0)), body.Max(b, 0.0)))
    else:
        added = body.Mul(b, _ratio(body, body.Add(a, a), body.Add(a, b), 0.0))
    zeros = graph.Mul(own, np.zeros(len(vectors)))
    loop = body.finished(body.Add(total, added))
    return graph.Scan(zeros, graph.Transpose(X), vectors.T, body=loop, num_scan_inputs=2)


def _ratio(graph: Graph, a: str, b: str, otherwise: float) -> str:
    return graph.Where(graph.Greater(b, 0.0), graph.Div(a, b), otherwise)


def _form(graph: Graph, kernel: Kernel, sums: str, a: str, b: Any) -> str:
    """As `Kernel.values`. No constant directly scales a product, which onnxruntime would fold into it in float32."""
    match form := kernel.description.form:
        case Form.SUM | Form.GIVEN:
            return sums
        case Form.POWER | Form.TANH:
            argument = graph.Add(graph.Mul(sums, np.full(b.size, kernel.gamma)), kernel.coef0)
            return graph.Tanh(argument) if form == Form.TANH else graph.Pow(argument, float(kernel.degree))
        case Form.DECAY | Form.ROOT_DECAY:
            distance = graph.Max(graph.Sub(graph.Add(a, b), graph.Add(sums, sums)), 0.0)
            return graph.Exp(graph.Mul(graph.Sqrt(distance) if form == Form.ROOT_DECAY else distance, -kernel.gamma))
        case Form.SHARE:
            return _ratio(graph, sums, graph.Sub(graph.Add(a, b), sums), 1.0)
        case Form.ANGLE:
            return _ratio(graph, sums, graph.Mul(graph.Sqrt(a), np.sqrt(b)), 0.0)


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
