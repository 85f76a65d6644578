"""NumPy stands in for the compiled code while that isn't worth having, and gives the same models."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine, make_classification
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernel_matrix, save
from gpusvm.backends import code_cache, devices
from gpusvm.backends.kernel import BY_NAME, Kernel, Kind
from gpusvm.backends.plain.values import PlainRows, PlainValues
from gpusvm.backends.plain.wave import PlainWave
from gpusvm.model_selection import GridSearchCV
from tests.bare import ROOT
from tests.optimality import assert_optimal
from tests.reference import blobs
from tests.stored import outputs

X, y = blobs(90, classes=3)
X = np.abs(X)
MODELS = [
    *(SVC(kernel=name) for name in BY_NAME if name != "precomputed"),
    SVC(loss="squared_hinge", multi_class="ovr", probability=True, random_state=0),
    SVC(C=np.inf, gamma=1),
    NuSVC(nu=0.3, decision_function_shape="ovo"),
    SVR(),
    NuSVR(),
    OneClassSVM(nu=0.2),
]


@pytest.fixture
def cold(monkeypatch):
    """Call it to start as a new process with an empty cache would. Gives the list of NumPy's waves."""
    waves, start = [], PlainWave.__init__

    monkeypatch.setattr(code_cache, "numpy_seconds", lambda: 0.0)
    monkeypatch.setattr(code_cache, "record_numpy_seconds", lambda seconds: None)

    def begin(seconds=np.inf):
        monkeypatch.setattr(code_cache, "has_cpu_code", lambda purpose: False)
        monkeypatch.setattr(devices, "COMPILING_SECONDS", seconds)
        monkeypatch.setattr(devices, "_cold_start", devices.ColdStart())
        monkeypatch.setattr(PlainWave, "__init__", lambda wave, *args: waves.append(wave) or start(wave, *args))
        return waves

    return begin


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array, np.float32], ids=["dense", "sparse", "float32"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_small_fit_and_its_predictions_are_the_compiled_ones(cold, model, layout):
    rows, model = layout(X), clone(model).set_params(device="cpu")
    compiled = clone(model).fit(rows, y)
    expected, waves = outputs(compiled, rows), cold()
    model.fit(rows, y)
    assert waves and model.kkt_gap_ <= model.tol
    for method, values in expected.items():
        assert_allclose(getattr(compiled, method)(rows), values, atol=1e-9)
        assert_allclose(getattr(model, method)(rows), values, atol=1e-7)


def test_a_larger_fit_an_unscaled_one_and_a_given_kernel_are_optimal(cold):
    waves = cold()
    rows, labels = blobs(700)
    wine, kind = load_wine(return_X_y=True)
    for model, data, target in (SVC(C=10), rows, labels), (SVC(kernel="linear", C=100), wine, kind == 1):
        assert_optimal(model.fit(data, target), data, target)
    given = SVC(C=10, kernel="precomputed").fit(gram := kernel_matrix(rows), labels)
    assert_allclose(given.decision_function(gram), SVC(C=10).fit(rows, labels).decision_function(rows), atol=1e-9)
    assert len(waves) == 4


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear", loss="squared_hinge"), NuSVC(nu=0.4), NuSVR(), OneClassSVM(nu=0.2)], ids=str
)
def test_a_fit_with_too_many_rows_to_keep_their_values_is_optimal(cold, monkeypatch, model, layout):
    monkeypatch.setattr("gpusvm.backends.plain.values.MATRIX_ROWS", 300)
    rows, labels = blobs(1500, classes=5 if isinstance(model, NuSVC) else 2)
    waves = cold()
    assert_optimal(model.fit(layout(rows), labels), layout(rows), labels)
    assert waves


def test_the_values_of_rows_that_have_moved_are_kept():
    rows, coef = blobs(200, columns=5)[0], np.linspace(-1, 1, 40)
    values = PlainValues(PlainRows(rows, Kernel(Kind.RBF, 0.01), np.zeros(5), Mock()))
    for _ in range(2):
        found = values.product(np.arange(200), np.arange(40), coef)
        assert_allclose(found, rbf_kernel(rows, rows[:40], gamma=0.01) @ coef, atol=1e-12)
        assert np.count_nonzero(values._line_of >= 0) == 40


