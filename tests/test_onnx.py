"""Models in ONNX's format, run by onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernel_matrix, load, save
from gpusvm.backends.kernel import BY_NAME
from gpusvm.cli import main
from gpusvm.evaluation import choose_threshold
from gpusvm.io import Preparation, read_libsvm_model, register_onnx_converters, write_libsvm_model, write_onnx_model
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
    cut = choose_threshold(model, X, truth, "sensitivity", at_least=1, pos_label=label)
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
