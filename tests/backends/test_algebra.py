"""The linear algebra beneath the second-order finish, against NumPy's, on every back end."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from gpusvm.backends.cpu import algebra as cpu_algebra
from gpusvm.backends.devices import choose_backend
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.threads import one_blas_thread
from gpusvm.solver.finish.active_set import Face
from gpusvm.solver.finish.interior import low_rank_factor
from gpusvm.solver.finish.single_problem import SingleProblem
from tests.reference import gram
from tests.threads import blas_thread_counts

X = np.random.default_rng(0).normal(size=(90, 5))
ROWS = np.random.default_rng(1).permutation(90).astype(np.int32)
RBF = Kernel(Kind.RBF, 0.3)


@pytest.fixture(autouse=True)
def narrow_strips(monkeypatch):
    monkeypatch.setattr(cpu_algebra, "STRIP", 16)
    monkeypatch.setattr(cpu_algebra, "SOLVED_TOGETHER", 3)


@contextmanager
def algebra_of(device, data, kernel, deadline=np.inf):
    backend = choose_backend(device, 2, None, work=0)
    shift = None if sp.issparse(data) or kernel.kind == Kind.PRECOMPUTED else np.zeros(data.shape[1])
    with closing(backend.algebra(backend.rows(data, kernel, shift), 1 << 30, deadline)) as algebra, one_blas_thread():
        yield algebra


@pytest.mark.parametrize(("precision", "error"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_blocks_products_and_factors(device, form, precision, error):
    K, rng = gram(X, X, gamma=0.3), np.random.default_rng(2)
    given = {"dense": (X, RBF), "sparse": (sp.csr_array(X), RBF), "precomputed": (K, Kernel(Kind.PRECOMPUTED))}[form]
    down, across = np.r_[ROWS[:45], ROWS[:4]], ROWS[30:]
    coef, diagonal, right = rng.normal(size=60), rng.uniform(0.1, 1, 49), rng.normal(size=(7, 49))
    lower = np.linalg.cholesky(K[np.ix_(down, down)] + np.diag(diagonal))
    with algebra_of(device, *given) as algebra:
        assert_allclose(algebra.values(down, across, precision), K[np.ix_(down, across)], atol=error)
        assert_allclose(algebra.product(down, across, coef, precision), K[np.ix_(down, across)] @ coef, atol=error)
        factor = algebra.factor(down, diagonal, precision)
        assert_allclose(factor.forward(right), np.linalg.solve(lower, right.T).T, atol=error)
        assert_allclose(factor.backward(right[0]), np.linalg.solve(lower.T, right[0]), atol=error)


def test_an_indefinite_kernel_has_no_factor(device):
    with algebra_of(device, X, Kernel(Kind.SIGMOID, 1.0, 1.0)) as algebra:
        with pytest.raises(np.linalg.LinAlgError):
            algebra.factor(ROWS, np.full(90, 1e-3), np.float64)
        with pytest.raises(np.linalg.LinAlgError):
            low_rank_factor(algebra, ROWS, 90, lambda: None)


def test_a_factorisation_stops_between_strips_at_the_deadline():
    with algebra_of("cpu", X, RBF, deadline=0) as algebra, pytest.raises(TimeoutError):
        algebra.factor(ROWS, np.ones(90), np.float64)


def test_a_bordered_factor_solves_each_face_as_a_new_one_would(device):
    rng = np.random.default_rng(3)
    group, diagonal, slope = (np.arange(90) % 2).astype(np.int8), rng.uniform(0, 0.1, 90), rng.normal(size=90)
    problem, missing = SingleProblem(ROWS, group, slope, diagonal, np.zeros(90), np.ones(90)), np.array([0.5, -2])
    H = gram(X[ROWS], X[ROWS], gamma=0.3) + np.diag(diagonal + 0.01)
    with algebra_of(device, X, RBF) as algebra:
        face = Face(algebra, problem, np.arange(10, 70), 0.01, np.float64)
        for free in (np.r_[10:70], np.r_[13:70, 80:83], np.r_[5:7, 11:68, 81:85], np.r_[10:70]):
            assert face.reaches(free)
            A = np.eye(2)[group[free]]
            system = np.block([[H[np.ix_(free, free)], A], [A.T, np.zeros((2, 2))]])
            expected = np.linalg.solve(system, np.r_[slope[free], missing])
            assert_allclose(np.concatenate(face.step(free, slope, missing)), expected, atol=1e-9)
        assert not face.reaches(np.r_[20:70])


def test_low_rank_is_found_among_columns_of_any_scale(device):
    data = X * [1e3, 1, 1e-2, 1, 0]
    data[17, 4] = 0.5  # a direction that a sample would miss
    with algebra_of(device, data, Kernel(Kind.LINEAR)) as algebra:
        Z = low_rank_factor(algebra, ROWS, 12, lambda: None)
        assert 5 <= Z.shape[1] <= 8
        assert_allclose(Z @ Z.T, gram(data[ROWS], data[ROWS], "linear"), rtol=0, atol=1e-7)
        assert low_rank_factor(algebra, ROWS, 4, lambda: None) is None


def test_blas_gets_its_threads_back_whichever_fit_ends_first():
    entered, may_leave = Event(), Event()

    def first():
        with one_blas_thread():
            entered.set()
            may_leave.wait(60)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = blas_thread_counts()
        other = pool.submit(first)
        entered.wait(60)
        with one_blas_thread():
            may_leave.set()
            other.result()
            assert blas_thread_counts() <= {1}
        assert blas_thread_counts() == before


@pytest.mark.parametrize("place", [0, 40, 89])
def test_nan_has_no_factor(device, place):
    diagonal = np.where(np.arange(90) == place, np.nan, 1.0)
    with algebra_of(device, X, RBF) as algebra, pytest.raises(np.linalg.LinAlgError):
        algebra.factor(ROWS, diagonal, np.float64)
