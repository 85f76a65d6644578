"""Certificates that compute each float64 value once, for all the problems and for both of its rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVR
from gpusvm.backends import sharing
from gpusvm.backends.cpu import tuning as cpu_tuning
from gpusvm.backends.cpu.values import symmetric
from gpusvm.backends.cpu.values.owner import KernelValues
from gpusvm.backends.cuda import tuning as cuda_tuning
from gpusvm.backends.sharing import Prices, SumLists, Union, unions_of
from tests.grams import points
from tests.optimality import assert_optimal
from tests.waves import Fit, formulations

PRICES = Prices(fused=1000, stored=1100, applied=3, square=1e4, side=16, most_coefficients=10**6)


def random_lists(random, problems, rows, sizes):
    """Rows may repeat within a list."""
    source_count, target_count = random.integers(*sizes, size=(2, problems))
    source_rows, target_rows = random.integers(rows, size=(2, problems * sizes[1]), dtype=np.int32)
    coef = random.normal(size=source_rows.size)
    return SumLists(np.arange(problems) * sizes[1], source_rows, coef, source_count, target_rows, target_count)


@pytest.mark.parametrize("seed", range(20))
def test_the_squares_cover_each_pair_once(seed):
    random = np.random.default_rng(seed)
    problems, side = random.integers(1, 5), int(random.integers(1, 30))
    lists, K = random_lists(random, problems, 60, (1, 50)), np.cov(random.normal(size=(60, 9)))
    union = Union(lists, np.arange(problems), 60)
    coef, sums, values = union.coefficients(), np.zeros((union.rows.size, problems)), 0
    for sources, targets, mirrored in union.squares(side):
        block = K[np.ix_(union.rows[sources], union.rows[targets])]
        sums[targets] += block.T @ coef[sources]
        sums[sources] += mirrored * block @ coef[targets]
        values += block.size
    union.deliver(sums, out := np.empty(lists.coef.size))
    assert values == union.value_count(side)
    for k in range(problems):
        sources, targets = lists.sources(k), lists.targets(k)
        expected = K[np.ix_(lists.target_rows[targets], lists.source_rows[sources])] @ lists.coef[sources]
        assert_allclose(out[targets], expected, atol=1e-12)


def test_problems_share_only_where_it_pays():
    lists = random_lists(np.random.default_rng(0), 6, 200, (150, 200))
    assert [union.problems.size for union in unions_of(lists, 200, PRICES)] == [6]
    assert not unions_of(lists, 200, PRICES._replace(stored=1e5))
    assert not unions_of(lists, 200, PRICES._replace(most_coefficients=10))
    own = np.arange(1200, dtype=np.int32)
    apart = lists._replace(source_rows=own, target_rows=own)
    assert [union.problems.size for union in unions_of(apart, 1200, PRICES)] == [1] * 6


@pytest.fixture
def small_squares(monkeypatch):
    """Returns the unions that are summed."""
    monkeypatch.setattr(symmetric, "SQUARE_SIDE", 64)
    monkeypatch.setattr(cpu_tuning, "THREAD_WORK", 1)
    monkeypatch.setattr(cpu_tuning, "SQUARE_VALUE_COST", 0)
    monkeypatch.setattr(cuda_tuning, "LARGEST_SQUARE", 64)
    monkeypatch.setattr(cuda_tuning, "SQUARE_SECONDS", 0)
    monkeypatch.setattr(cuda_tuning, "BYTE_COST", 0)
    summed, deliver = [], Union.deliver
    monkeypatch.setattr(sharing.Union, "deliver", lambda *args: summed.append(args[0]) or deliver(*args))
    return summed


@pytest.mark.usefixtures("small_sets")
@pytest.mark.parametrize("form", ["dense", "wide"])
def test_a_shared_certificate_is_exact(device, small_squares, form):
    X = points(150, 60) / 2
    Fit(device, X, list(formulations(X).values()), form=form, room=1 << 24).solve()
    assert max(union.problems.size for union in small_squares) > 2


def test_twenty_targets_take_few_more_float64_values_than_one(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(2500, 200))
    Y = np.tanh(X @ random.normal(size=(200, 20)) / 14) + 0.2 * random.normal(size=(2500, 20))
    counts, close = [], KernelValues.close
    monkeypatch.setattr(
        KernelValues, "close", lambda values: counts.append(values.computed(np.float64).kernel_values) or close(values)
    )
    for y in Y[:, 0], Y:
        assert SVR(C=10, device="cpu").fit(X, y).fit_status_ == 0
    assert counts[1] <= 1.5 * counts[0]


def test_shared_sums_dont_depend_on_the_threads(small_squares):
    X = sp.csr_array(points(700, 200))
    Y = np.tanh(X[:, :4].toarray())
    one, four = (SVR(device="cpu", n_jobs=threads).fit(X, Y) for threads in (1, 4))
    assert small_squares
    assert_array_equal(one.predict(X), four.predict(X))
    assert_optimal(SVR(device="cpu").fit(X, Y[:, 0]), X.toarray(), Y[:, 0])


@pytest.mark.usefixtures("small_sets")
def test_a_certificate_that_only_undoes_shrinking_takes_float32(gpu):
    X = points(150, 60) / 2
    fit = Fit(gpu, X, [formulations(X)["twins"]])
    fit.run()
    fit.wave.certify(fit.everyone, far=0.0)
    assert (fit.wave.solution()[2] > 1e-7).all()


def test_a_precomputed_kernel_is_not_taken_to_be_symmetric(device, small_squares):
    X = points(150)
    Fit(device, X, list(formulations(X).values()), form="precomputed", room=1 << 24).solve()
    assert not small_squares
