"""The screens and cuBLAS's products on a GPU: their bounds on hostile rows, and the tile that takes over."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR, DeviceWarning
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.values import library_product, screening
from gpusvm.backends.cuda.values.library_product import LibraryProduct, digit_share, takes_digits
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product
from gpusvm.backends.cuda.values.rows import PAIRED, SPARSE, CudaRows
from gpusvm.backends.cuda.values.screening import Demand
from gpusvm.backends.kernel import Form, Kernel, Kind
from gpusvm.backends.rounding import screening_error
from gpusvm.model_selection import GridSearchCV
from tests.grams import KERNELS, RBF, exact_gram, points, prepared
from tests.optimality import assert_optimal
from tests.reference import blobs
from tests.tampering import METHODS, force_method
from tests.waves import Fit, formulations

pytestmark = pytest.mark.filterwarnings("error::gpusvm.DeviceWarning")
ROOM = 1 << 24
each_method = pytest.mark.parametrize("method", METHODS)


def hostile(name, columns=37):
    random = np.random.default_rng(0)
    X = random.normal(size=(70, columns))
    if name == "outsize columns":
        X[:, :2] *= 1e4
    elif name == "zero rows and spikes":
        X *= random.random(X.shape) < 0.03
    elif name == "rows of every size":
        X *= np.logspace(-45, 5, len(X))[:, None]
    elif name == "aligned":  # Every term has one sign, and every digit but the first is −128, so no errors cancel.
        X = np.tile(100 - 128 * np.sum(256.0 ** -np.arange(1, 7)), X.shape) * 2.0 ** (np.arange(len(X))[:, None] % 3)
        X[:, 0] = 127 * 2.0 ** (np.arange(len(X)) % 3) / (1 + 2.0**-19)
    return X * {"tiny": 1e-7, "huge": 1e6}.get(name, 1)


def block_of(product, a, b):
    out = a.device.empty((a.count, b.count), np.float64)
    product.gram(Coverage(a.device), Lists(a.count), Lists(b.count), out, b.count)()
    return a.device.download(out)


def screen_of(rows, digits, form=None):
    """The product with so many digits, or in pairs for None, and its share."""
    if digits is None:
        return Product(rows, rows, np.float64, form=form, layout=PAIRED), screening.paired_share(rows.width)
    return LibraryProduct(rows, rows, digits, ROOM, form), digit_share(rows, rows, digits)


@pytest.mark.parametrize("digits", [None, 3, 4, 5, 6])
@pytest.mark.parametrize(
    "name", ["normal", "outsize columns", "zero rows and spikes", "rows of every size", "aligned", "tiny", "huge"]
)
def test_dot_products_keep_their_bound(gpu, name, digits):
    X = hostile(name)
    rows = prepared(X, RBF)
    product, share = screen_of(rows, digits, Form.SUM)
    exact = X.astype(np.longdouble) @ X.T.astype(np.longdouble)
    error = np.abs(block_of(product, rows, rows) - exact)
    allowed = share * (exact.diagonal()[:, None] + exact.diagonal()) + 1e-20 * rows.largest_norm
    assert (error <= allowed).all() and not rows.device.distrusted
    assert digits != 3 or (error / allowed).max() > 0.005  # The bound is no mere formality.


@pytest.mark.parametrize("digits", [None, 4, 6])
@pytest.mark.parametrize("kernel", [*KERNELS[1:], Kernel(Kind.RBF, 3.0), Kernel(Kind.RBF, 300.0)], ids=str)
def test_kernel_values_keep_their_bound(gpu, kernel, digits):
    X = points(75, 21)
    X[1:20] = X[0] + np.logspace(-9, 0, 19)[:, None] * X[1:20]  # near pairs
    rows = prepared(X, kernel)
    product, share = screen_of(rows, digits)
    bound, norms, exact = (
        screening_error(kernel, rows.largest_norm, share),
        (X**2).sum(axis=1),
        exact_gram(kernel, X, X),
    )
    allowed = bound.of(norms)[:, None] + bound.of(norms) + 1e-14 * np.abs(exact).max()
    assert (np.abs(block_of(product, rows, rows) - exact) <= allowed).all()


def test_exp_in_pairs_of_floats_over_its_whole_range(gpu):
    """Against a zero row, the distance is the other row's norm, and owes nothing to a dot product."""
    X = np.sqrt(np.r_[np.random.default_rng(0).uniform(0, 3, 1800), np.linspace(0, 900, 200)])[:, None]
    origin, rows = (prepared(x, Kernel(Kind.RBF, 1.0)) for x in (np.zeros((1, 1)), X))
    found = block_of(Product(origin, rows, np.float64, layout=PAIRED), origin, rows)
    assert_allclose(found[0], np.exp(-(X[:, 0] ** 2)), rtol=0, atol=2.0**-43)


