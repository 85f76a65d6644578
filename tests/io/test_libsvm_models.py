"""LIBSVM's model files, against LIBSVM's own programs."""

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import confusion_matrix

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.evaluation import evaluate
from gpusvm.io import read_libsvm_model, write_libsvm_model
from tests.reference import blobs, gram

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's programs")
X, y = blobs(700, 5)
X = X.round(3)
y = np.array([7, -3, 2, 9, 0])[np.where(np.arange(700) % 2, y, np.arange(700) % 5)]  # noisy, so that votes tie
TRAIN = slice(200)
SMALL = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0.5\nlabel 1 -1\nnr_sv 1 1\nSV\n1 2:1\n-1 \n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X[TRAIN], y[TRAIN], "train", zero_based=False)
    dump_svmlight_file(X, y, "test", zero_based=False)


def svm_predict(*flags):
    subprocess.run(["svm-predict", "-q", *flags, "test", "model", "out"], check=True)
    return np.loadtxt("out", skiprows=len(flags) // 2)


@needs_libsvm
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("cls", [SVC, NuSVC, OneClassSVM, SVR, NuSVR])
def test_libsvm_predicts_with_our_model(cls, kernel):
    params = {"nu": 0.9} if cls is NuSVC else {}
    model = cls(kernel=kernel, gamma=0.02, coef0=0.3, **params).fit(X[TRAIN], y[TRAIN])
    write_libsvm_model(model, "model")
    assert_allclose(svm_predict()[200:], model.predict(X[200:]), atol=1e-9)


@needs_libsvm
@pytest.mark.parametrize("kernel", "0123")
@pytest.mark.parametrize("svm_type", "01234")
def test_we_predict_with_libsvms_model(svm_type, kernel):
    subprocess.run(["svm-train", "-q", "-s", svm_type, "-t", kernel, "-r", "0.3", "train", "model"], check=True)
    expected, model = svm_predict()[200:], read_libsvm_model("model")
    gpusvm.save(model, "own")
    assert_allclose(gpusvm.load("own").predict(X[200:]), expected, atol=1e-9)
    write_libsvm_model(gpusvm.load("own"), "model")
    assert_allclose(svm_predict()[200:], expected, atol=1e-9)


@needs_libsvm
def test_probabilities_both_ways():
    subprocess.run(["svm-train", "-q", "-b", "1", "train", "model"], check=True)
    listed = np.array(list(dict.fromkeys(y)))
    assert_allclose(
        read_libsvm_model("model").predict_proba(X), svm_predict("-b", "1")[:, 1 + listed.argsort()], atol=3e-3
    )
    model = SVC(probability=True).fit(X[TRAIN], y[TRAIN])
    write_libsvm_model(model, "model")
    assert_allclose(svm_predict("-b", "1")[:, 1:], model.predict_proba(X), atol=3e-3)


@needs_libsvm
def test_a_regressions_error_scale_is_carried_along():
    subprocess.run(["svm-train", "-q", "-s", "3", "-b", "1", "train", "model"], check=True, capture_output=True)
    write_libsvm_model(read_libsvm_model("model"), "again")
    with open("model") as first, open("again") as second:
        assert [line for line in first if "probA" in line] == [line for line in second if "probA" in line] != []


@needs_libsvm
def test_a_precomputed_kernel():
    values = gram(X, X[TRAIN], gamma=0.1)
    dump_svmlight_file(np.c_[1 + np.arange(700), values], y, "test", zero_based=True)
    model = SVC(kernel="precomputed").fit(values[TRAIN], y[TRAIN])
    write_libsvm_model(model, "model")
    assert_array_equal(svm_predict(), model.predict(values))
    assert_array_equal(read_libsvm_model("model", n_features=200).predict(values), model.predict(values))


@pytest.mark.parametrize("save", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_worked_by_hand(tmp_path, save):
    (tmp_path / "model").write_bytes(save(SMALL))
    model = read_libsvm_model("model")
    assert model.classes_.tolist() == [-1, 1]
    assert model.decision_function([[9, 2], [9, 0]]).tolist() == [1.5, -0.5]
    assert read_libsvm_model("model", zero_based=True).n_features_in_ == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1 \n", "", "2 lines"),
        ("rho 0.5", "rho 0.5 1", "rho should have 1"),
        ("rho", "bias", "unknown key 'bias'"),
        ("nr_sv 1 1", "nr_sv 1 2", "doesn't add up"),
        ("2:1", "0:1", "zero_based=True"),
        ("2:1", "2:nan", "isn't finite"),
        ("2:1", "1000000000000:1", "corrupt|columns"),
        ("svm_type c_svc", "1 1:1", "not a LIBSVM model"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "model").write_text(SMALL.replace(old, new))
    with pytest.raises(ValueError, match=message):
        read_libsvm_model("model")


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [({"kernel": "exponential"}, y, "exponential"), ({"multi_class": "ovr"}, y, "rest"), ({}, y > 0, "unlike False")],
)
def test_what_the_format_cannot_hold_is_named(params, labels, message):
    with pytest.raises(ValueError, match=f"can't be put in LIBSVM's format.*{message}"):
        write_libsvm_model(SVC(**params).fit(X, labels), "model")


@needs_libsvm
def test_a_report_breaks_ties_as_the_imported_model_does():
    subprocess.run(["svm-train", "-q", "-c", "100", "train", "model"], check=True)
    model = read_libsvm_model("model")
    assert (model.predict(X) != model.to_sklearn().predict(X)).any()
    assert_array_equal(evaluate(model, X, y).confusion_matrix, confusion_matrix(y, svm_predict()))
