"""`python -m bench estimate`: its counts are those of the fit that the emulator would run."""

from unittest.mock import patch

import numpy as np
import pytest

from bench.__main__ import main
from bench.commands.estimate import CARDS
from bench.counting import counted
from gpusvm import SVC, SVR
from gpusvm.backends import devices
from gpusvm.backends.cuda.values.cache import KernelCache
from tests.emulator import emulate
from tests.grams import stored
from tests.reference import blobs
from tests.tampering import METHODS, force_method

pytestmark = pytest.mark.usefixtures("fresh_devices")


@pytest.mark.parametrize("form", ["dense", "wide"])
def test_a_counted_fit_is_the_emulated_one(form, monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cpu.tuning.THREAD_WORK", 1)  # Its idle workers must not be waited for.
    X, y = blobs(120, 3)
    X = stored(X, form)
    with emulate() as gpu:
        devices.choose_backend("cuda")
        gpu.launches.clear()
        emulated = SVC(device="cuda").fit(X, y)
    with counted(gpu.multiprocessors, 1 << 30, gpu.slowdown) as counts:
        model = SVC(device="cuda").fit(X, y)
    np.testing.assert_allclose(model.dual_objective_, emulated.dual_objective_, rtol=1e-9)
    assert counts.launches == gpu.launches.total()
    assert model.n_iter_.max() <= counts.serial_steps <= model.n_iter_.sum()
    assert counts.multiply_adds[8] > 0 and counts.host_seconds > 0


def test_a_counted_fit_on_stored_values_is_the_emulated_one(float32_on_few_rows):
    X, y = blobs(150, 2, columns=300)
    with emulate() as gpu:
        emulated = SVC(device="cuda", tol=1e-5).fit(X, y)
    filling = patch.object(KernelCache, "fill_whole", autospec=True, side_effect=KernelCache.fill_whole)
    with counted(gpu.multiprocessors, 1 << 30, gpu.slowdown), filling as fill_whole:
        model = SVC(device="cuda", tol=1e-5).fit(X, y)
    assert fill_whole.called
    np.testing.assert_allclose(model.dual_objective_, emulated.dual_objective_, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_counted_fit_with_a_screen_or_cublas_is_the_emulated_one(method, monkeypatch, float32_on_few_rows):
    force_method(monkeypatch, method)
    X, y = blobs(150, 2)
    Y = np.column_stack([y, X[:, 0]])
    with emulate():
        emulated = SVR(device="cuda", tol=1e-5).fit(X, Y)
    with counted(2, 1 << 30, 64) as counts:
        model = SVR(device="cuda", tol=1e-5).fit(X, Y)
    np.testing.assert_allclose(model.dual_objective_, emulated.dual_objective_, rtol=1e-6)
    assert (counts.int8_products > 0, counts.float64_products > 0) == (method == "digits", method == "dgemm")


def test_the_command_prints_a_sum_of_parts_for_each_card(capsys):
    assert main(["estimate", "--cases", "synthetic-tiny"]) == 0
    out = capsys.readouterr().out
    rows = [line.strip("| ").split(" | ") for line in out.splitlines() if "synthetic-tiny" in line]
    assert out.startswith("ESTIMATES") and [row[1] for row in rows] == list(CARDS)
    for row in rows:
        assert float(row[-1]) == pytest.approx(sum(map(float, row[4:-1])), abs=0.004) and float(row[-1]) > 0
