"""What a scoring job asks of the commands."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.svm import SVR

import gpusvm
from gpusvm.cli import main
from gpusvm.cli.predicting import estimates
from gpusvm.evaluation import choose_threshold
from gpusvm.io import read_libsvm_model
from tests.stored import FIXTURES, HEIGHT, X, y

IDS = ["007", "NA", "a;b ", "=1+1", "12345678901234567890", "", *map(str, range(54))]
TABLE = pd.DataFrame(X, columns=list("abcd"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(kind=np.array(list("xyz"))[y]).to_csv("train.csv", index=False)
    TABLE.assign(id=IDS).to_csv("new.csv", index=False)
    dump_svmlight_file(X, y, "classes.txt", zero_based=False)
    dump_svmlight_file(X, HEIGHT, "heights.txt", zero_based=False)

    def run(line, status=0, stdin=None):
        if stdin:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(stdin).read_bytes())))
        assert main(line.split()) == status
        return capsys.readouterr()

    run("train --target kind train.csv model")
    return run


def cells(text):
    return np.array(list(csv.reader(io.StringIO(text))))


def test_scores_and_kept_columns_from_standard_input(run):
    text = run("predict --scores --keep id --keep a - model -", stdin="new.csv").out
    table = cells(text)
    assert table[0].tolist() == ["id", "a", "kind", "score(x)", "score(y)", "score(z)"]
    assert table[1:, 0].tolist() == [f"'{cell}" if cell.startswith("=") else cell for cell in IDS]
    assert_array_equal(table[1:, 1].astype(float), X[:, 0])
    assert_allclose(table[1:, 3:].astype(float), gpusvm.load("model").decision_function(TABLE))
    assert text == run("predict --scores --keep id --keep a new.csv model").out
    fields = json.loads(run("predict --json --scores --keep id new.csv model").out)
    assert fields["kept"] == {"id": IDS} and np.shape(fields["scores"]) == (60, 3)


def test_a_kept_column_may_be_the_label_or_one_that_a_bare_model_doesnt_know(run):
    assert cells(run("predict --keep kind train.csv model").out)[0].tolist() == ["kind", "predicted kind"]
    gpusvm.save(model := gpusvm.SVR().fit(TABLE, HEIGHT), "bare")
    assert_allclose(cells(run("predict --keep id new.csv bare").out)[1:, 1].astype(float), model.predict(TABLE))
    assert "no column 'nope'" in run("predict --keep nope train.csv model", 1).err


def test_standard_input_trains_too_and_errors_name_it(run):
    assert run("train -v 3 -", stdin="classes.txt").out == run("train -v 3 classes.txt").out
    assert "give MODEL" in run("train -", 2, "classes.txt").err
    assert "error: standard input:" in run("train - other", 1, "train.csv").err


def test_a_one_class_model_ranks_rows(run):
    run("train -s one-class classes.txt novel")
    found = np.loadtxt(io.StringIO(run("predict --scores classes.txt novel").out))
    assert_allclose(found[:, 1], gpusvm.load("novel").decision_function(X))


def test_a_saved_threshold_decides_in_every_command(run):
    model = gpusvm.SVC(probability=True).fit(X, y == 1)
    dump_svmlight_file(X, y == 1, "two.txt", zero_based=False)
    gpusvm.save(cut := choose_threshold(model, X, y == 1, "sensitivity", at_least=1, cv="prefit"), "cut")
    assert (cut.predict(X) != model.predict(X)).any()
    for flags in "", "-b 1":
        assert json.loads(run(f"predict --json {flags} two.txt cut").out)["predictions"] == cut.predict(X).tolist()
    assert json.loads(run("evaluate --json two.txt cut").out)["metrics"]["accuracy"] == pytest.approx(
        cut.score(X, y == 1)
    )
    assert json.loads(run("info --json cut").out)["threshold"] == cut.threshold
    assert "threshold" in run("export cut out", 1).err


def test_train_writes_libsvms_format_or_says_why_not_before_it_fits(run, monkeypatch):
    run("train --libsvm classes.txt direct")
    run("train classes.txt ours")
    run("export ours exported")
    assert Path("direct").read_text() == Path("exported").read_text()
    monkeypatch.setattr(gpusvm.SVC, "fit", None)
    for flags, reason in [
        ("--target kind train.csv", "preparation"),
        ("--no-scale --target kind train.csv", "integers"),
        ("-t cosine classes.txt", "cosine"),
    ]:
        assert reason in run(f"train --libsvm {flags} out", 1).err


def test_a_regressions_error_scale(run):
    run("train --libsvm -s 3 -b 1 -e 1e-6 heights.txt heights")
    errors = HEIGHT - cross_val_predict(
        SVR(gamma="auto", tol=1e-6), X, HEIGHT, cv=KFold(5, shuffle=True, random_state=0)
    )
    said = run("predict -b 1 heights.txt heights out").out
    usual = np.abs(errors) <= 5 * np.sqrt(2) * np.abs(errors).mean()
    assert np.count_nonzero(~usual) == 1
    assert float(said.split("sigma=")[1].split()[0]) == pytest.approx(np.abs(errors[usual]).mean(), rel=1e-4)
    if shutil.which("svm-predict"):
        theirs = subprocess.run(
            ["svm-predict", "-b", "1", "heights.txt", "heights", "out"], capture_output=True, text=True
        )
        assert theirs.stdout == said


def test_one_class_probabilities_are_those_of_libsvm_3_37(run):
    """Fixtures: `svm-train -s 2 -n 0.3 -b 1 -e 1e-8` on these rows, and `svm-predict -b 1` on them × 1.1."""
    dump_svmlight_file(1.1 * X, y, "new.txt", zero_based=False)
    shutil.copy(FIXTURES / "libsvm-3.37-one-class.model", "theirs")
    run("predict -b 1 new.txt theirs out")
    assert Path("out").read_text() == (FIXTURES / "libsvm-3.37-one-class.out").read_text()
    run("train -s 2 -n 0.3 -b 1 -e 1e-8 classes.txt ours")
    run("export ours exported")
    ours, theirs = read_libsvm_model("exported"), read_libsvm_model("theirs")
    marks = estimates.stored(theirs, estimates.MARKS)
    # The rows on the boundary are all inside ours, and on either side of LIBSVM's, which shifts the quintiles.
    assert_allclose(estimates.stored(ours, estimates.MARKS), marks, atol=np.diff(marks).max())
    estimates.add_density_marks(theirs, theirs.decision_function(X))
    assert_allclose(estimates.stored(theirs, estimates.MARKS), marks, atol=1e-9)
    assert "5 rows on each side" in run("train -s 2 -n 0.01 -b 1 classes.txt ours").err


def test_tune_takes_grid_pys_ranges_and_draws_at_random(run):
    tried = json.loads(run("tune --json -log2c -1,3,2 -log2g 0,-2,-2 classes.txt").out)["tried"]
    assert [(one["C"], one["gamma"]) for one in tried] == [(C, gamma) for C in (0.5, 2, 8) for gamma in (0.25, 1)]
    line = "tune --json --random 7 -c 1,100 -log2g null classes.txt"
    first, again = (json.loads(run(line).out)["tried"] for _ in range(2))
    assert first == again and len({one["C"] for one in first if 1 < one["C"] < 100 and one["gamma"] == 0.25}) == 7
    for flags in "-log2c 1,5,-1", "-log2c 1,5", "-log2c 0,1,0", "-log2g 0,1,1e-9", "-c 1 -log2c 0,1,1":
        run(f"tune {flags} classes.txt", 2)


def test_tune_keeps_a_group_in_one_fold(run):
    """Each patient has four copies of one row, and a label that is noise."""
    copies = TABLE.assign(patient=range(60), sick=np.random.default_rng(0).permutation(60) % 2)
    pd.concat([copies] * 4).to_csv("visits.csv", index=False)
    line = "tune --json -c 100 -g 10 --target sick {} patient visits.csv visits"
    leaky, grouped = (json.loads(run(line.format(flag)).out) for flag in ("--drop", "--groups"))
    assert leaky["score"] > 0.9 > 0.7 > grouped["score"] and grouped["features"] == 4
    assert "no column 'x'" in run("tune --groups x classes.txt", 1).err
