"""The commands against LIBSVM's own programs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, make_blobs
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm.cli import main

pytestmark = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs libsvm-tools")
X, CLASS = make_blobs(200, 4, centers=3, cluster_std=1.0, center_box=(-2, 2), random_state=0)
LABEL = np.array([7, -3, 2])[CLASS]
CASES = [
    "-s 0 -w7 3",
    "-s 1 -n 0.3 -t 1 -r 1",
    "-s 2 -n 0.2",
    "-s 3 -t 0 -p 0.5",
    "-s 4 -c 2",
    "-s 0 -b 1",
    "-s 1 -b 1",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ours(line):
    assert main(line.split()) == 0


def theirs(line):
    return subprocess.run(line.split(), check=True, capture_output=True, text=True).stdout


def assert_same(first, second, tolerance):
    first, second = (Path(name).read_text().splitlines() for name in (first, second))
    if first[0].startswith("labels"):
        assert first.pop(0) == second.pop(0)
        tolerance = 5e-3  # LIBSVM couples the pairs by an iteration that stops early
    np.testing.assert_allclose(np.loadtxt(first), np.loadtxt(second), atol=tolerance)


def check_both_ways(flags, capsys):
    b = "-b 1" if "-b 1" in flags else ""
    ours(f"train -q -e 1e-6 {flags} train our.model")
    ours("export our.model exported.model")
    theirs(f"svm-train -e 1e-6 {flags} train their.model")
    first = "our.model"
    if b:  # Only a model in LIBSVM's format takes its labels from the probabilities. These are the same in both.
        for first in "our.model", "exported.model":
            ours(f"predict {b} test {first} {first}.out")
        own, exported = (np.loadtxt(f"{name}.model.out", skiprows=1, ndmin=2) for name in ("our", "exported"))
        np.testing.assert_allclose(own[:, 1:], exported[:, 1:], atol=1e-5)
    for ours_reads, theirs_reads in (first, "exported.model"), ("their.model", "their.model"):
        capsys.readouterr()
        ours(f"predict {b} test {ours_reads} {ours_reads}.out")
        summary = theirs(f"svm-predict {b} test {theirs_reads} expected")
        assert_same(f"{ours_reads}.out", "expected", 1e-4)
        said = capsys.readouterr().out
        assert said == summary if "Accuracy" in summary else said[:24] == summary[:24]
    if not b:  # the flags mean the same, so the two fits agree
        assert_same("our.model.out", "their.model.out", 1e-2)


@pytest.mark.parametrize("flags", CASES)
def test_models_pass_both_ways(flags, capsys):
    dump_svmlight_file(X[:120], LABEL[:120], "train", zero_based=False)
    dump_svmlight_file(X[120:], LABEL[120:], "test", zero_based=False)
    check_both_ways(flags, capsys)


@pytest.mark.parametrize(("width", "zero_based"), [(2, False), (4, False), (4, True)])
def test_test_file_of_another_width(width, zero_based, capsys):
    dump_svmlight_file(X[:120, :3], LABEL[:120], "train", zero_based=zero_based)
    dump_svmlight_file(X[120:, :width], LABEL[120:], "test", zero_based=zero_based)
    check_both_ways("-s 3", capsys)


@pytest.mark.parametrize("svm_type", [0, 4])
def test_precomputed_rows_may_be_a_shuffled_subset(svm_type, capsys):
    table = np.column_stack([np.arange(1, 201), rbf_kernel(X, X[:120])])
    rows = np.random.default_rng(0).permutation(120)[:90]
    dump_svmlight_file(table[rows], LABEL[rows], "train")
    dump_svmlight_file(table[120:], LABEL[120:], "test")
    check_both_ways(f"-t 4 -s {svm_type}", capsys)


def test_plus_one_is_the_first_label(capsys):
    dump_svmlight_file(X, np.where(CLASS[0] == CLASS, -1, 1), "train", zero_based=False)
    ours("train -q -b 1 train")
    ours("predict -b 1 train train.model")
    theirs("svm-train -b 1 train their.model")
    theirs("svm-predict -b 1 train their.model expected")
    assert capsys.readouterr().out.splitlines()[0] == Path("expected").read_text().splitlines()[0]


def test_leave_one_out_is_reported_alike(capsys):
    dump_svmlight_file(X[:40], LABEL[:40], "train", zero_based=False)
    ours("train -q -v 40 train")
    assert capsys.readouterr().out == theirs("svm-train -q -v 40 train")
