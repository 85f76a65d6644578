"""Pickles and checkpoints that the first release wrote. The files in fixtures/ must never be rewritten."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.io import Preparation
from gpusvm.model_selection import GridSearchCV
from gpusvm.model_selection.jobs import Study
from tests.reference import dense

FIXTURES = Path(__file__).parent / "fixtures"
RESULTS = FIXTURES / "v1-stored-results.json"
# A checkpoint holds a digest of its data, so these are exact on every machine.
X = (np.arange(240) ** 3 % 101).reshape(60, 4) / 32 - 1.5
y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
HEIGHT = X[:, 0] * X[:, 1] + X[:, 2]
# Each pickle was fitted on the case of its name.
PICKLES = {
    "svc": (SVC(C=4), X, np.array(["b", "a", "ü"])[y]),
    "probability": (SVC(probability=True, random_state=0), X, y),
    "ovr": (SVC(multi_class="ovr", loss="squared_hinge", kernel="exponential"), X, y),
    "precomputed": (SVC(kernel="precomputed"), X @ X.T, y == 1),
    "sparse": (SVC(kernel="linear"), sp.csr_matrix(np.maximum(X, 0)), y),
    "nu_svc": (NuSVC(kernel="poly"), X, y),
    "svr": (SVR(), X + 100, HEIGHT),
    "nu_svr": (NuSVR(), sp.csr_array(X), HEIGHT),
    "one_class": (OneClassSVM(nu=0.2), X, None),
    "search": (GridSearchCV(SVC(), {"C": [1, 10]}, cv=3), X, y),
    "preparation": (
        Preparation(drop=["k"], target="kind"),
        pd.DataFrame({"w": np.where(y == 1, np.nan, X[:, 0]), "c": np.array(["red", "grün", None])[y], "k": y}),
        None,
    ),
}
# Each fit was stopped short by max_iter, and the search after four of its twelve scores.
CHECKPOINTS = {
    "whole": (SVC(C=8, gamma=1, coef0=0, class_weight={1: 2}), y),
    "point": (SVC(C=8.0, gamma=1.0, class_weight={1: 2.0}), y),
    "mixed": (SVR(C=8, gamma=np.float64(0.5), epsilon=0.0), HEIGHT),
    "one_class": (OneClassSVM(nu=0.2, gamma=1), None),
    "search": (GridSearchCV(SVC(), {"C": [1, 8], "gamma": np.array([0.5, 1])}, cv=3), y),
}
METHODS = "predict", "decision_function", "predict_proba", "score_samples", "transform"


def outputs(model, X):
    return {method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)}


def assert_same(found, recorded, tolerance):
    if np.asarray(recorded).dtype.kind == "f":
        assert_allclose(dense(found), recorded, atol=tolerance)
    else:
        assert_array_equal(dense(found), recorded)


def unpickled(case):
    return pickle.loads(gzip.decompress((FIXTURES / f"v1-{case}.pickle.gz").read_bytes()))


def resumed(case, model, folder):
    path = shutil.copy(FIXTURES / f"v1-{case}.checkpoint", folder / "state")
    model = clone(model).set_params(checkpoint=path).fit(X, CHECKPOINTS[case][1])
    assert not list(folder.iterdir())
    return model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("case", PICKLES)
def test_a_pickle_opens_whole(case):
    fresh, rows, labels = PICKLES[case]
    model, recorded = unpickled(case), json.loads(RESULTS.read_text())["pickles"][case]
    assert repr(model) == repr(fresh)
    for name, value in recorded["attributes"].items():
        assert_same(getattr(model, name), value, 0)
    for copy in model, pickle.loads(pickle.dumps(model)):
        found = outputs(copy, rows)
        for method, value in recorded["outputs"].items():
            assert_same(np.asarray(found[method])[:10], value, 1e-9)
    for method, value in outputs(model.fit(rows, labels), rows).items():
        assert_array_equal(value, getattr(clone(fresh).fit(rows, labels), method)(rows))


@pytest.mark.parametrize("case", [case for case in CHECKPOINTS if case != "search"])
def test_a_fits_checkpoint_resumes(case, tmp_path):
    fresh, labels = CHECKPOINTS[case]
    model = resumed(case, fresh, tmp_path)
    values = getattr(model, "decision_function", model.predict)(X)
    assert_same(values[:10], json.loads(RESULTS.read_text())["checkpoints"][case], 5e-3)
    assert np.sum(model.n_iter_) < np.sum(clone(fresh).fit(X, labels).n_iter_)


def test_a_searchs_checkpoint_resumes(tmp_path, monkeypatch):
    scored, score = [], Study._scored
    monkeypatch.setattr(Study, "_scored", lambda *args: scored.append(1) or score(*args))
    search = resumed("search", CHECKPOINTS["search"][0], tmp_path)
    assert_same(search.cv_results_["mean_test_score"], json.loads(RESULTS.read_text())["checkpoints"]["search"], 1e-12)
    assert len(scored) == 8
