"""Cells from a tree that was grown on a sample: their bounds hold for every row."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpusvm.backends import cells
from gpusvm.backends.kernel import Kernel, Kind

ROWS, NARROW = 4000, Kernel(Kind.RBF, 1000.0)


def uniform(rng):
    return rng.uniform(size=(ROWS, 2))


def heavy_tails(rng):
    return rng.standard_t(1, (ROWS, 3)).astype(np.float32)


def rare_categories(rng):
    """The sample misses some of them."""
    return np.column_stack([uniform(rng), np.eye(30)[rng.geometric(0.3, ROWS) % 30]])


def repeated_rows(rng):
    return np.sort(rng.integers(5, size=(ROWS, 1)), axis=0).astype(float)


@pytest.fixture
def sampled(monkeypatch):
    monkeypatch.setattr(cells, "SAMPLED_ROWS", ROWS // 4)


def near_share(found):
    share = np.bincount(found.of_row) / ROWS
    return share @ (found.exponent < cells.NEGLIGIBLE[4]) @ share


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize("kernel", [NARROW, Kernel(Kind.EXPONENTIAL, 100.0)], ids=["rbf", "exponential"])
@pytest.mark.parametrize("data", [uniform, heavy_tails, rare_categories, repeated_rows])
def test_no_kernel_value_exceeds_the_bound_of_its_cells(data, kernel):
    X = data(np.random.default_rng(0))
    order, found = cells.find_cells(X, kernel)
    assert_array_equal(np.sort(order), np.arange(ROWS))
    assert set(np.diff(found.of_row)) == {0, 1} and found.of_row[-1] == len(found.exponent) - 1
    starts = np.flatnonzero(np.diff(found.of_row, prepend=-1))
    for bounds, rows in zip(found.exponent, np.split(order, starts[1:]), strict=True):
        distances = cdist(X[rows], X[order], "sqeuclidean" if kernel.kind == Kind.RBF else "euclidean")
        assert (bounds <= kernel.gamma * np.minimum.reduceat(distances.min(axis=0), starts)).all()


@pytest.mark.parametrize("data", [uniform, heavy_tails])
def test_a_sample_skips_about_as_much_as_all_rows_would(request, data):
    X = data(np.random.default_rng(0))
    X = X[np.argsort(X[:, 0])]  # The first rows alone would be a poor sample.
    whole = near_share(cells.find_cells(X, NARROW)[1])
    request.getfixturevalue("sampled")
    assert near_share(cells.find_cells(X, NARROW)[1]) < 1.15 * whole


def test_the_tree_stops_at_its_greatest_depth():
    X = 3.0 ** np.arange(500)[:, None]  # Each split peels off one row.
    assert len(list(cells._leaves(X))) == cells.MOST_DEPTH + 1


def test_the_tree_stops_at_its_most_cells(monkeypatch):
    monkeypatch.setattr(cells, "MOST_CELLS", 64)
    assert len(list(cells._leaves(3.0 ** np.arange(500)[:, None]))) == 64


@pytest.mark.parametrize("data", [uniform, heavy_tails, rare_categories, repeated_rows])
def test_the_longest_side_is_found_from_the_sides_of_a_larger_box(data):
    rng = np.random.default_rng(0)
    sample = np.ascontiguousarray(data(rng).T, float)
    sample *= np.arange(1, len(sample) + 1)[:, None]  # The rarest categories have the longest sides.
    for size in (2, 20, 200):
        sampled = rng.choice(ROWS, size, replace=False)
        longest = np.ptp(sample[:, sampled], axis=1).argmax()
        assert cells._longest_side(sample, sampled, np.ptp(sample, axis=1)) == longest
