"""Models in ONNX's format, run by onnxruntime."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernel_matrix, load, save
from gpusvm.backends.kernel import BY_NAME
from gpusvm.cli import main
from gpusvm.evaluation import choose_threshold
from gpusvm.io import Preparation, read_libsvm_model, register_onnx_converters, write_libsvm_model, write_onnx_model
from gpusvm.model_selection import GridSearchCV
from tests.bare import ROOT
from tests.reference import blobs

X, y = blobs(120, columns=8, classes=4)
X, WORDS = np.abs(X), np.array(["b", "a", "ü", "c"])[y]
NEW = np.vstack([X[:40] * 1.1, np.zeros(8)])


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    register_onnx_converters()


def run(graph, rows):
    graph = onnx.load(graph) if isinstance(graph, str) else graph
    onnx.checker.check_model(graph)
    feed = rows if isinstance(rows, dict) else {"X": rows}
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feed)


def check(model, rows, found, tolerance=1e-9):
    said = model.predict(rows)
    if len(found) == 1:
        return assert_allclose(found[0].reshape(said.shape), said, atol=tolerance)
    assert_array_equal(found[0].reshape(said.shape), said)
    scores = model.predict_proba(rows) if hasattr(model, "predict_proba") else model.decision_function(rows)
    assert_allclose(found[1][:, -1] if scores.ndim == 1 else found[1], scores, atol=tolerance)


CASES = [
    *((SVC(kernel=name, coef0=0.3), y) for name in BY_NAME if name != "precomputed"),
    (SVC(), y > 1),
    (SVC(kernel="linear"), y % 2 * 7.0),
    (SVC(kernel="poly", degree=0), y),
    (SVC(break_ties=True), WORDS),
    (SVC(probability=True, random_state=0), WORDS),
    (SVC(probability=True, random_state=0), y % 2),
    (SVC(probability=True, random_state=0, class_weight={1: 0}), y),
    (SVC(probability=True, random_state=0, multi_class="ovr"), y),
    (SVC(probability=True, random_state=0), np.column_stack([y % 2, y // 2])),
    (SVC(multi_class="ovr"), y),
    (NuSVC(), y % 3),
    (SVR(), X[:, 0]),
    (SVR(epsilon=100), X[:, 0]),
    (NuSVR(), X[:, :3]),
    (OneClassSVM(), None),
]


@pytest.mark.parametrize(("model", "target"), CASES, ids=[f"{k} {model}" for k, (model, _) in enumerate(CASES)])
def test_every_kind_of_model_predicts_as_here(model, target):
    model = clone(model).fit(X, target)
    tolerance = 1e-6 if model.kernel == "exponential" else 1e-9
    check(model, NEW, run(to_onnx(model, NEW, options={"zipmap": False}), NEW), tolerance)


def test_sparse_given_distant_and_imported_models():
    gram = kernel_matrix(X)
    write_libsvm_model(SVC().fit(X, y), "libsvm")
    for model, rows in [
        (SVC().fit(sp.csr_array(X), y), NEW),
        (SVC(kernel="precomputed").fit(gram, y), gram),
        (SVC().fit(X + 1e7, y), NEW + 1e7),
        (read_libsvm_model("libsvm"), NEW),
    ]:
        check(model, rows, run(to_onnx(model, rows), rows), 1e-7)


@pytest.mark.parametrize(
    "step", [StandardScaler(), MinMaxScaler(), MaxAbsScaler(), Normalizer(), PCA(3), Preparation()], ids=str
)
def test_a_pipeline_in_float32_has_skl2onnx_outputs(step):
    model, rows = make_pipeline(clone(step), SVC(probability=True, random_state=0)).fit(X, WORDS), np.float32(NEW[:-1])
    labels, tables = run(to_onnx(model, rows), rows)
    check(model, rows, [labels, np.array([[row[name] for name in model.classes_] for row in tables])], 1e-4)
    write_onnx_model(model, "model.onnx", double=True)
    check(model, NEW[:-1], run("model.onnx", NEW[:-1]), 1e-6)


@pytest.mark.parametrize("flags", ["", "--double"])
def test_export_holds_a_tables_preparation(flags):
    table = pd.DataFrame({"bill length": X[:, 0] * 100, "1": X[:, 1], "id": range(120), "kind": WORDS})
    table["island"], table["wet"] = np.array(["x", "é", None], object)[np.arange(120) % 3], y % 2 == 0
    table.loc[::7, "1"] = np.nan
    table.to_csv("table.csv", index=False)
    assert main(["train", "--target=kind", "--drop=id", "table.csv", "model"]) == 0
    assert main(["export", "model", "model.onnx", *flags.split()]) == 0
    table.loc[0, "island"] = "unseen"
    columns = [table[name].to_numpy(float if flags else np.float32) for name in ("bill length", "1")]
    columns += [table[name].fillna("").astype(str).to_numpy(object) for name in ("island", "wet")]
    names = [x.name for x in onnx.load("model.onnx").graph.input]
    assert names == ["bill length", "1", "island", "wet"]
    with pytest.warns(UserWarning, match="unseen"):
        check(
            load("model"), table, run("model.onnx", {n: c[:, None] for n, c in zip(names, columns, strict=True)}), 1e-4
        )


@pytest.mark.parametrize("label", [-1, 1])
@pytest.mark.parametrize("model", [SVC(), SVC(probability=True), OneClassSVM()], ids=str)
def test_export_holds_a_threshold(model, label):
    truth = 2 * (y % 2) - 1
    model = make_pipeline(StandardScaler(), clone(model)).fit(X, truth)
    cut = choose_threshold(model, X, truth, "sensitivity", at_least=1, pos_label=label, cv="prefit")
    save(cut, "model")
    assert main(["export", "--double", "model", "model.onnx"]) == 0
    assert_array_equal(run("model.onnx", X)[0].ravel(), cut.predict(X))
    assert (cut.predict(X) != model.predict(X)).any()


def test_what_onnx_cant_hold_is_refused_with_the_reason():
    wide = sp.hstack([sp.csr_array(X), sp.csr_array((120, 10**7))], "csr")
    for model, reason in [
        (SVC(kernel=lambda a, b: a @ b.T).fit(X, y), "Python code"),
        (SVC().fit(wide, y), "2 GB"),
        (SVC().fit(X, y * 1e30), "integers or text"),
    ]:
        with pytest.raises(ValueError, match=reason):
            write_onnx_model(model, "model.onnx")
    with pytest.raises(ValueError, match="target_opset"):
        to_onnx(SVC().fit(X, y), X, target_opset=12)


@pytest.mark.parametrize("kernel", ["laplacian", "chi2", "intersection"])
@pytest.mark.parametrize("step", [StandardScaler(with_mean=False), *map(Normalizer, ["l1", "l2", "max"])], ids=str)
def test_any_kernel_follows_a_scaler_and_takes_a_zero_row(kernel, step):
    write_onnx_model(model := make_pipeline(clone(step), SVC(kernel=kernel)).fit(X, y), "m.onnx", double=True)
    check(model, NEW, run("m.onnx", NEW))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("model", [SVC(), SVR(kernel="linear")], ids=str)
def test_a_row_that_is_not_finite_is_refused(model, value):
    write_onnx_model(clone(model).fit(X, y), "m.onnx", double=True)
    with pytest.raises(Exception, match="Input_contains_NaN_or_infinity"):
        run("m.onnx", np.where(np.arange(8) == 3, value, NEW))


@pytest.mark.parametrize("steps", [[Preparation()], [StandardScaler()], [MinMaxScaler()], []], ids=str)
def test_dates_get_a_float64_input(steps):
    days = 20240101.0 + np.arange(100)[:, None] % 28
    model = make_pipeline(*map(clone, steps), SVC(gamma=300, C=10)).fit(days, days[:, 0] % 7 > 4)
    write_onnx_model(model, "m.onnx")
    check(model, days, run("m.onnx", days), 1e-5)


def test_a_column_may_have_the_name_of_an_output():
    table = pd.DataFrame(X[:, :3], columns=["label", "scores", "constant"])
    write_onnx_model(model := make_pipeline(Preparation(), SVC()).fit(table, y), "m.onnx", double=True)
    check(model, table, run("m.onnx", {name: table[[name]].to_numpy() for name in table}))


@pytest.mark.parametrize("labels", [WORDS, y % 2], ids=["words", "two"])
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(SVC()),
        CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC(probability=True)), method="isotonic"),
        make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(), ensemble=False)),
        OneVsRestClassifier(SVC()),
        OneVsRestClassifier(make_pipeline(StandardScaler(), SVC(probability=True))),
        GridSearchCV(SVC(), {"C": [1, 2]}),
    ],
    ids=["sigmoid", "isotonic", "piped", "rest", "rest with probabilities", "search"],
)
def test_wrappers_and_searches(model, labels):
    write_onnx_model(model := clone(model).fit(X, labels), "m.onnx", double=True)
    check(model, NEW, run("m.onnx", NEW))


def test_several_labels_against_the_rest():
    model = OneVsRestClassifier(SVC()).fit(X, np.column_stack([y % 2, y // 2, y == 1]))
    write_onnx_model(model, "m.onnx", double=True)
    check(model, NEW, run("m.onnx", NEW))


@pytest.mark.parametrize("rows", [0, 1, 7, 41])
def test_rows_go_through_in_blocks(monkeypatch, rows):
    model = SVC(kernel="laplacian").fit(X, y)
    monkeypatch.setattr("gpusvm.io.onnx.functions.BLOCK_VALUES", 7 * model.support_.size)
    write_onnx_model(model, "m.onnx", double=True)
    assert "Scan" in {node.op_type for node in onnx.load("m.onnx").graph.node}
    assert_allclose(run("m.onnx", NEW[:rows])[1], model.decision_function(NEW)[:rows], atol=1e-9)


@pytest.mark.parametrize("first", ["import skl2onnx", "", "from gpusvm.io.onnx import converters"])
def test_a_patched_script_converts_its_model(first):
    script = f"""
import gpusvm, numpy as np
{first if first == "import skl2onnx" else ""}
gpusvm.patch_sklearn()
{first}
from sklearn.svm import SVC
from skl2onnx import to_onnx
if {"converters" in first}:
    converters.register()
X = np.eye(4, dtype="float32")
assert SVC is gpusvm.SVC and to_onnx(SVC().fit(X, [0, 1, 0, 1]), X).graph.node
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize("wrapper", [clone, CalibratedClassifierCV, lambda model: GridSearchCV(model, {"svc__C": [2]})])
@pytest.mark.parametrize("place", [0, 1])
def test_samplers_are_passed_over(wrapper, place):
    steps = [StandardScaler(), SVC()]
    steps.insert(place, RandomOverSampler(random_state=0))
    model = wrapper(make_sampling_pipeline(*steps)).fit(X, np.minimum(y, 2))
    write_onnx_model(model, "m.onnx", double=True)
    assert_array_equal(onnxruntime.InferenceSession("m.onnx").run(None, {"X": NEW})[0], model.predict(NEW))