def test_the_deepest_rows_overflow_no_integer(gpu):
    width = library_product.DEEPEST // 6 // 16 * 16
    X = hostile("aligned", width)[:2]
    rows = prepared(X, RBF)
    assert takes_digits(rows, 6) and not takes_digits(prepared(np.ones((1, width + 1)), RBF), 6)
    product = LibraryProduct(rows, rows, 6, 2 * ROOM, Form.SUM)
    assert product.side
    assert_allclose(block_of(product, rows, rows), X @ X.T, rtol=1e-12)


@pytest.mark.parametrize("digits", [0, 6])
def test_squares_tile_a_block_and_its_mirror(gpu, monkeypatch, digits):
    monkeypatch.setattr(tuning, "LARGEST_SQUARE", 64)
    X = points(141)
    rows = prepared(X, RBF)
    product, out = LibraryProduct(rows, rows, digits, ROOM), rows.device.empty((141, 142), np.float64)
    product.gram(Coverage(rows.device), Lists(141), Lists(141), out, 142, symmetric=True)()
    assert_allclose(rows.device.download(out)[:, :141], exact_gram(RBF, X, X), rtol=0, atol=1e-11)


@each_method
@pytest.mark.usefixtures("small_sets")
def test_a_certificate_counts_the_error_and_its_gap_is_exact(gpu, monkeypatch, method):
    used = force_method(monkeypatch, method)
    X = points(150)
    fit = Fit("cuda", X, list(formulations(X).values()), room=ROOM)
    beta, _, error = fit.solve()
    free = (fit.batch.lower < beta) & (beta < fit.batch.upper)
    assert used() and (method == "dgemm" or np.mean(error[free] > 0) > 0.5)  # Most free variables need no float64.


@pytest.mark.usefixtures("small_sets")
def test_a_screen_that_is_too_rough_leaves_the_free_variables_to_float64(gpu, monkeypatch):
    used = force_method(monkeypatch, "digits")
    for name in "INT8_COST", "PAIRED_FUNCTION_COST", "PAIRED_FLOAT64S":  # The screen then beats float32 to the move.
        monkeypatch.setattr(tuning, name, 1e-6)
    monkeypatch.setattr(tuning, "MOST_DIGITS", 4)
    monkeypatch.setattr("gpusvm.backends.cuda.steps.certificate.HARMLESS_SHARE", 1e-9)
    X = points(150)
    fit = Fit("cuda", X, [formulations(X)["hinge"]], room=ROOM)
    beta, _, error = fit.solve()
    assert used() and not error[(fit.batch.lower < beta) & (beta < fit.batch.upper)].any()


@each_method
@pytest.mark.parametrize("targets", [1, 3])
def test_predictions_stay_within_their_limit(gpu, monkeypatch, method, targets):
    X = points(130, 7)
    model = SVR(gamma=0.01, device="cpu").fit(X, np.squeeze(X[:, :targets]))
    expected = model.predict(X)
    used = force_method(monkeypatch, method)
    error = np.abs(model.set_params(device=gpu).predict(X) - expected)
    assert used() and (error <= tuning.PREDICTION_ERROR * np.abs(model.dual_coef_).sum(axis=1)).all()


@pytest.mark.parametrize("method", ["pairs", "digits"])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_an_outsize_row_does_not_send_a_prediction_to_float64(gpu, monkeypatch, method, kernel):
    X = points(70, 7)
    model = SVR(kernel=kernel, gamma=1.0, device="cpu").fit(X, X[:, 0])
    rows = np.vstack([X, np.geomspace(1, 1e4 if kernel == "rbf" else 50, 20)[:, None] * X[0]])
    expected = model.predict(rows)
    used = force_method(monkeypatch, method)
    error = np.abs(model.set_params(device=gpu).predict(rows) - expected)
    of_vectors, of_rows = (np.square(Z).sum(axis=1) ** (3 * (kernel == "poly")) for Z in (model.support_vectors_, rows))
    limit = 1e-9 * np.abs(model.dual_coef_[0]) @ (of_vectors[:, None] + of_rows) / 2
    assert used() and (error <= limit).all()


@pytest.mark.parametrize("method", ["pairs", "digits"])
def test_a_prediction_whose_bound_is_too_wide_takes_float64(gpu, monkeypatch, method):
    X = points(70, 7)
    model = SVR(gamma=1e4, device="cpu").fit(X, X[:, 0])
    expected = model.predict(X)
    used = force_method(monkeypatch, method)
    assert_allclose(model.set_params(device=gpu).predict(X), expected, rtol=0, atol=1e-13)
    assert not used()


@pytest.mark.parametrize("method", ["digits", "dgemm"])
def test_a_search_on_sums_from_cublas_scores_as_on_the_cpu(gpu, monkeypatch, method):
    used = force_method(monkeypatch, method)
    monkeypatch.setattr(tuning, "SUMMED_SAVING", 0)
    X, y = blobs(91, 2, columns=20)
    search = GridSearchCV(SVR(tol=1e-5), {"gamma": [0.002, 0.004]}, cv=2, refit=False)
    ours, cpus = (
        search.set_params(estimator__device=on).fit(X, y).cv_results_["mean_test_score"] for on in (gpu, "cpu")
    )
    assert used()
    assert_allclose(ours, cpus, atol=1e-4)


