"""Pickles, skops, thresholds in model files, and gpusvm's classes in scikit-learn's place."""

import copy
import io
import json
import pickle
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, svm
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import gpusvm
from gpusvm import SVC, SVR, OneClassSVM, load, save
from gpusvm.evaluation import choose_threshold, evaluate
from gpusvm.io import Preparation
from tests.bare import ROOT
from tests.reference import blobs, dense
from tests.stored import FIXTURES, PICKLES, outputs

X, y = blobs(150)
SIGN = 2 * y - 1
OURS = [case for case in PICKLES if case != "search"]


def fitted(case):
    model, rows, labels = PICKLES[case]
    return clone(model).fit(rows, labels), rows


def assert_same_outputs(found, expected, rows):
    assert type(found) is type(expected)
    for method, values in outputs(expected, rows).items():
        assert_array_equal(dense(getattr(found, method)(rows)), dense(values))


@pytest.mark.parametrize("case", OURS)
def test_a_pickle_names_no_class_of_ours_but_the_estimator_and_loses_nothing(case, tmp_path):
    model, rows = fitted(case)
    model.note, named = "the user's own", []

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.extend([name] * (not module.startswith(("numpy", "builtins"))))
            return super().find_class(module, name)

    joblib.dump(model, tmp_path / "model")
    for twin in (
        Reader(io.BytesIO(pickle.dumps(model))).load(),
        joblib.load(tmp_path / "model", "r"),
        copy.deepcopy(model),
    ):
        assert_same_outputs(twin, model, rows)
        assert vars(twin).keys() == vars(model).keys() and twin.note == model.note and repr(twin) == repr(model)
    assert named == [type(model).__name__]


@pytest.mark.parametrize("case", ["svc", "preparation"])
def test_a_pickle_from_a_later_release_is_refused(case):
    model = fitted(case)[0]
    with pytest.raises(ValueError, match="Upgrade gpusvm"):
        clone(model).__setstate__(model.__getstate__() | {"version": 99})


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_skops_holds_any_pipeline_and_needs_trust_in_our_classes_only(layout):
    model = make_pipeline(Preparation(), PCA(3) if layout is np.asarray else Normalizer(), SVC(probability=True))
    rows = layout(np.hstack([X, np.zeros((150, 2000))]) if layout is sp.csr_matrix else X)
    stored = skops.io.dumps(model.fit(rows, y))
    unknown = skops.io.get_untrusted_types(data=stored)
    assert unknown == ["gpusvm.estimators.classifiers.SVC", "gpusvm.io.preparation.Preparation"]
    assert_same_outputs(skops.io.loads(stored, trusted=unknown), model, rows)


def version_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("document.json"))["version"]


@pytest.mark.parametrize(
    "model", [SVC(), make_pipeline(Normalizer("l1"), SVC(probability=True)), OneClassSVM()], ids=str
)
@pytest.mark.parametrize("label", [None, -1, 1])
def test_a_file_holds_a_threshold_and_a_normalizer(model, label, tmp_path):
    model = clone(model).fit(X, SIGN)
    cut = choose_threshold(model, X, SIGN, "sensitivity", at_least=1, pos_label=label, cv="prefit")
    save(cut, tmp_path / "cut")
    save(model, tmp_path / "plain")
    loaded = load(tmp_path / "cut")
    assert_same_outputs(loaded, cut, X)
    assert loaded.threshold == cut.threshold and (loaded.predict(X) != model.predict(X)).any()
    assert [version_of(tmp_path / name) for name in ("cut", "plain")] == [3, 3]


def test_stored_state_of_version_2_opens():
    """The fixtures must never be rewritten."""
    rows, recorded = PICKLES["svc"][1], json.loads((FIXTURES / "v2-results.json").read_text())
    for name, model in (
        ("file", load(FIXTURES / "v2-threshold.gpusvm")),
        ("pickle", joblib.load(FIXTURES / "v2-sparse.joblib")),
    ):
        assert model.predict(rows).tolist() == recorded[name]["predict"]
        assert_allclose(model.decision_function(rows), recorded[name]["decision_function"], atol=1e-9)


@pytest.mark.parametrize("at_least", [0, 0.8, 0.95, 1])
def test_the_precision_rule_finds_the_most_rows_at_that_precision(at_least):
    model = SVC(C=0.1).fit(X[::2], y[::2])
    said = choose_threshold(model, X, y, "precision", at_least=at_least, cv="prefit").predict(X)
    precision, recall, _ = metrics.precision_recall_curve(y, model.decision_function(X))
    assert metrics.precision_score(y, said) >= at_least
    assert metrics.recall_score(y, said) == pytest.approx(recall[precision >= at_least].max())


