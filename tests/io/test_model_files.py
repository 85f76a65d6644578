"""`save` and `load`."""

import errno
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.io import Preparation
from gpusvm.io.models.model_file import with_width
from gpusvm.storage.archive import read_archive, write_archive
from tests.reference import blobs, dense, gram

FIXTURES = Path(__file__).parents[1] / "fixtures"
X = np.sin(np.arange(120.0) ** 2).reshape(30, 4) + 3 * np.arange(4)
y = np.arange(30) % 3
TABLE = pd.DataFrame(
    {"size": np.where(y == 1, np.nan, X[:, 0]), "colour": np.array(["red", "grün", "$x"])[y], "w": X[:, 1]}
)
WORDS = np.array(["b", "=a", "ü"], dtype=object)[y]
# Each file in fixtures/ was written by version 1 of the format from the case of its name, and must never be rewritten.
CASES = {
    "svc": (SVC(probability=True, class_weight={"b": 2.0}, random_state=0), TABLE[["w"]], WORDS),
    "ovr": (SVC(multi_class="ovr", loss="squared_hinge", kernel="exponential"), X, y.astype(str)),
    "hard": (SVC(C=np.inf, kernel="precomputed"), gram(X, X), y == 1),
    "nu_svc": (NuSVC(kernel="poly", class_weight={1: 2}), sp.csr_array(X), y),
    "svr": (make_pipeline(MinMaxScaler(), StandardScaler(), SVR(kernel="linear")), X, y),
    "constant": (SVR(epsilon=9), X, y),
    "nu_svr": (NuSVR(kernel="sigmoid", gamma=0.001), sp.csr_matrix(X), y),
    "one_class": (OneClassSVM(), X.astype(np.float32), None),
    "table": (make_pipeline(Preparation(target="kind"), SVC()), TABLE, WORDS),
}


def outputs(model, X):
    return {m: getattr(model, m)(X) for m in ("predict", "decision_function", "predict_proba") if hasattr(model, m)}


@pytest.fixture
def path(tmp_path):
    gpusvm.save(SVC().fit(X, y), tmp_path / "model.gpusvm")
    return tmp_path / "model.gpusvm"


@pytest.mark.parametrize("case", CASES)
def test_a_model_comes_back_whole(case, path):
    model, X, y = CASES[case]
    gpusvm.save(model.fit(X, y), path)
    loaded = gpusvm.load(path)
    for method, expected in outputs(model, X).items():
        assert_array_equal(getattr(loaded, method)(X), expected, strict=True)
    before, after = (m[-1] if hasattr(m, "steps") else m for m in (model, loaded))
    assert after.get_params() == before.get_params()
    for name in (name for name in vars(before) if name.endswith("_")):
        assert_array_equal(dense(getattr(after, name)), dense(getattr(before, name)), strict=True, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_files_of_version_1_give_their_recorded_results(device, case):
    model = gpusvm.load(FIXTURES / f"v1-{case}.gpusvm", device=device)
    recorded = json.loads((FIXTURES / "v1-results.json").read_text(encoding="utf-8"))[case]
    results = outputs(model, CASES[case][1][:4])
    assert results.keys() == recorded.keys()
    for method, values in results.items():
        assert values.ravel().tolist() == pytest.approx(recorded[method], abs=1e-9)


def test_every_truncation_and_flipped_byte_is_noticed_or_harmless(path):
    whole, expected = path.read_bytes(), gpusvm.load(path).decision_function(X)
    for place in range(0, len(whole), 23):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="truncated or corrupt"):
            gpusvm.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x14]) + whole[place + 1 :])
        try:
            model = gpusvm.load(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:  # a field of the ZIP's own, such as a date
            assert_array_equal(model.decision_function(X), expected)


def test_a_newer_or_foreign_file_is_named(path):
    write_archive(path, "gpusvm model", 4, {})
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        gpusvm.load(path)
    for text, message in ("1 1:2\n", "not a gpusvm model"), ("svm_type c_svc\n", "read_libsvm_model"):
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            gpusvm.load(path)


@pytest.mark.parametrize("key", ["vectors", "shift", "intercept", "support_class"])
def test_arrays_that_do_not_fit_are_refused(path, key):
    content = read_archive(path, "gpusvm model", 3)
    content["steps"][0][key] = content["steps"][0][key][1:]
    write_archive(path, "gpusvm model", 3, content)
    with pytest.raises(ValueError, match="don't fit each other"):
        gpusvm.load(path)


def test_a_pickled_array_is_never_opened(path):
    with zipfile.ZipFile(path) as archive:
        document = archive.read("document.json")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("document.json", document)
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([print], dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        gpusvm.load(path)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (SVC(), NotFittedError, "not fitted"),
        (SVC(kernel=gram), TypeError, "callable kernel"),
        (make_pipeline(PCA(), SVC()), TypeError, "can't hold.*PCA"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, model, error, message):
    before = path.read_bytes()
    with pytest.raises(error, match=message):
        gpusvm.save(model if error is NotFittedError else model.fit(X, y), path)
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_old_file(path, full_disk):
    before, larger = path.read_bytes(), SVC().fit(*blobs(2000))
    with full_disk(len(before)), pytest.raises(OSError, match=r"model\.gpusvm") as caught:
        gpusvm.save(larger, path)
    assert caught.value.errno == errno.EFBIG
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_extra_columns_count_in_the_distance(layout):
    model = SVR(gamma=0.5).fit(layout(X), y)
    wide = with_width(model, 5).predict(layout(np.c_[X, np.ones(30)]))
    assert_allclose(wide - model.intercept_, np.exp(-0.5) * (model.predict(X) - model.intercept_), atol=1e-12)
