"""The fused pass skips the sources whose cells are far from a tile of targets."""

import numpy as np
import pytest

from gpusvm import SVC
from gpusvm.backends import cells as finding
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.wave import CudaWave
from gpusvm.backends.protocol import Cells
from gpusvm.solver.problem import Problem
from tests.emulator import ORDERS, emulate
from tests.grams import each_precision, points
from tests.waves import Fit


def check_one_pass(precision):
    """The cells make false claims, so each value that is skipped shows in the sums."""
    rng, count = np.random.default_rng(0), 900
    exponent = rng.choice(np.array([16, 17, 37, 38], np.uint8), (12, 12), p=[0.3, 0.1, 0.1, 0.5])
    exponent[:3] = 255  # The first tile has no sources at all.
    cells = Cells(np.sort(rng.integers(12, size=count)).astype(np.int32), exponent, np.zeros(12, np.uint8))
    lists = np.arange(count, dtype=np.int32), np.arange(5, count, 3, dtype=np.int32)
    problems = [Problem(row, 0.0, -9.0, 9.0) for row in lists]
    fit = Fit("cuda", points(count, 4), problems, precision=precision, cells=cells)
    wave, beta = fit.wave, rng.normal(size=fit.batch.row.size)
    wave._state.beta.set(beta)
    subwave = wave._subwave(fit.everyone)
    wave._certifier._plan_move(subwave, None, exact=True)
    wave._certifier._subtract(subwave, wave._status()["sources"], precision, None)
    gradient, size = wave.solution()[1], np.dtype(precision).itemsize

    side, computed = tuning.TILES["Dense", size].side, 0
    for row, own in zip(lists, fit.spans, strict=True):
        for first in range(0, row.size, side):
            tile = row[first : first + side]
            near = (exponent[np.ix_(cells.of_row[tile], cells.of_row[row])] < finding.NEGLIGIBLE[size]).any(axis=0)
            expected = -fit.K[np.ix_(tile, row)] @ (near * beta[own])
            np.testing.assert_allclose(gradient[own][first : first + side], expected, atol=1e-4 if size == 4 else 1e-11)
            computed += tile.size * near.sum()
    assert 0 < wave.kernel_values == computed < 0.8 * count**2
    return gradient


@each_precision
@pytest.mark.parametrize("blocks", [0, 24], ids=["whole", "split"])
def test_a_tile_takes_exactly_its_near_sources(gpu, monkeypatch, precision, blocks):
    monkeypatch.setattr(tuning, "CELL_BLOCKS_PER_MULTIPROCESSOR", blocks)
    check_one_pass(precision)


def test_the_order_of_threads_changes_no_bit_of_the_queue(monkeypatch):
    monkeypatch.setattr(tuning, "CELL_BLOCKS_PER_MULTIPROCESSOR", 0)
    results = set()
    for order in ORDERS:
        with emulate(order):
            results.add(check_one_pass(np.float32).tobytes())
    assert len(results) == 1


def test_cells_change_the_cost_of_a_fit_and_not_its_answer(gpu, fresh_devices, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(0, [200, 1], (700, 2)), rng.integers(2, size=700)
    monkeypatch.setattr(tuning, "set_size", lambda variables: 128)
    waves = []
    monkeypatch.setattr(CudaWave, "close", lambda wave: waves.append(wave))
    plain = SVC(gamma=1.0, device="cuda").fit(X, y)
    monkeypatch.setattr(finding, "FEWEST_ROWS", 0)
    skipping = SVC(gamma=1.0, device="cuda").fit(X, y)
    np.testing.assert_allclose(skipping.decision_function(X), plain.decision_function(X), atol=1e-2)
    assert waves[-1].kernel_values < 0.7 * waves[-2].kernel_values
