"""`python -m bench sweep`, at a size that the emulator can run. Its timings mean nothing there."""

from argparse import ArgumentParser

import numpy as np
import pytest

from bench.commands import sweep
from gpusvm import SVC
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import kernels
from tests.grams import points


def output(capsys, *arguments):
    parser = ArgumentParser()
    sweep.add_arguments(parser)
    assert sweep.run(parser.parse_args(["--rows=20", "--repeats=1", *arguments])) == 0
    return capsys.readouterr().out


def test_a_sweep_times_every_value_and_leaves_the_settings_alone(emulated, capsys):
    before = dict(kernels.catalogue()), tuning.PLACES_PER_THREAD
    text = output(capsys, "--only", "PLACES_PER_THREAD", "SHRINK_STRETCH", "GPU_WORK")
    assert (text.count(" s |"), text.count("(now)"), text.count("the CPU's")) == (6, 2, 1)
    assert (kernels.catalogue(), tuning.PLACES_PER_THREAD) == before


@pytest.mark.parametrize(("gain", "advice"), [(0.01, "Nothing to change."), (0.2, "tuning.py: ROUNDS_PER_POLL = 32")])
def test_only_a_clear_gain_is_advised(emulated, capsys, monkeypatch, gain, advice):
    monkeypatch.setattr(sweep, "seconds", lambda job, repeats: 1 - gain * (tuning.ROUNDS_PER_POLL == 32))
    assert output(capsys, "--only", "ROUNDS_PER_POLL").strip().endswith(advice)


@pytest.mark.parametrize(("ratios", "work"), [([2, 0.9, 1.1, 0.5], 32), ([0.5] * 4, 0.5), ([2] * 4, 128)])
def test_the_break_even_follows_the_last_loss(ratios, work):
    assert sweep.break_even(dict(zip([1, 4, 16, 64], ratios, strict=True))) == work


@pytest.mark.parametrize("job", sorted({knob.job for knob in sweep.KNOBS.values()}))
def test_a_job_runs_on_the_gpu(emulated, job):
    ready = sweep.make_job(job, 20)
    emulated.launches.clear()
    ready()
    assert emulated.launches["combine" if job == "values" else "subsolve"]


@pytest.mark.parametrize("name", ["TILES[Dense,4]", "TILES[Dense,8]", "PLACES_PER_THREAD", "LARGEST_SET"])
def test_every_shape_on_offer_gives_the_same_fit(gpu, name):
    X = points(150, 20)
    y = X[:, 0] > 0
    expected = SVC(device="cpu").fit(X, y).decision_function(X)
    for value in sweep.KNOBS[name].values:
        with sweep.setting(name, value):
            np.testing.assert_allclose(SVC(device="cuda").fit(X, y).decision_function(X), expected, atol=5e-3)
