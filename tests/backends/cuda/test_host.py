"""What a GPU's fit spares the host: copies, uploads, imports, pinned memory and compiling."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpusvm import SVC, SVR
from gpusvm.backends.cuda import tuning
from gpusvm.backends.kernel import BY_NAME
from tests.bare import ROOT
from tests.reference import blobs

X, y = blobs(60, 3, columns=40)


@pytest.fixture
def keeping(monkeypatch):
    monkeypatch.setattr(tuning, "KEPT_BYTES", 0)


def test_float32_vectors_are_widened_only_for_whoever_asks(device):
    narrow = X.astype(np.float32)
    model = SVC(device=device).fit(narrow, y)
    assert model._fitted.vectors.dtype == np.float32 and "support_vectors_" not in vars(model)
    assert_array_equal(model.support_vectors_, narrow[model.support_].astype(float), strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), model.decision_function(X))
    assert_array_equal(model.fit(X[::2], y[::2]).support_vectors_, X[::2][model.support_], strict=True)


@pytest.mark.usefixtures("keeping")
@pytest.mark.parametrize("kernel", sorted(set(BY_NAME) - {"precomputed"}))
def test_vectors_that_stayed_on_the_device_predict_the_same_bits(gpu, kernel):
    data = (np.abs(X) + 5).astype(np.float32)  # Their mean exceeds their spread, so distance kernels shift them.
    model = SVR(kernel=kernel, gamma=1e-3, device=gpu).fit(data, y)
    assert_array_equal(model.predict(data), pickle.loads(pickle.dumps(model)).predict(data))


@pytest.mark.usefixtures("keeping")
def test_a_first_prediction_sends_no_vectors(emulated):
    model = SVR(device="cuda").fit(X, y)
    before = emulated.uploaded_bytes
    model.predict(X[:1])
    assert emulated.uploaded_bytes - before < model.support_vectors_.nbytes / 4


@pytest.mark.usefixtures("keeping")
def test_only_the_last_living_model_keeps_vectors_on_the_device(emulated):
    models = [SVR(device="cuda").fit(X, y)]
    held = emulated.live_bytes
    models.append(SVR(device="cuda").fit(X, y))
    assert emulated.live_bytes == held > 0
    models.pop()
    gc.collect()
    assert emulated.live_bytes == 0


def test_a_small_fit_leaves_the_pinned_pool_alone(emulated):
    SVC(device="cuda").fit(X, y).predict(X)
    assert emulated.pinned_pool_flushes == 0


@pytest.mark.usefixtures("emulated")
def test_a_fit_without_cells_imports_no_numba():
    code = """
import sys
import numpy as np
from gpusvm import SVC
from tests.emulator import emulate

X = np.random.default_rng(0).normal(size=(4000, 3))
with emulate():
    SVC(device="cuda", max_iter=1).fit(X, X[:, 0] > 0).predict(X[:5])
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], cwd=ROOT, check=True)
