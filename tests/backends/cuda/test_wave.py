"""What only a GPU's wave has: buckets, launches, and threads that may run in any order."""

from contextlib import closing

import numpy as np
import pytest

from gpusvm.backends import rules
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.solver.problem import Problem, pack
from tests.emulator import ORDERS, emulate
from tests.grams import RBF, points, prepared
from tests.waves import TARGET, hinge_fit, mixed_fit


def test_a_problem_larger_than_the_real_working_set(gpu):
    fit = hinge_fit("cuda", tuning.LARGEST_SET + 277)
    fit.solve()
    assert fit.read("chosen").shape == (1, tuning.LARGEST_SET)


@pytest.mark.parametrize("count", [tuning.LARGEST_SET + 1, 5 * tuning.MOST_BUCKETS + 3])
def test_selection_takes_the_worst_violators_of_each_end(gpu, count):
    rng, row = np.random.default_rng(0), np.arange(count, dtype=np.int32)
    gradient, end = rng.normal(size=count).round(3), rng.integers(4, size=count)  # Rounding makes ties.
    batch = pack([Problem(row, gradient, -1.0 * (end % 2), 1.0 - end % 2, group=end > 1)])
    with closing(CudaBackend(0).wave(prepared(points(count, 1), RBF), batch, 0 * row, 0)) as wave:
        wave.resume(np.array([True]), np.array([TARGET]), np.array([1]), np.float32)
        wave.select()
        gap, chosen = wave.poll().gap[0], wave._state.chosen.get()[0, : wave._state.chosen_count.get()[0]]
    value = np.where(end % 2, -gradient, gradient)
    ranked = [np.sort(value[end == k])[::-1] for k in range(4)]
    assert gap == max(ranked[0][0] + ranked[1][0], ranked[2][0] + ranked[3][0])
    assert np.unique(chosen).size == chosen.size > 0.95 * tuning.LARGEST_SET
    for k in range(4):
        taken = value[chosen[end[chosen] == k]]
        assert taken.max() == ranked[k][0]
        assert taken.min() >= ranked[k][: int(1.1 * taken.size)].min()  # A few share a bucket with a better one.


def test_long_lists_of_sources_take_several_launches(gpu, small_sets, monkeypatch):
    monkeypatch.setattr(tuning, "LAUNCH_WORK", 1)
    mixed_fit("cuda").checked_certificate()


def test_the_order_of_threads_changes_no_bit(small_sets):
    results = []
    for order in ORDERS:
        with emulate(order):
            results.append(mixed_fit("cuda").solve())
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


def test_the_sub_solver_without_the_warp_reduction_of_sm_80():
    results = []
    for arch in (750, 900):
        with emulate("reverse", arch=arch):
            results.append(hinge_fit("cuda", 300).solve())
    np.testing.assert_array_equal(*results)


def test_a_round_neither_waits_for_the_device_nor_uploads(emulated, small_sets):
    fit = mixed_fit("cuda")
    fit.resume()
    emulated.launches.clear()
    waits, uploaded = emulated.synchronisations, emulated.uploaded_bytes
    fit.round()
    fit.wave.shrink()
    assert emulated.launches
    assert (emulated.synchronisations, emulated.uploaded_bytes) == (waits, uploaded)
    fit.wave.poll()
    assert emulated.synchronisations == waits + 1


def test_a_wave_stays_within_its_stated_memory_and_gives_it_back(emulated):
    count, backend = 20_000, CudaBackend(0)
    rows, row = prepared(points(count, 1), RBF), np.arange(count, dtype=np.int32)
    before = emulated.live_bytes
    with closing(backend.wave(rows, pack(2 * [Problem(row, 1.0, 0.0, 1.0)]), 0 * row, 0)) as wave:
        wave.resume(np.ones(2, bool), np.full(2, TARGET), np.full(2, 1), np.float64)
        assert 0.9 < (emulated.live_bytes - before) / (2 * backend.problem_bytes(count)) <= 1
    assert emulated.live_bytes == before


def test_sampled_selection_moves_more_variables_under_a_broad_kernel(gpu, monkeypatch):
    monkeypatch.setattr(tuning, "set_size", lambda variables: 64)

    def support_after_some_rounds():
        fit = hinge_fit("cuda", 2000, kernel=Kernel(Kind.RBF, 0.1))
        for _ in range(12):
            fit.round()
            assert fit.wave.poll().gap[0] > 0
        fit.wave.select()
        assert fit.wave.poll().gap[0] == pytest.approx(fit.gaps(fit.point()[0])[0], abs=1e-3)  # The worst are found.
        return np.count_nonzero(fit.point()[0])

    monkeypatch.setattr(rules, "FEW_MOVED", 1.0)
    monkeypatch.setattr(rules, "MANY_MOVED", 1.0)
    sampled = support_after_some_rounds()
    monkeypatch.setattr(rules, "FEW_MOVED", 0.0)
    assert sampled > 1.1 * support_after_some_rounds()
