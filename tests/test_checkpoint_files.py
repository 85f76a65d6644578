"""Which job a checkpoint belongs to, and which drafts are removed."""

import errno
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import Mock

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


@unix
@pytest.mark.parametrize("resume", [True, False])
def test_only_a_killed_writers_draft_is_removed(resume, tmp_path):
    path = tmp_path / "state"
    journal(path, 1).write("work")
    with writing(path) as live:
        kept = set(tmp_path.iterdir())
        for file in kept:
            os.utime(file, (0, 0))  # however long it has been at work
        with writing(path) as killed:
            killed.kill()
        assert len(list(tmp_path.iterdir())) == 3
        if resume:
            journal(path, 1)
        else:
            with atomic_write(path) as file:
                file.write(b"first")
        assert set(tmp_path.iterdir()) == kept
        live.communicate("last\n")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("last", [path])


@pytest.mark.parametrize("locks", [True, pytest.param(False, marks=unix)])
def test_two_writers_in_one_process(locks, tmp_path, monkeypatch):
    if not locks:
        monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    with atomic_write(tmp_path / "a") as outer, atomic_write(tmp_path / "a") as inner:
        outer.write(b"outer")
        inner.write(b"inner")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["outer"]


def test_a_draft_without_a_lock_must_be_a_day_old(tmp_path):
    hours = {".gpusvm-0123456789ab.tmp": 25, ".gpusvm-ba9876543210.tmp": 23, ".gpusvm-notes.tmp": 99}
    for name, age in hours.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - 3600 * age,) * 2)
    journal(tmp_path / "state", 1)
    assert sorted(os.listdir(tmp_path)) == [".gpusvm-ba9876543210.tmp", ".gpusvm-notes.tmp", "state"]
