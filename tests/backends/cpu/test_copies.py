"""Repeated rows share their kernel values on the CPU, and the model is that of the rows as they were given."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

from bench.phases import profiled
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows
from gpusvm.backends.kernel import Kernel, Kind
from tests.optimality import assert_optimal


def repeating(rows=2400, columns=6, classes=2):
    """Each row comes about three times, and not always with the same target."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows // 3, columns))[random.integers(rows // 3, size=rows)]
    level = X[:, 0] + X[:, 1] ** 2 + 0.3 * random.normal(size=rows)
    return X, np.digitize(level, np.quantile(level, np.arange(1, classes) / classes)) if classes else level


def copies_of(X, segment):
    return CpuRows(X, Kernel(Kind.RBF), None if sp.issparse(X) else np.zeros(X.shape[1])).first_copies(segment)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array])
def test_a_row_points_at_the_first_equal_one_in_its_segment(form):
    random = np.random.default_rng(0)  # These rows have few different norms and values, and one is empty.
    X, segment = (random.random((3000, 9)) < 0.3).astype(float), random.integers(2, size=3000)
    _, first, inverse = np.unique(np.c_[X, segment], axis=0, return_index=True, return_inverse=True)
    assert np.array_equal(copies_of(form(X), segment), first[inverse])


def test_rows_that_differ_in_their_last_bit_are_not_copies():
    X = np.repeat(np.random.default_rng(0).normal(size=(1500, 4)), 2, axis=0)
    assert copies_of(X, np.zeros(3000, int)) is not None
    X[::2, 3] = np.nextafter(X[::2, 3], np.inf)
    assert copies_of(X, np.zeros(3000, int)) is None


@pytest.mark.parametrize(
    ("model", "columns", "classes"),
    [
        (SVC(C=10), 6, 2),
        (SVC(C=10), 150, 3),  # through the cache
        (SVC(C=10, gamma=30), 3, 2),
        (SVC(loss="squared_hinge"), 6, 2),
        (SVC(C=10), 6, 12),
        (NuSVC(nu=0.4), 6, 2),
        (SVR(C=10), 6, 0),
        (SVR(C=10), 150, 0),
        (NuSVR(), 6, 0),
        (OneClassSVM(nu=0.2), 6, 2),
    ],
    ids=str,
)
def test_a_fit_on_repeated_rows_is_optimal(model, columns, classes):
    X, y = repeating(columns=columns, classes=classes)
    assert_optimal(clone(model).set_params(device="cpu").fit(X, y), X, y)


@pytest.mark.parametrize(
    ("rows", "columns", "gamma", "share"),
    [(6000, 6, 0.2, 0.7), (24_000, 2, 300, 0.7 if tuning.VECTOR_BYTES == 32 else 0.9)],
    ids=["broad", "cells"],
)
def test_repeated_rows_save_kernel_values_and_leave_the_predictions(rows, columns, gamma, share, monkeypatch):
    """Cells save less: a panel of distinct rows spans more of them, most of all with wide vectors."""
    (X, y), fits = repeating(rows, columns), []
    weight = np.random.default_rng(1).uniform(0.5, 2, rows)
    for least in tuning.COPIES_ROWS, rows + 1:
        monkeypatch.setattr(tuning, "COPIES_ROWS", least)
        with profiled("cpu") as profile:
            model = SVC(gamma=gamma, tol=1e-5, device="cpu").fit(X, y, weight)
        fits.append((profile.kernel_values, model.decision_function(X[:500])))
    (shared, values), (separate, expected) = fits
    assert shared < share * separate
    np.testing.assert_allclose(values, expected, atol=1e-3)
