"""Other libraries' arrays on a GPU: read where they are, and only once their stream has written them."""

import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.machine import emulated as emulated_process
from gpusvm import SVC, SVR, DeviceError, OneClassSVM, kernel_matrix
from gpusvm.backends import arrays
from gpusvm.backends.cuda.device import driver
from gpusvm.evaluation import choose_threshold, evaluate
from gpusvm.model_selection import GridSearchCV, cross_validate
from tests.emulator import KernelFault, emulate
from tests.emulator.array import ndarray
from tests.emulator.exchange import CPU, PINNED
from tests.emulator.gpu import Device
from tests.emulator.producers import CudfFrame, CudfSeries, HostTensor, InterfaceArray, JaxArray, TorchTensor
from tests.reference import gram

rng = np.random.default_rng(0)
y, weight = np.arange(36) % 2, rng.uniform(1, 2, 36)
X = rng.normal(size=(36, 5)) + 2 * y[:, None]
TABLE = pd.DataFrame(X, columns=list("abcde"))
MODEL = SVC(gamma=0.05, tol=1e-6)


def cudf(gpu, values):
    return CudfFrame(gpu, pd.DataFrame(values)) if values.ndim == 2 else CudfSeries(gpu, pd.Series(values))


@pytest.fixture(params=[TorchTensor, JaxArray, InterfaceArray, cudf])
def put(request, emulated):
    return lambda values: request.param(emulated, values)


@pytest.fixture
def downloads(monkeypatch):
    """The shape of each array or frame that comes to the host."""
    shapes, get, to_pandas = [], ndarray.get, CudfSeries.to_pandas
    monkeypatch.setattr(ndarray, "get", lambda self: shapes.append(self.shape) or get(self))
    monkeypatch.setattr(CudfSeries, "to_pandas", lambda self: shapes.append(self.shape) or to_pandas(self))
    return shapes


def rows_of_x(downloads):
    return [shape[0] for shape in downloads if shape[1:] == X.shape[1:] and shape[0]]


@contextmanager
def own_stream():
    with sys.modules["cupy"].cuda.Stream(non_blocking=True):
        yield


def test_a_fit_and_its_predictions_leave_x_on_the_gpu(put, downloads):
    reference = clone(MODEL).fit(X, y, weight)
    with own_stream():
        model = clone(MODEL).fit(put(X), put(y), put(weight))
        assert model.device_ == "cuda:0"
        assert_allclose(model.decision_function(put(X)).get(), reference.decision_function(X), atol=1e-4)
        assert_array_equal(model.predict(put(X)).get(), reference.predict(X))
        assert_allclose(model.slack(put(X), put(y)).get(), reference.slack(X, y), atol=1e-4)
        assert model.score(put(X), put(y), put(weight)) == reference.score(X, y, weight)
    sample, checked, kept = sorted(rows_of_x(downloads))  # the host's check reads a sample and the support vectors
    assert sample <= 8 and checked == kept == model.support_.size < len(X) / 2


@pytest.mark.parametrize("model", [SVR(tol=1e-6), OneClassSVM(nu=0.3, tol=1e-6)], ids=str)
def test_the_other_estimators(emulated, model):
    fitted = clone(model).fit(TorchTensor(emulated, X), TorchTensor(emulated, weight))
    expected = clone(model).fit(X, weight).predict(X + 0.5)
    assert_allclose(fitted.predict(TorchTensor(emulated, X + 0.5)).get(), expected, atol=1e-4)


def test_kernel_matrix(put, downloads):
    for A, B in (put(X), None), (put(X), X), (X, put(X)), (put(X), put(X)):
        assert_allclose(kernel_matrix(A, B, gamma=0.1).get(), gram(X, X, gamma=0.1), atol=1e-12)
    assert rows_of_x(downloads) == []


def test_evaluation(put, downloads):
    model = clone(MODEL).fit(X[:9] + 0.1, y[:9])
    report = evaluate(model, put(X), put(y), sample_weight=put(weight))
    assert report.metrics == pytest.approx(evaluate(model, X, y, sample_weight=weight).metrics)
    expected = pytest.approx(choose_threshold(model, X, y).threshold)
    assert choose_threshold(model, put(X), put(y), cv="prefit").threshold == expected
    assert rows_of_x(downloads) == []
    assert choose_threshold(model, put(X), put(y)).threshold == expected
    assert rows_of_x(downloads) == [len(X)]  # to show that these aren't the training rows


