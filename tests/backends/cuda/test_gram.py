"""Column moments, row preparation and Gram blocks on a GPU, against NumPy."""

import numpy as np
import pytest

from gpusvm.backends import moments
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.kernel import Kernel, Kind
from tests.grams import PRECOMPUTED, RBF, check_gram, each_kernel, each_precision, exact_gram, points, prepared


@each_kernel
@each_precision
@pytest.mark.parametrize(("form", "layout"), [("dense", "Dense"), ("narrow", "Dense"), ("wide", "Sparse")])
def test_gram(gpu, kernel, precision, form, layout):
    X = points(135).astype(precision)
    assert check_gram(kernel, X, X[:70], precision, form) == (layout, layout)


@each_precision
@pytest.mark.parametrize(("a", "b", "columns"), [(1, 1, 1), (3, 129, 8), (128, 128, 9), (65, 132, 70)])
def test_gram_of_ragged_shapes(gpu, precision, a, b, columns):
    check_gram(RBF, points(a, columns) + 0.1, points(b, columns, seed=1), precision)


@pytest.mark.parametrize("degree", [0, 1, 2, 6])
def test_polynomial_degrees(gpu, degree):
    check_gram(Kernel(Kind.POLY, 0.1, -1.0, degree), points(9), points(7), np.float64)


def test_gram_in_several_launches(gpu, monkeypatch):
    monkeypatch.setattr(tuning, "LAUNCH_WORK", 1)
    check_gram(RBF, points(70), points(35, seed=1), np.float32)


def test_gram_where_only_one_side_is_worth_expanding(gpu):
    full, thin = points(20, 300) / 5, np.eye(9, 300)
    assert check_gram(RBF, full, thin, np.float64, "narrow") == ("Dense", "Sparse")


@pytest.mark.parametrize("form", ["dense", "wide"])
def test_near_pairs_far_from_the_origin_keep_their_digits(gpu, form):
    X = points(40) + np.where(np.arange(40) % 2, 1e7, -1e7)[:, None]
    check_gram(RBF, X, X, np.float64, form)


def test_the_shift_comes_before_the_cast(gpu):
    X, backend = points(40) + 1e9, CudaBackend(0)
    rows = backend.rows(X, RBF, np.full(X.shape[1], 1e9))
    np.testing.assert_allclose(backend.gram(rows, rows, np.float32), exact_gram(RBF, X, X), atol=1e-6)


def test_a_strided_device_array_gives_a_device_array(gpu):
    import cupy

    X = points(40)
    rows = prepared(cupy.asarray(X)[::2, 1::3], RBF)
    block = CudaBackend(0).gram(rows, rows, np.float64)
    np.testing.assert_allclose(block.get(), exact_gram(RBF, X[::2, 1::3], X[::2, 1::3]), atol=1e-14)


@each_precision
def test_the_largest_precomputed_value(gpu, precision):
    K = points(45, 45).astype(precision)
    K[44, 37] = -99
    assert prepared(K, PRECOMPUTED).largest_norm == 99


@each_precision
@pytest.mark.parametrize("piece_bytes", [1, tuning.PIECE_BYTES])
@pytest.mark.parametrize("weighted", [False, True])
def test_column_moments(gpu, monkeypatch, precision, piece_bytes, weighted):
    monkeypatch.setattr(tuning, "PIECE_BYTES", piece_bytes)
    X = (points(2 * tuning.MOMENT_ROWS + 5, 35) + 1e4).astype(precision)
    X[:, 3], X[7, 4], X[-2, 34] = 0.1, np.nan, np.inf
    finite = np.isfinite(X).all(axis=0)
    weight = np.arange(len(X)) % 4 / 3 if weighted else None
    expected = np.average(X[:, finite].astype(float), axis=0, weights=weight)
    spread = np.average((X[:, finite] - expected) ** 2, axis=0, weights=weight)
    if weighted:
        X[::4] = 1e30
    for placed in X, CudaBackend(0).device.upload(X):
        mean, variance = moments.of_columns(placed, weight)
        np.testing.assert_array_equal(np.isfinite(mean), finite)
        assert (mean[3], variance[3]) == (X[1, 3], 0)
        np.testing.assert_allclose(mean[finite], expected, rtol=1e-12)
        np.testing.assert_allclose(variance[finite], spread, rtol=1e-10, atol=1e-20)
