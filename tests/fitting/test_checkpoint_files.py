"""Which job a checkpoint belongs to, and which drafts are removed."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from gpusvm import SVC
from gpusvm.model_selection import GridSearchCV
from gpusvm.storage.atomic import atomic_write
from gpusvm.storage.journal import Journal
from tests.stored import CHECKPOINTS, X, resumed

unix = pytest.mark.skipif(os.name != "posix", reason="needs file locks")
WRITER = """
import runpy, sys
with runpy.run_path(sys.argv[1])["atomic_write"](sys.argv[2]) as file:
    print(flush=True)
    file.write(input().encode())
"""


def journal(path, parameters):
    return Journal(path, 0, {"parameters": parameters})


@pytest.mark.parametrize(
    ("written", "same"),
    [
        (SVC(C=1.0, coef0=-0.0), SVC(C=1, coef0=0)),
        (SVC(C=np.float32(1), gamma=np.float64(0.1), degree=np.int8(3)), SVC(C=1, gamma=0.1)),
        (SVC(class_weight={0.0: 2.0}, shrinking=np.True_), SVC(class_weight={np.int64(0): 2})),
        ([{"svm__C": C} for C in np.logspace(-1, 1, 3)], [{"svm__C": C} for C in (0.1, 1, 10.0)]),
    ],
)
def test_the_spelling_of_numbers_is_free(written, same, tmp_path):
    journal(tmp_path / "state", written).write("work")
    assert journal(tmp_path / "state", same).found == "work"


@pytest.mark.parametrize(
    ("written", "other"),
    [
        (SVC(C=1), SVC(C=1.5)),
        (SVC(C=1), SVC(C=np.inf)),
        (SVC(class_weight={0: 2}), SVC(class_weight={1: 2})),
        (TfidfVectorizer(max_df=1), TfidfVectorizer(max_df=1.0)),
    ],
)
def test_other_values_are_refused(written, other, tmp_path):
    journal(tmp_path / "state", written).write("work")
    with pytest.raises(ValueError, match="other parameters"):
        journal(tmp_path / "state", other)


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("whole", SVC(C=8.0, gamma=1, class_weight={1: 2.0})),
        ("point", SVC(C=8, gamma=np.float64(1), coef0=0, class_weight={1: 2})),
        (
            "search",
            GridSearchCV(SVC(), {"C": [1, 8], "gamma": np.array([0.5, 1])}, cv=3).set_params(estimator__coef0=0),
        ),
    ],
)
def test_the_first_releases_checkpoint_resumes_in_another_spelling(case, model, tmp_path):
    fresh, y = CHECKPOINTS[case]
    assert resumed(case, model, tmp_path).score(X, y) == resumed(case, fresh, tmp_path).score(X, y)


@contextmanager
def writing(path):
    """Another process, in the middle of a write."""
    command = [sys.executable, "-c", WRITER, sys.modules["gpusvm.storage.atomic"].__file__, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        yield child


@pytest.mark.parametrize("ending", ["write", "convergence"])
def test_a_killed_writers_draft_is_removed_but_not_that_of_another_file(ending, tmp_path):
    path = tmp_path / "state"
    journal(path, 1).write("work")
    with writing(tmp_path / "other") as live:
        with writing(path) as killed:
            killed.kill()
        assert len(os.listdir(tmp_path)) == 3
        journal(path, 1).write("more") if ending == "write" else journal(path, 1).remove()
        live.communicate("last\n")
    assert sorted(os.listdir(tmp_path)) == ["other", "state"][: 1 + (ending == "write")]
    assert (tmp_path / "other").read_text() == "last"


@unix
def test_of_two_writes_at_once_the_first_to_finish_stands(tmp_path):
    with atomic_write(tmp_path / "a") as outer, atomic_write(tmp_path / "a") as inner:
        outer.write(b"outer")
        inner.write(b"inner")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["inner"]


@unix
def test_a_draft_that_is_lost_otherwise_is_an_error(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(FileNotFoundError), atomic_write(tmp_path / "a"):
        next(tmp_path.glob(".gpusvm-*")).unlink()
    assert (tmp_path / "a").read_text() == "old"


def test_another_files_draft_must_be_a_day_old(tmp_path):
    hours = {".gpusvm-0123456789ab.tmp": 25, ".gpusvm-ba9876543210.tmp": 23, ".gpusvm-notes.tmp": 99}
    for name, age in hours.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - 3600 * age,) * 2)
    journal(tmp_path / "state", 1)
    assert sorted(os.listdir(tmp_path)) == [".gpusvm-ba9876543210.tmp", ".gpusvm-notes.tmp", "state"]


@pytest.mark.parametrize("noise", [0, 1])
def test_a_search_with_a_function_scores_one_fit_again_and_resumes_even_if_scores_vary(noise, tmp_path, monkeypatch):
    calls = []

    def scorer(model, X, y):
        calls.append(1)
        return {"accuracy": model.score(X, y) + noise * len(calls)}

    monkeypatch.setattr(Journal, "remove", lambda self: None)
    search = GridSearchCV(SVC(), {"C": [8, 1]}, scoring=scorer, refit=False, cv=3, checkpoint=tmp_path / "state")
    first, second = (search.fit(X, X[:, 0] > 0).cv_results_["mean_test_accuracy"].tolist() for _ in range(2))
    assert first == second and len(calls) == 6 + 1 + noise
