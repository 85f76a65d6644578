"""A model's kernel values and functions as ONNX nodes, in float64.

ONNX's own SVM operators are float32 and have four kernels, so only its general operators are used.
"""

from functools import partial
from typing import Any

import numpy as np

from gpusvm.backends.kernel import Form, Kernel, Kind, Term
from gpusvm.backends.numpy_values import norms
from gpusvm.fitting import inputs
from gpusvm.fitting.model import KernelModel, fitted_of
from gpusvm.io.onnx.graph import MOST_BYTES, Body, Graph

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
