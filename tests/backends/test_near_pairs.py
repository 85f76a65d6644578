"""Distances among duplicates and near duplicates, for which ‖a‖² + ‖b‖² − 2a·b cancels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC
from gpusvm.backends.devices import choose_backend
from gpusvm.backends.kernel import Kernel, Kind
from tests.grams import exact_gram, stored
from tests.optimality import assert_optimal
from tests.reference import dense


def clusters(count, columns):
    """Around four points, one of them 0. A third are exact copies, and a third fill in one of their point's zeros."""
    random = np.random.default_rng(0)
    points = random.normal(size=(4, columns)) * (random.random((4, columns)) < 0.7) * np.arange(4)[:, None]
    X = points[random.integers(4, size=count)]
    X[1::3] *= 1 + 1e-6 * random.normal(size=X[1::3].shape)
    X[np.arange(2, count, 3), random.integers(columns, size=count // 3)] += 1e-6
    return X


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize(("form", "columns"), [("dense", 1), ("dense", 8), ("dense", 37), ("dense", 600), ("wide", 37)])
def test_values_keep_their_digits(device, form, columns, precision):
    A = clusters(131, columns)
    B, kernel = A[:70].astype(np.float32), Kernel(Kind.EXPONENTIAL, columns**-0.5)
    backend = choose_backend(device, 1, A, work=0.0)
    a, b = (backend.rows(stored(X, form), kernel, np.zeros(columns) if form == "dense" else None) for X in (A, B))
    # The root of a cancelled distance would be off by 1e-3 and 1e-8.
    limit = 1e-5 if precision == np.float32 else 1e-13
    assert_allclose(backend.gram(a, b, precision), exact_gram(kernel, A, B), rtol=0, atol=limit)


@pytest.mark.parametrize("form", ["dense", "wide"])
def test_a_fit_is_certified(device, size, form):
    X = clusters(size(1500, 150), 20)
    y = np.random.default_rng(1).integers(2, size=len(X))
    model = SVC(kernel="exponential", gamma=0.3, device=device).fit(stored(X, form), y)
    coef = dense(model.dual_coef_)
    expected = (coef @ exact_gram(Kernel(Kind.EXPONENTIAL, 0.3), X[model.support_], X))[0] + model.intercept_
    assert_allclose(model.decision_function(stored(X, form)), expected, atol=1e-10)
    assert_optimal(model, X, y)
