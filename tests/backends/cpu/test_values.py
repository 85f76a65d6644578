"""Each way in which the CPU gets a kernel value, against NumPy: in tiles, in place, by symmetry and from memory."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR, kernel_matrix
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.algebra import CpuAlgebra
from gpusvm.backends.cpu.rows import CpuRows
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.values import owner, symmetric
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.plan import Plan, Route, Workload, plan_values
from gpusvm.backends.cpu.values.sinks import terms_of
from gpusvm.backends.cpu.values.stored import StoredValues, square_store
from gpusvm.backends.cpu.values.submatrices import share_out, submatrix
from gpusvm.backends.cpu.wave import CpuWave
from gpusvm.backends.kernel import Kind
from tests.allocation import MB, allocating_under
from tests.grams import RBF, exact_gram, no_shift, points
from tests.optimality import assert_optimal
from tests.reference import blobs


def multiplier_of(X, precision):
    rows = CpuRows(X, RBF, no_shift(X))
    return ComputedValues(rows, rows, precision, Pool(3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sources", [1, 3, 7])
@pytest.mark.parametrize("columns", [1, 7, 8, 9, 33, 47, 150])
def test_rows_of_any_width_with_a_shift(columns, sources, dtype):
    X = (np.random.default_rng(0).normal(size=(139, columns)) / columns**0.5 + 50).astype(dtype)
    values = kernel_matrix(X[:sources], X, gamma=RBF.gamma, device="cpu")
    assert_allclose(values, exact_gram(RBF, X[:sources], X), atol=1e-6 if dtype == np.float32 else 1e-13)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("sources", "targets"), [(0, 5), (1, 1), (25, 17), (500, 700)])
def test_sums_for_many_functions(monkeypatch, sources, targets, layout, precision):
    monkeypatch.setattr(tuning, "GATHER_VALUES", 300)  # Ragged rows then fill the room in the middle of a run.
    monkeypatch.setattr(tuning, "THREAD_WORK", 1)
    rng, A, B = np.random.default_rng(0), points(500), points(targets, seed=1)
    coef = rng.normal(size=(sources, 9)) * (rng.random((sources, 9)) < np.linspace(0, 1, 9))
    a, b = (CpuRows(layout(X), RBF, no_shift(X), compress=False) for X in (A, B))
    terms, first_rows = terms_of(sp.csr_array(coef)), np.arange(sources, dtype=np.int32)
    alone, shared = (
        ComputedValues(a, b, precision, Pool(n)).sum_many(first_rows, terms, 9)[:, :targets] for n in (1, 3)
    )
    assert_allclose(alone.T, exact_gram(RBF, B, A[:sources]) @ coef, atol=1e-5 if precision == np.float32 else 1e-12)
    assert_array_equal(shared, alone)


@pytest.mark.parametrize(("panels", "threads"), [(8, 2), (18, 2), (24, 6), (64, 16)])
def test_long_items_are_shared_equally(panels, threads):
    jobs = submatrix(np.zeros(2 * tuning.POSTED_ROWS, np.int32), np.zeros(panels * tuning.PANEL, np.int32))
    share_out(jobs, 100.0, tuning.PANEL, threads)
    assert jobs.first_item[-1] % threads == 0


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_the_whole_matrix_computes_each_pair_once(monkeypatch, precision):
    monkeypatch.setattr(symmetric, "SQUARE_SIDE", 128)
    X, order = points(600), np.random.default_rng(0).permutation(600).astype(np.int32)
    multiplier = multiplier_of(X, precision)
    assert_allclose(symmetric.whole_matrix(multiplier, order)[:, :600], exact_gram(RBF, X[order], X[order]), atol=1e-6)
    assert multiplier.kernel_values < 0.7 * 600**2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 5, 300])
def test_a_given_matrix_is_read_in_place(dtype, count):
    rng, X = np.random.default_rng(0), points(2500, 3)
    K = exact_gram(RBF, X, X).astype(dtype)
    stored = StoredValues(square_store(K, np.arange(2500)), Pool(3))
    rows = np.r_[np.sort(rng.integers(2500, size=count - 1)), 2499].astype(np.int32)
    for targets in (np.arange(2500, dtype=np.int32), rng.permutation(rows)):
        coef, sums = rng.normal(size=count), np.full(targets.size, np.nan)
        stored.sum(submatrix(rows, targets), coef, sums)
        assert_allclose(sums, coef @ K[np.ix_(rows, targets)], atol=1e-12)
    block = np.full((count, count), np.nan)
    stored.store(submatrix(rows, rows), np.arange(count) * count, block.reshape(-1))
    assert_array_equal(block, K[np.ix_(rows, rows)])


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_wide_rows_get_the_same_model_whatever_the_threads(estimator):
    X, y = blobs(2500, 2, columns=130)
    X = X + 3 * np.random.default_rng(1).normal(size=X.shape)
    one, four = (estimator(device="cpu", n_jobs=threads).fit(X, y) for threads in (1, 4))
    assert_array_equal(one.dual_coef_, four.dual_coef_)
    assert_optimal(four, X, y)


@pytest.mark.parametrize("classes", [2, 30])
def test_stored_values_stay_within_cache_size(classes):
    X, y = blobs(3000, classes, columns=130)
    model = SVC(cache_size=20, device="cpu", n_jobs=1).fit(X, y)  # compiles
    limit = 20 * MB + 4 * X.nbytes + 24 * tuning.SQUARE_SIDE**2
    assert limit < 8 * 3000**2
    with allocating_under(limit):
        model.fit(X, y)


NARROW = """
import numpy as np, scipy.sparse as sp
from gpusvm import SVC, SVR
from gpusvm.backends.cpu import tuning
from tests.optimality import assert_optimal
from tests.reference import blobs
X, y = blobs(700, 3, columns=70)
assert_optimal(model := SVC(device="cpu").fit(X, y), X, y)
assert_optimal(SVR(device="cpu").fit(sp.csr_array(X * (X > 1)), y), X * (X > 1), y)
np.testing.assert_allclose(model.decision_function(X[:1]), model.to_sklearn().decision_function(X[:1]), atol=1e-10)
print(tuning.VECTOR_BYTES)
"""


@pytest.mark.parametrize(("name", "features", "width"), [("haswell", "+avx,+avx2,+fma", 32), ("generic", "", 16)])
def test_narrower_vectors(name, features, width):
    """Those of AVX2, and the 16 bytes of an Arm laptop."""
    if width > tuning.VECTOR_BYTES:
        pytest.skip("This processor can't run them.")
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run([sys.executable, "-c", NARROW], env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout == f"{width}\n", done.stderr


def test_sampling_the_violators_saves_rounds_under_a_broad_kernel(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(12_000, 6))
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=len(X)) > 0
    select, rounds, objectives = CpuWave.select, [], []

    for sampling in (True, False):

        def counted(wave, sampling=sampling):
            rounds[-1] += 1
            wave._state.source_count[:] += 0 if sampling else 10**6  # as if the whole set had moved
            select(wave)

        rounds.append(0)
        monkeypatch.setattr(CpuWave, "select", counted)
        objectives.append(SVC(gamma=0.05, device="cpu").fit(X, y).dual_objective_[0])
    assert 2 * rounds[0] < rounds[1] and objectives[0] == pytest.approx(objectives[1], rel=1e-5)


PLANS = {
    "computed": Plan(Route.COMPUTED),
    "shared certificates": Plan(Route.COMPUTED, shares_certificates=True, float64_cost=2.0),
    "matrix": Plan(Route.MATRIX, reads_blocks=True),
    "cache": Plan(Route.CACHE, float64_cost=2.0),
    "cached blocks": Plan(Route.CACHE, reads_blocks=True, float64_cost=9.0),
}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize(("estimator", "classes"), [(SVC, 3), (SVR, 2)])
def test_any_plan_reaches_the_optimum(monkeypatch, plan, estimator, classes):
    monkeypatch.setattr(tuning, "SQUARE_SIDE", 128)
    monkeypatch.setattr(owner, "plan_values", planner := Mock(return_value=PLANS[plan]))
    X, y = blobs(900, classes)
    assert_optimal(estimator(device="cpu").fit(X, y), X, y)
    assert planner.called


@pytest.mark.parametrize(
    ("changes", "route"),
    [
        ({}, Route.CACHE),
        ({"value_cost": 30}, Route.COMPUTED),
        ({"value_cost": 30, "fits": 40}, Route.CACHE),
        ({"has_cells": True}, Route.COMPUTED),
        ({"kind": Kind.LINEAR}, Route.COMPUTED),
        ({"segments": 100}, Route.MATRIX),
        ({"segments": 100, "budget": 10**8}, Route.CACHE),
        ({"budget": 10**7}, Route.CACHE),
        ({"budget": 0}, Route.COMPUTED),
    ],
)
def test_the_route_of_a_workload(changes, route):
    work = Workload(Kind.RBF, rows=5000, value_cost=800, has_cells=False, allows_float32=True, budget=10**9)
    assert plan_values(work._replace(**changes)).route == route


@pytest.mark.parametrize("plan", ["matrix", "cached blocks"])
def test_the_finish_reads_stored_values(monkeypatch, plan):
    monkeypatch.setattr(owner, "plan_values", lambda work: PLANS[plan])
    random, X, every = np.random.default_rng(0), points(600, 150) / 3, np.arange(600, dtype=np.int32)
    values = owner.KernelValues(CpuRows(X, RBF, no_shift(X)), threads=2)
    values.prepare(every % 2, fits=1, budget=10**8)
    CpuAlgebra(values, 10**8).product(every, every, np.ones(600), np.float32)  # as a round would, which fills a cache
    computed, algebra = values.computed_count, CpuAlgebra(values, 10**8)
    down, across = random.integers(600, size=(2, 200), dtype=np.int32)
    exact, coef = exact_gram(RBF, X[down], X[across]), random.normal(size=200)
    assert_allclose(algebra.values(down, across, np.float32), exact, atol=1e-6)
    assert_allclose(algebra.product(down, across, coef, np.float32), exact @ coef, atol=1e-4)
    assert values.computed_count == computed > 0


def test_no_more_threads_take_part_than_the_work_and_the_items_can_keep_busy():
    pool = Pool(4)
    assert [pool.workers_for(share * tuning.THREAD_WORK, 100) for share in (0.5, 3, 100)] == [1, 3, 4]
    assert pool.workers_for(100 * tuning.THREAD_WORK, 2) == 2
