"""Every row of the table of kernels, on both back ends, against references that share no code with it."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import gpusvm
from gpusvm import SVC, SVR, kernel_matrix
from gpusvm.backends import kernel as table
from gpusvm.backends.arrays import to_host
from gpusvm.backends.devices import choose_backend
from gpusvm.backends.kernel import BY_NAME, Kernel, Kind
from gpusvm.io import write_libsvm_model
from tests.grams import no_shift, points, stored
from tests.optimality import assert_optimal
from tests.reference import gram

each_name = pytest.mark.parametrize("name", [name for name in BY_NAME if name != "precomputed"])
each_form = pytest.mark.parametrize("form", ["dense", "narrow", "wide"])
SETTINGS = {"gamma": 0.05, "coef0": 0.25}


def rows_for(name, count, columns=37):
    X = points(count, columns)
    return np.abs(X) if BY_NAME[name].non_negative else X


@each_form
@each_name
def test_values_in_float64_and_within_the_float32_bound(device, size, name, form):
    X = rows_for(name, size(150, 40))
    expected, rows = gram(X, X, name, **SETTINGS), stored(X, form)
    for some in (slice(None), slice(2)):
        values = kernel_matrix(rows[some], rows, kernel=name, device=device, **SETTINGS)
        assert_allclose(values, expected[some], rtol=1e-12, atol=1e-12)
    backend = choose_backend(device)
    prepared = backend.rows(rows, Kernel(Kind[name.upper()], **SETTINGS), no_shift(rows))
    bound, error = prepared.float32_error, abs(to_host(backend.gram(prepared, prepared, np.float32)) - expected)
    assert 0 < error.max() <= bound.at_most(prepared.largest_norm)


@pytest.mark.parametrize("form", ["dense", "wide"])
@each_name
def test_a_fit_is_optimal_and_survives_a_file(device, size, name, form, tmp_path):
    X = rows_for(name, size(400, 30), size(70, 9))
    y, rows = X[:, :3].argmax(axis=1), stored(X, form)
    for model in SVC(), SVR():
        model.set_params(kernel=name, device=device, **SETTINGS).fit(rows, y)
        assert_optimal(model, X, y)
    expected = gram(X, X[model.support_], name, **SETTINGS) @ sp.csr_array(model.dual_coef_).toarray()[0]
    assert_allclose(model.predict(rows), expected + model.intercept_, atol=1e-10)
    gpusvm.save(model, tmp_path / "model")
    assert_array_equal(gpusvm.load(tmp_path / "model", device=device).predict(rows), model.predict(rows))
    if not BY_NAME[name].libsvm_name:
        for convert in model.to_sklearn, lambda: write_libsvm_model(model, tmp_path / "text"):
            with pytest.raises(ValueError, match=f"no {name} kernel"):
                convert()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ["chi2", "intersection"])
def test_negative_input_is_refused(device, name, layout):
    X, y = rows_for(name, 12), np.arange(12) % 2
    model, bad = SVC(kernel=name, device=device).fit(layout(X), y), layout(X - 0.5)
    calls = [lambda: model.fit(bad, y), lambda: model.predict(bad), lambda: kernel_matrix(bad, X, kernel=name)]
    for call in calls:
        with pytest.raises(ValueError, match=f"Negative values.*{name}.*-0.5"):
            call()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("name", "spread"), [("rbf", np.var), ("laplacian", np.std), ("chi2", np.mean)])
def test_gamma_scale_follows_the_units_of_the_data(name, spread, layout):
    X = 1000 * rows_for(name, 20)
    expected = gram(X, X, name, 1 / (X.shape[1] * spread(X)))
    assert_allclose(kernel_matrix(layout(X), kernel=name, device="cpu"), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["tanimoto", "cosine"])
def test_rows_too_small_for_float32_are_still_certified(device, name):
    X = rows_for(name, 40, 5)
    y, X[::2] = X[:, 0] > 0, X[::2] * 1e-25
    unit = X / np.maximum(abs(X).max(axis=1, keepdims=True), 1e-300) if name == "cosine" else X
    assert_optimal(SVC(kernel=name, device=device).fit(X, y), unit, y)


def test_an_unknown_kind_or_form_passes_for_no_other(device, monkeypatch):
    X, backend = points(5), choose_backend(device)
    with pytest.raises(ValueError, match="99 is not a valid Kind"):
        backend.rows(X, Kernel(99), no_shift(X))
    monkeypatch.setitem(table.TABLE, Kind.RBF, BY_NAME["rbf"]._replace(form=99))
    rows = backend.rows(X, Kernel(Kind.RBF), no_shift(X))
    assert np.isnan(to_host(backend.gram(rows, rows, np.float64))).all()