def test_a_precision_that_no_threshold_has_is_an_error():
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match="No threshold has a precision"):
        choose_threshold(model, X, 1 - y, "precision", at_least=0.9, cv="prefit")


@pytest.mark.parametrize(
    "model", [OneClassSVM(), IsolationForest(n_estimators=20, random_state=0)], ids=["ours", "any"]
)
def test_a_one_class_models_threshold_detects_outliers(model):
    rows, truth = np.vstack([X, 4 * X[:20]]), np.repeat([1, -1], [150, 20])
    cut = choose_threshold(clone(model).fit(X), rows, truth, "specificity", at_least=0.98, cv="prefit")
    said = pickle.loads(pickle.dumps(cut)).predict(rows)
    assert cut.pos_label == -1 and np.mean(said[:150] == 1) >= 0.98 and np.mean(said[150:] == -1) > 0.8
    assert evaluate(cut, rows, truth).to_dict()["metrics"]["accuracy"] == pytest.approx(np.mean(said == truth))


@pytest.mark.parametrize("model", [SVC(probability=True), SVR(kernel="linear"), OneClassSVM()], ids=str)
def test_a_dense_model_predicts_sparse_rows(device, model, monkeypatch):
    monkeypatch.setattr("gpusvm.fitting.outputs.DENSE_VALUES", 20 * X.shape[1])
    model = clone(model).set_params(device="cpu").fit(X + 5, np.arange(150) % 3).set_params(device=device)
    for method, values in outputs(model, rows := np.maximum(X[:50], 0)).items():
        assert_allclose(getattr(model, method)(sp.coo_matrix(rows)), values, atol=1e-12)


def test_a_preparation_names_its_columns_and_gives_tables(tmp_path):
    table = pd.DataFrame({"c": ["r", None, "g"] * 50, "w": X[:, 0], "k": y}, index=range(5, 155))
    model = make_pipeline(Preparation(drop=["k"]), SVC()).set_output(transform="pandas").fit(table, y)
    prepared = model[0].transform(table)
    assert list(prepared) == list(model[1].feature_names_in_) == ["w", "c_g", "c_r", "c_nan"]
    assert prepared.index.equals(table.index) and prepared["c_nan"].sum() == 50
    save(model, tmp_path / "model")
    assert load(tmp_path / "model")[0].transform(table).equals(prepared)
    wide = Preparation().set_output(transform="pandas").fit_transform(sp.identity(30, format="csr"))
    assert list(wide)[:2] == ["x0", "x1"]
    with pytest.raises(ValueError, match="input_features"):
        model[0].get_feature_names_out(["a", "b", "c"])


def test_patching_and_its_undoing():
    theirs = svm.SVR().fit(X, y)
    try:
        for _ in range(2):
            gpusvm.patch_sklearn()
        assert all(getattr(svm, name) is getattr(gpusvm, name) for name in gpusvm.accel.NAMES)
        assert type(pickle.loads(pickle.dumps(theirs))) is type(theirs) is type(SVR.from_sklearn(theirs).to_sklearn())
    finally:
        gpusvm.unpatch_sklearn()
    assert svm.SVR is type(theirs)


SCRIPT = """
import sys
from imblearn.over_sampling import SVMSMOTE
from beside import X, y
sampler = SVMSMOTE(random_state=0)
print(sys.argv[1:], __name__, sampler.fit_resample(X, y)[1].sum() > 100, type(sampler.svm_estimator_).__module__)
sys.exit(7)
"""


@pytest.mark.parametrize("words", [["job/script.py"], ["-m", "script"]], ids=["script", "module"])
def test_accel_runs_a_third_partys_svm(words, tmp_path, monkeypatch):
    (job := tmp_path / "job").mkdir()
    (job / "script.py").write_text(SCRIPT)
    (job / "beside.py").write_text(
        "import sklearn.datasets as d\nX, y = d.make_classification(200, weights=[0.8], random_state=0)"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command, folder = [sys.executable, "-m", "gpusvm.accel", *words, "-m", "x"], job if "-m" in words else tmp_path
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("['-m', 'x'] __main__ True gpusvm.estimators.classifiers\n", 7), (
        done.stderr
    )