def test_a_search_takes_all_its_arrays_on_the_gpu(put):
    options = {"cv": GroupKFold(3), "scoring": "roc_auc", "return_train_score": True, "error_score": "raise"}
    search, groups = GridSearchCV(MODEL, {"C": [1, 3], "gamma": [0.05, "scale"]}, **options), np.arange(36) // 4
    expected = clone(search).fit(X, y, groups=groups, sample_weight=weight)
    search.fit(put(X), put(y), groups=put(groups), sample_weight=put(weight))
    for name in "mean_test_score", "mean_train_score":
        assert_allclose(search.cv_results_[name], expected.cv_results_[name])
    assert search.predict(put(X)).shape == y.shape


@pytest.mark.parametrize(("kernel", "data"), [("rbf", X), ("precomputed", gram(X, X, gamma=0.05))], ids=["rows", "K"])
def test_folds_on_a_gpu_that_is_not_the_current_one(fresh_devices, kernel, data):
    model, options = clone(MODEL).set_params(kernel=kernel), {"cv": 2, "return_estimator": True, "error_score": "raise"}
    with emulate(devices=2) as machine:
        there = clone(model).set_params(device="cuda:1")
        results = cross_validate(there, TorchTensor(machine, data, device=1), y, **options)
    assert [fold.device_ for fold in results["estimator"]] == ["cuda:1"] * 2
    assert_array_equal(results["test_score"], cross_validate(model, data, y, **options)["test_score"])


class ByFirstColumn(KFold):
    def split(self, X, y=None, groups=None):
        order = np.asarray(X)[:, 0].argsort()
        yield order[::2], order[1::2]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MODEL, {}),
        (make_pipeline(StandardScaler(), MODEL), {}),
        (SVC(kernel=lambda A, B: A @ B.T), {}),
        (SVC(device="cpu"), {}),
        (MODEL, {"scoring": lambda model, X, y: np.mean(model.predict(X * 1) == y)}),
        (MODEL, {"cv": ByFirstColumn()}),
    ],
    ids=["plain", "pipeline", "kernel", "cpu", "scorer", "splitter"],
)
def test_a_search_copies_x_to_the_host_once(emulated, downloads, model, options):
    scores = cross_validate(model, TorchTensor(emulated, X), y, error_score="raise", **options)["test_score"]
    assert_array_equal(scores, cross_validate(model, X, y, **options)["test_score"])
    assert rows_of_x(downloads).count(len(X)) == 1


def test_a_search_under_scikit_learns_array_api(emulated, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=True):
        scores = cross_validate(MODEL, TorchTensor(emulated, X), y, error_score="raise")["test_score"]
    assert_array_equal(scores, cross_validate(MODEL, X, y)["test_score"])


def test_a_searchs_checkpoint_knows_the_data_wherever_it_is(emulated, monkeypatch, tmp_path):
    monkeypatch.setattr("gpusvm.storage.journal.Journal.remove", lambda self: None)
    search = GridSearchCV(MODEL, {"C": [1]}, cv=2, refit=False, checkpoint=tmp_path / "search").fit(X, y)
    search.fit(TorchTensor(emulated, X), y)
    assert not emulated.launches
    with pytest.raises(ValueError, match="belongs to other data"):
        search.fit(TorchTensor(emulated, X + 1), y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [MODEL, GridSearchCV(MODEL, {"C": [1]}, cv=2, error_score="raise")], ids=["", "grid"])
