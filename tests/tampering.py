"""Ways to take the CUDA back end off its usual path."""

from collections import Counter

import numpy as np

from gpusvm.backends import devices, sharing
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver, loader
from gpusvm.fitting import planning


def plant(folder, file, sound, faulty):
    code = loader._read_file(file)
    assert code.count(sound) == 1
    (folder / file).write_text(code.replace(sound, faulty), encoding="utf-8")
    return folder


def in_blocks(monkeypatch, capacity=16):
    """No device holds more rows than these."""
    divide = planning._divide_memory

    def limited(settings, X, backend, variables):
        if X.shape[0] > capacity:
            raise MemoryError
        return divide(settings, X, backend, variables)

    monkeypatch.setattr(planning, "_divide_memory", limited)
    monkeypatch.setattr(planning, "_block_capacity", lambda kind, X, backend: capacity)


METHODS = "pairs", "digits", "dgemm"


def force_method(monkeypatch, method):
    """Have a GPU's precise passes use this, in small squares. Returns a call that says whether they have."""
    monkeypatch.setattr(devices, "self_check", lambda backend: None)  # It must not count as a use.
    settings = {"LARGEST_SQUARE": 128, "BYTE_COST": 0, "CUT_COST": 0}
    settings |= {"LEAST_PASS_SECONDS": 0, "LEAST_LIBRARY_SECONDS": 0, "SQUARE_SECONDS": 0}
    settings |= {"SLOW_FLOAT64": np.inf if method == "dgemm" else 0, "FLOAT64_OVERHEAD": 100}
    settings |= {"INT8_COST": 1e6} if method == "pairs" else {"PAIRED_COLUMN_COST": 1e6}
    for name, value in settings.items():
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(sharing, "LEAST_SAVING", 100)
    launched, launch = Counter(), driver.Device.launch
    monkeypatch.setattr(driver.Device, "launch", lambda *args: launched.update([args[2]]) or launch(*args))
    if method == "pairs":
        return lambda: any("Paired" in name for name in launched)
    return lambda: launched["forms<int>" if method == "digits" else "forms<double>"] > 0
