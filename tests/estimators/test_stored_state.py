"""What released versions stored opens whole: pickles, model files and checkpoints."""

import gzip
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpusvm import load
from gpusvm.model_selection.study import Study
from tests import stored
from tests.reference import dense
from tests.stored import FIXTURES, X, outputs, resumed

PICKLES = {1: stored.PICKLES, 2: stored.PICKLES | stored.SECOND_PICKLES, 3: stored.THIRD_CASES}
CHECKPOINTS = {1: stored.CHECKPOINTS, 2: stored.SECOND_CHECKPOINTS}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def recorded(release, kind, case):
    return json.loads((FIXTURES / f"v{release}-stored-results.json").read_text())[kind][case]


def unpickled(release, case):
    return pickle.loads(gzip.decompress((FIXTURES / f"v{release}-{case}.pickle.gz").read_bytes()))


def assert_same(found, expected, tolerance):
    if np.asarray(expected).dtype.kind == "f":
        assert_allclose(np.reshape(dense(found), np.shape(expected)), expected, atol=tolerance)
    else:
        assert_array_equal(dense(found), expected)


def assert_as_recorded(model, rows, record):
    for name, value in record["attributes"].items():
        assert_same(getattr(model, name), value, 0)
    # The second release stored these few rows' values from NumPy, which computes in float64 whatever is asked for.
    tolerance = 1e-5 if getattr(model, "prediction_precision", "") == "float32" else 1e-9
    for copy in model, pickle.loads(pickle.dumps(model)):
        found = outputs(copy, rows)
        for method, value in record["outputs"].items():
            assert_same(np.asarray(found[method])[:10], value, tolerance)


@pytest.mark.parametrize(("release", "case"), [(release, case) for release in PICKLES for case in PICKLES[release]])
def test_a_pickle_opens_whole(release, case):
    fresh, rows, labels = PICKLES[release][case]
    model = unpickled(release, case)
    assert repr(model) == repr(fresh)
    assert_as_recorded(model, rows, recorded(release, "pickles", case))
    for method, value in outputs(model.fit(rows, labels), rows).items():
        assert_array_equal(value, getattr(clone(fresh).fit(rows, labels), method)(rows))


def test_a_pickled_threshold_of_a_one_class_model_opens():
    assert_as_recorded(unpickled(2, "detector"), X, recorded(2, "pickles", "detector"))


@pytest.mark.parametrize("case", stored.SECOND_FILES)
def test_a_model_file_of_the_second_release_opens_whole(case):
    assert_as_recorded(load(FIXTURES / f"v2-{case}.gpusvm"), PICKLES[2][case][1], recorded(2, "files", case))


@pytest.mark.parametrize("case", stored.THIRD_CASES)
def test_a_model_file_of_the_third_release_opens_whole(case):
    assert_as_recorded(load(FIXTURES / f"v3-{case}.gpusvm"), PICKLES[3][case][1], recorded(3, "pickles", case))


@pytest.mark.parametrize(
    ("release", "case"),
    [(release, case) for release in CHECKPOINTS for case in CHECKPOINTS[release] if case != "search"],
)
def test_a_fits_checkpoint_resumes(release, case, tmp_path):
    fresh, labels = CHECKPOINTS[release][case]
    model = resumed(case, fresh, tmp_path, release)
    values = getattr(model, "decision_function", model.predict)(X)
    assert_same(values[:10], recorded(release, "checkpoints", case), 5e-3)
    assert np.sum(model.n_iter_) < np.sum(clone(fresh).fit(X, labels).n_iter_)


@pytest.mark.parametrize("release", CHECKPOINTS)
def test_a_searchs_checkpoint_resumes(release, tmp_path, monkeypatch):
    scored, score = [], Study._scored
    monkeypatch.setattr(Study, "_scored", lambda *args: scored.append(1) or score(*args))
    search = resumed("search", CHECKPOINTS[release]["search"][0], tmp_path, release)
    assert_same(search.cv_results_["mean_test_score"], recorded(release, "checkpoints", "search"), 1e-12)
    assert len(scored) == 8