def test_a_frame_keeps_its_column_names_and_a_series_its_text(emulated, model):
    names = np.array(["no", "yes"], object)[y]
    model = clone(model).fit(CudfFrame(emulated, TABLE), CudfSeries(emulated, pd.Series(names)))
    assert model.feature_names_in_.tolist() == list("abcde")
    assert_array_equal(model.predict(CudfFrame(emulated, TABLE)), clone(MODEL).fit(X, names).predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(CudfFrame(emulated, TABLE.iloc[:, ::-1]))


@pytest.mark.parametrize("kind", [TorchTensor, JaxArray, InterfaceArray])
def test_an_array_is_read_in_place_on_its_own_gpu(fresh_devices, kind):
    with emulate(devices=2) as machine:
        tensor = kind(machine, np.asfortranarray(X), device=1)
        assert arrays.from_gpu(tensor).data.ptr == tensor._array.data.ptr
        model = clone(MODEL).fit(tensor, y)
        labels = model.predict(tensor)
        assert (model.device_, labels.device.id, machine.used[0], machine.thread.device) == ("cuda:1", 1, 0, 0)
        assert_array_equal(labels.get(), clone(MODEL).fit(X, y).predict(X))


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_a_tensor_may_be_overwritten_as_soon_as_a_call_returns(emulated, dtype):
    model = clone(MODEL).fit(X, y)
    for call in model.decision_function, model.predict, kernel_matrix:
        tensor = TorchTensor(emulated, X.astype(dtype))
        result = call(tensor)
        tensor.overwrite()
        assert_allclose(result.get(), call(X.astype(dtype)), atol=1e-9)
    arrays.from_gpu(tensor).sum()  # a read that nobody waits for
    with pytest.raises(KernelFault, match="doesn't wait"):
        tensor.overwrite()


def test_the_emulator_catches_a_consumer_that_ignores_the_producers_stream(emulated, monkeypatch):
    with pytest.raises(KernelFault, match="doesn't wait"):
        kernel_matrix(sys.modules["cupy"].asarray(TorchTensor(emulated, X)))
    monkeypatch.setattr(Device, "synchronize", lambda self: None)
    with pytest.raises(KernelFault, match="doesn't wait"):
        kernel_matrix(CudfFrame(emulated, TABLE))


@pytest.mark.parametrize(
    ("kind", "stored", "attributes"),
    [
        (TorchTensor, np.float64, {"requires_grad": True}),
        (TorchTensor, np.float16, {}),
        (TorchTensor, np.float32, {"dtype": "bfloat16", "requires_grad": True}),
        (JaxArray, np.float32, {"dtype": "bfloat16"}),
    ],
)
def test_gradients_and_half_precision(emulated, kind, stored, attributes):
    values = np.round(4 * X)  # which each type holds exactly
    tensor = kind(emulated, values.astype(stored))
    vars(tensor).update(attributes)
    assert_allclose(kernel_matrix(tensor, gamma=0.01).get(), gram(values, values, gamma=0.01), atol=1e-5)
    assert_array_equal(arrays.to_host(tensor), values)


def test_what_cannot_be_read_is_refused_clearly(emulated):
    sparse = TorchTensor(emulated, X)
    sparse.is_sparse = True
    for data, message in [
        (sparse, "TorchTensor on cuda:0 can't be read as a dense array.*layout"),
        (CudfFrame(emulated, TABLE.assign(a="text")), "CudfFrame on cuda:0 can't be read.*object"),
        (CudfFrame(emulated, TABLE.assign(a=np.nan)), "none missing.*nulls"),
        (JaxArray(emulated, X * [1, np.nan, 1, 1, 1]), "NaN.*column 1"),
        (TorchTensor(emulated, X.astype(complex)), "complex128 is not supported"),
        (TorchTensor(emulated, y), "Expected a 2D array"),
        (InterfaceArray(emulated, X[:0]), "at least one row"),
    ]:
        with pytest.raises(ValueError, match=message):
            SVC().fit(data, y)


def test_a_dead_gpu_is_not_blamed_on_the_input(emulated, put):
    data = put(X)
    emulated.late_error = 700
    with pytest.raises(DeviceError, match="Work queued"):
        kernel_matrix(data)


@pytest.mark.parametrize("kind", [CPU, PINNED])
def test_tensors_on_the_host_stay_there(emulated, kind):
    model = clone(MODEL).fit(HostTensor(X, kind), HostTensor(y, kind))
    assert_array_equal(model.predict(HostTensor(X, kind)), clone(MODEL).fit(X, y).predict(X), strict=True)
    assert model.device_ == "cpu" and emulated.peak_bytes == 0


def test_labels_that_refuse_dlpack_are_left_to_numpy():
    labels = pytest.importorskip("pyarrow").array(np.array(["no", "yes"])[y])
    assert SVC(device="cpu").fit(X, labels).classes_.tolist() == ["no", "yes"]


def test_without_cupy_an_array_is_left_to_numpy(emulated, monkeypatch):
    with monkeypatch.context() as patch:  # Undone after the emulator's end, it would put the emulator's CuPy back.
        patch.setitem(sys.modules, "cupy", None)
        assert_array_equal(kernel_matrix(JaxArray(emulated, X)), kernel_matrix(X), strict=True)
        with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
            kernel_matrix(TorchTensor(emulated, X))


@pytest.mark.parametrize("form", ["csr_matrix", "csc_matrix"])
def test_a_sparse_matrix_is_copied_once_and_its_results_are_on_the_gpu(emulated, downloads, form):
    host = sp.csr_matrix(X * (X > 0.5))
    there, reference = getattr(sys.modules["cupyx.scipy.sparse"], form)(host), clone(MODEL).fit(host, y)
    model = clone(MODEL).set_params(device="cuda").fit(there, y)
    assert downloads.count((host.nnz,)) == 2  # the values and their indices
    assert_allclose(model.decision_function(there).get(), reference.decision_function(host), atol=1e-4)
    assert_allclose(kernel_matrix(there).get(), kernel_matrix(host))
    assert_array_equal(*(cross_validate(MODEL, data, y)["test_score"] for data in (there, host)))
    assert downloads.count((host.nnz,)) == 8
    with pytest.raises(TypeError, match="Sparse precomputed"):
        SVC(kernel="precomputed").fit(there, y)


def test_a_kernel_function_gets_the_tensors_and_may_return_one(emulated):
    tensor, K = TorchTensor(emulated, X), gram(X, X, gamma=0.05)

    def kernel(A, B):
        assert A is B is tensor
        return TorchTensor(emulated, K)

    values = SVC(kernel=kernel, tol=1e-6).fit(tensor, y).decision_function(tensor)
    assert_allclose(values.get(), clone(MODEL).fit(X, y).decision_function(X), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "jax", "cudf", "cupyx.scipy.sparse"])
