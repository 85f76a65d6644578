"""What a GPU's fit spares the host: copies and imports."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpusvm import SVC
from tests.bare import ROOT
from tests.reference import blobs

X, y = blobs(60, 3, columns=40)


def test_float32_vectors_are_widened_only_for_whoever_asks(device):
    narrow = X.astype(np.float32)
    model = SVC(device=device).fit(narrow, y)
    assert model._fitted.vectors.dtype == np.float32 and "support_vectors_" not in vars(model)
    assert_array_equal(model.support_vectors_, narrow[model.support_].astype(float), strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), model.decision_function(X))
    assert_array_equal(model.fit(X[::2], y[::2]).support_vectors_, X[::2][model.support_], strict=True)


@pytest.mark.usefixtures("emulated")
def test_a_fit_on_a_gpu_imports_no_numba():
    code = """
import sys
import numpy as np
from gpusvm import SVC
from tests.emulator import emulate

X = np.random.default_rng(0).normal(size=(4000, 3))
with emulate():
    SVC(device="cuda", gamma=100, max_iter=1).fit(X, X[:, 0] > 0).predict(X[:5])
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], cwd=ROOT, check=True)