def test_a_kernel_with_tiny_values_keeps_its_relative_accuracy(gpu, monkeypatch):
    X = points(70, 7)
    model = SVR(kernel="poly", gamma=1e-4, device="cpu").fit(X, X[:, 0])
    model._fitted.intercept[:] = 0
    expected = model.predict(X)
    used = force_method(monkeypatch, "digits")
    assert_allclose(model.set_params(device=gpu).predict(X), expected, rtol=0, atol=1e-10 * np.abs(expected).max())
    assert used()


def test_sums_from_digits_serve_only_the_rows_and_kernels_that_can_take_them(gpu, monkeypatch):
    force_method(monkeypatch, "digits")
    monkeypatch.setattr(tuning, "SUMMED_SAVING", 0)
    X, backend = points(70), CudaBackend(0)
    sums = backend.share_sums(prepared(X, RBF), None, ROOM)
    assert sums.share and backend.share_sums(prepared(X, Kernel(Kind.EXPONENTIAL, 0.1)), sums, ROOM) is sums
    assert backend.share_sums(CudaRows(backend.device, sp.csr_array(X), RBF, None, SPARSE), sums, ROOM) is None
    for kernel in Kernel(Kind.RBF, 1e5), Kernel(Kind.POLY, 0.0):
        assert backend.share_sums(prepared(X, kernel), sums, ROOM) is None
        assert backend.share_sums(prepared(X, kernel), None, ROOM).share == 0


@pytest.mark.parametrize("fault", ["missing", "refuses", "refuses later", "wrong", "one row", "one strip of columns"])
@pytest.mark.parametrize("method", ["digits", "dgemm"])
def test_the_tile_takes_over_from_cublas(emulated, monkeypatch, method, fault):
    force_method(monkeypatch, method)
    cublas = sys.modules["cupy"].cuda.cublas
    sound = cublas.gemmEx

    def faulty(*args):
        if fault == "wrong":
            return sound(*args[:5], args[5] - 16, *args[6:])  # which leaves out some columns
        if fault.startswith("one"):  # From the third product on, which is when a check on first use would be over.
            sound(*args)
            shape = (args[3], 1) if fault == "one row" else (4, args[4])
            return emulated.launches["gemmEx"] > 2 and sound(*args[:3], *shape, args[5] - 16, *args[6:])
        if fault == "refuses later" and emulated.launches["gemmEx"] < (7 if method == "digits" else 2):
            return sound(*args)
        raise ImportError("libcublas.so") if fault == "missing" else cublas.CUBLASError("CUBLAS_STATUS_NOT_SUPPORTED")

    monkeypatch.setattr(cublas, "gemmEx", faulty)
    X, y = blobs(140, 2, columns=20)
    with pytest.warns(DeviceWarning, match="cuBLAS.*own kernels take over") as caught:
        model = SVC(device="cuda").fit(X, y)
        values = model.decision_function(X)
    assert_optimal(model, X, y)
    assert_allclose(values, model.to_sklearn().decision_function(X), rtol=0, atol=1e-9)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("slowdown", "columns", "expected"),
    [(64, 28, PAIRED), (32, 28, PAIRED), (64, 768, "int8"), (32, 768, "int8"), (2, 28, "Dense"), (2, 1024, "float64")],
)
def test_the_choice_goes_by_the_device_and_the_width(emulated, slowdown, columns, expected):
    emulated.slowdown = slowdown
    rows = prepared(points(8, columns) / columns**0.5, RBF)
    blocks = screening.prediction_method(rows, rows, Demand(1e5, 1e5, 1 << 30), 1.0).blocks
    assert (blocks.variant[0] if isinstance(blocks, Product) else blocks._name) == expected
    assert screening.prediction_method(rows, rows, Demand(10, 10, 1 << 30), 1.0).blocks.variant == ("Dense", 8)


@each_method
def test_fits_repeat_and_keep_to_their_budget(emulated, monkeypatch, method):
    used = force_method(monkeypatch, method)
    monkeypatch.setattr(tuning, "LARGEST_SQUARE", 4096)
    X, y = blobs(200, 2, columns=20)
    one, two = (SVC(device="cuda", cache_size=1.2).fit(X, y) for _ in range(2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert used() and emulated.peak_bytes < 1.2 * 2**20 + CudaBackend(0).least_bytes(X)


def test_the_emulator_refuses_what_cublas_would(emulated):
    device = driver.Device(0)
    a, out = device.zeros((8, 64), np.int8), device.empty((8, 8), np.int32)
    device.dot_products(a, a, out)
    for left, right in [(a[:, 4:36], a[:, :32]), (a[:, :24], a[:, :24]), (a, a[:6])]:
        with pytest.raises(driver.LibraryError):
            device.dot_products(left, right, out)