def test_the_real_libraries(library):
    if emulated_process() or not driver.gpu_present():
        pytest.skip("There is no real GPU.")
    module, values = pytest.importorskip(library), X.astype(np.float32)
    there = {
        "torch": lambda: module.tensor(values, device="cuda", requires_grad=True),
        "jax": lambda: module.device_put(values, module.devices("gpu")[0]),
        "cudf": lambda: module.DataFrame(values),
        "cupyx.scipy.sparse": lambda: module.csr_matrix(sp.csr_matrix(values)),
    }[library]()
    expected = clone(MODEL).fit(values, y).decision_function(values)
    assert_allclose(clone(MODEL).fit(there, y).decision_function(there).get(), expected, atol=1e-4)
    assert_array_equal(*(cross_validate(MODEL, data, y)["test_score"] for data in (there, values)))


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_real_tensors_as_rows_labels_and_weights(library, place, dtype):
    """Every other column, of values that the library may still be computing."""
    if place == "cuda" and (emulated_process() or not driver.gpu_present()):
        pytest.skip("There is no real GPU.")
    module = pytest.importorskip(library)

    def put(values):
        if library == "torch":
            return module.tensor(values, device=place)
        return module.device_put(values, module.devices(place)[0])

    values, weights = X.astype(dtype), weight.astype(np.float32)
    rows = (put(np.repeat(values, 2, axis=1)) * 2)[:, ::2]
    model = clone(MODEL).fit(rows, put(y), put(weights))
    expected = clone(MODEL).fit(2 * values, y, weights).decision_function(2 * values)
    assert_allclose(arrays.to_host(model.decision_function(rows)), expected, atol=1e-4)


@pytest.mark.gpu
def test_a_real_tensor_is_read_after_its_own_stream_has_written_it():
    if emulated_process() or not driver.gpu_present():
        pytest.skip("There is no real GPU.")
    torch = pytest.importorskip("torch")
    model, source = clone(MODEL).fit(X, y), torch.tensor(X, device="cuda")
    rows = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # cycles
        values = model.decision_function(rows.copy_(source))
    assert_allclose(torch.from_dlpack(values).cpu(), model.decision_function(X), atol=1e-6)
