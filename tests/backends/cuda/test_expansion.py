"""Prediction on a GPU, against NumPy."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils.multiclass import _ovr_decision_function

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from tests.grams import PRECOMPUTED, RBF, each_kernel, exact_gram, no_shift, points, stored

each_class_count = pytest.mark.parametrize("classes", [2, 4])


def random_functions(vectors, classes):
    rng, shape = np.random.default_rng(classes), (vectors, classes * (classes - 1) // 2)
    return rng.normal(size=shape) * (rng.random(shape) < 0.6), rng.normal(size=shape[1])


def expansion_of(vectors, kernel, coef, intercept):
    shift = None if kernel == PRECOMPUTED else no_shift(vectors)
    return CudaBackend(0).expansion(vectors, kernel, shift, sp.csr_array(coef), intercept)


def winners(values, classes):
    first, second = np.array(list(combinations(range(classes), 2))).T
    return [np.bincount(row, minlength=classes).argmax() for row in np.where(values > 0, first, second)]


def check_predictions(expansion, X, exact, classes):
    np.testing.assert_allclose(expansion.evaluate(X), exact, rtol=0, atol=1e-11)
    np.testing.assert_array_equal(expansion.vote(X, classes), winners(exact, classes))
    scores = _ovr_decision_function(exact < 0, -exact, classes)
    np.testing.assert_allclose(expansion.class_scores(X, classes), scores, rtol=0, atol=1e-11)


def check_model(kernel, classes, form="dense", vectors=140, rows=70):
    V, X = points(140)[:vectors], points(rows, seed=1)
    coef, intercept = random_functions(vectors, classes)
    expansion = expansion_of(stored(V, form), kernel, coef, intercept)
    check_predictions(expansion, stored(X, form), exact_gram(kernel, X, V) @ coef + intercept, classes)


@each_kernel
@each_class_count
@pytest.mark.parametrize("form", ["dense", "narrow", "wide"])
def test_predictions(gpu, kernel, classes, form):
    check_model(kernel, classes, form)


@each_class_count
@pytest.mark.parametrize("form", ["dense", "wide"])
@pytest.mark.parametrize(("vectors", "rows"), [(0, 5), (1, 1), (129, 257)])
def test_predictions_of_ragged_shapes(gpu, classes, form, vectors, rows):
    check_model(RBF, classes, form, vectors, rows)


@each_class_count
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predictions_from_a_precomputed_kernel(gpu, classes, dtype):
    K, support = points(37, 150).astype(dtype), np.arange(149, 0, -2)
    coef, intercept = random_functions(support.size, classes)
    check_predictions(expansion_of(support, PRECOMPUTED, coef, intercept), K, K[:, support] @ coef + intercept, classes)


@each_class_count
def test_chunks_of_host_and_device_rows(gpu, monkeypatch, classes):
    import cupy

    monkeypatch.setattr(tuning, "CHUNK_BYTES", 8000)
    V, X = points(20), points(45, seed=1)
    coef, intercept = random_functions(len(V), classes)
    expansion, exact = expansion_of(V, RBF, coef, intercept), exact_gram(RBF, X, V) @ coef + intercept
    assert expansion._chunk_rows(X, np.float64) < len(X) / 2
    check_predictions(expansion, X, exact, classes)
    on_device = cupy.asfortranarray(cupy.asarray(X))
    np.testing.assert_allclose(expansion.evaluate(on_device).get(), exact, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(expansion.vote(on_device, classes).get(), winners(exact, classes))


@each_class_count
def test_votes_too_close_for_float32_get_the_result_of_float64(gpu, classes):
    V, X = points(140), points(60, seed=1)
    X[::2] = X[0] + 1e-9 * points(30, seed=2) + 1e-10
    coef, _ = random_functions(len(V), classes)
    intercept = -(exact_gram(RBF, X[:1] - 1e-10, V) @ coef)[0]
    expected = winners(exact_gram(RBF, X, V) @ coef + intercept, classes)
    assert len(set(expected[::2])) > 1
    np.testing.assert_array_equal(expansion_of(V, RBF, coef, intercept).vote(X, classes), expected)


def test_clear_votes_need_no_float64(emulated):
    V = points(30)
    expansion_of(V, RBF, np.ones((30, 1)), np.ones(1)).vote(V, 2)
    assert [name.partition(",")[0] for name in emulated.instantiations if name.startswith("sums")] == ["sums<float"]