def test_a_program_that_is_run_again_and_again_ends_up_compiling(tmp_path, monkeypatch):
    def numpy_takes(seconds, is_only_job=False):
        process = devices.ColdStart()
        process.is_only_job = is_only_job
        if allowed := process.allows(seconds, code_cache.Purpose.FIT):
            process.spend(seconds)
        return allowed

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert all(numpy_takes(0.1) and numpy_takes(0.9, is_only_job=True) for _ in range(50))
    assert [numpy_takes(2) for _ in range(5)] == [True, True, True, False, False]
    assert numpy_takes(0.1)


def test_a_job_that_outgrows_the_allowance_starts_again_in_compiled_code(cold):
    rows, labels = blobs(200)
    model, search = SVC(C=1e3, gamma=0.02), GridSearchCV(SVC(), {"C": [1, 10, 1e3], "gamma": [0.02]})
    expected, scores = clone(model).fit(rows, labels), clone(search).fit(rows, labels).cv_results_["mean_test_score"]
    waves = cold(0.03)
    assert_array_equal(model.fit(rows, labels).dual_coef_, expected.dual_coef_)
    assert len(waves) == 1
    cold(0.08)
    assert_array_equal(search.fit(rows, labels).cv_results_["mean_test_score"], scores)
    assert devices._cold_start.spent > 0.08


@pytest.mark.parametrize(
    "job",
    [
        "import gpusvm, numpy; print(gpusvm.load('model').predict(numpy.load('rows.npy')).tolist())",
        "import gpusvm, numpy as n; X = n.random.rand(5000, 9); print(gpusvm.SVC().fit(X, X[:, 0] > .5).fit_status_)",
        "from gpusvm.cli import main; assert main(['train', '-q', '-v', '5', 'sklearn:digits']) == 0",
        "from gpusvm.cli import main; sys.argv[1:] = 'train -q sklearn:iris'.split(); assert main() == 0; "
        "sys.argv[1:] = 'predict -q sklearn:iris iris.model'.split(); assert main() == 0",
    ],
    ids=["predict", "larger fit", "readme", "commands"],
)
def test_a_new_process_with_an_empty_cache_never_imports_numba(job, tmp_path):
    save(model := SVC().fit(X, y), tmp_path / "model")
    np.save(tmp_path / "rows.npy", X)
    code = f"import sys; {job}; assert 'numba' not in sys.modules"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "empty"), "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(
        (str(model.predict(X).tolist()), "0\n", "Cross Validation Accuracy = 97.99", "target\nsetosa")
    )


def test_the_library_uses_compiled_code_that_is_on_disk():
    SVC(device="cpu").fit(X, y)
    code = (
        "import sys, gpusvm; gpusvm.SVC().fit([[0], [1]], [0, 1]); assert 'gpusvm.backends.cpu.backend' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(
    "model",
    [SVC(kernel="sigmoid", C=10), SVC(kernel="poly", coef0=-1), SVC(kernel="precomputed"), SVC(max_iter=150)],
    ids=str,
)
@pytest.mark.parametrize("rows", [200, 700])
def test_a_result_that_depends_on_the_steps_is_the_same_in_a_first_run(cold, model, rows):
    data, labels = make_classification(rows, 20, flip_y=0.1, random_state=0)
    data = np.tanh(data @ data.T / 20) if model.kernel == "precomputed" else data
    expected, waves = clone(model).fit(data, labels).decision_function(data), cold()
    assert_allclose(clone(model).fit(data, labels).decision_function(data), expected, atol=1e-7)
    assert bool(waves) == (rows == 200)


def test_a_search_that_starts_again_scores_each_fold_once(cold):
    (rows, labels), calls = blobs(200), []
    cold(0.08)
    GridSearchCV(SVC(gamma=0.02), {"C": [1, 10, 1e3]}, scoring=lambda *_: calls.append(1) or 0.0).fit(rows, labels)
    assert devices._cold_start.spent > 0.08 and len(calls) == 15
