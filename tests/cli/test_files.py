"""The command line on test files that differ from the training file, and its advice."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpusvm.cli.console import with_flags
from gpusvm.messages import argument
from tests.commands import NAMES, X, Y, files, run  # noqa: F401

# ruff: noqa: F811
SPELLINGS = {
    "bool.parquet": [False, True],
    "python.csv": ["False", "True"],
    "excel.csv": ["FALSE", "TRUE"],
    "whole.csv": [0, 1],
    "text.parquet": ["0", "1.0"],
    "float.parquet": [0.0, 1.0],
    "code.csv": ["00", "01"],
}


def write(name, labels, rows=X):
    table = pd.DataFrame(rows).add_prefix("x").assign(y=labels)
    table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)


@pytest.mark.parametrize("trained", SPELLINGS)
def test_labels_that_mean_the_same_match(run, trained):
    for name, labels in SPELLINGS.items():
        write(name, np.array(labels)[(Y == 0).astype(int)])
    run(f"train --target y {trained} m")
    for name in SPELLINGS:
        assert run(f"predict {name} m out") == ("Accuracy = 100% (150/150) (classification)\n", "")
        assert json.loads(run(f"evaluate --json {name} m").out)["metrics"]["accuracy"] == 1


def test_labels_that_the_model_tells_apart_stay_apart(run):
    write("a.csv", np.where(Y == 0, "007", "7"))
    write("b.parquet", np.full(150, 7))
    run("train --target y a.csv m")
    assert "(150/150)" in run("predict a.csv m out").out
    assert "(100/150)" in run("predict b.parquet m out").out


def test_an_unknown_label_leaves_the_others_matched(run):
    write("a.csv", (Y == 0).astype(int))
    write("b.csv", np.array(["1", "0", "other"])[Y])
    run("train --target y a.csv m")
    assert "(100/150)" in run("predict b.csv m out").out
    assert json.loads(run("evaluate --json b.csv m").out)["metrics"]["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("kind", "message"), [(0, "No label matches the model's"), (3, "must be numbers")])
def test_labels_that_cannot_match_are_named(run, kind, message):
    write("a.csv", Y)
    write("text.parquet", Y.astype(str))
    write("b.csv", NAMES[Y])
    run(f"train -s {kind} --target y a.csv m")
    assert run("predict text.parquet m out") == run("predict a.csv m out")
    for said in run("predict b.csv m out").err, run("evaluate b.csv m", 1).err:
        assert message in said and "'setosa'" in said
    assert len(Path("out").read_text().splitlines()) == 151


def test_a_weight_finds_its_label_by_meaning(run):
    write("a.csv", np.where(Y == 1, "TRUE", "FALSE"))
    assert not run("train -q --target y --weight true=1e-6 a.csv m").err
    assert "TRUE" not in run("predict a.csv m").out


@pytest.mark.parametrize(("target", "place"), [(2, 1), (-1, 6)])
def test_a_table_without_a_header(run, files, target, place):
    files.insert(0, "id", [f"r{i}" for i in range(150)])
    files.insert(place, "kind", files.pop("kind"))
    files.to_csv("named.csv", index=False)
    files.to_csv("all.data", index=False, header=False)
    files.drop(columns="kind").to_csv("new.data", index=False, header=False)
    run("train --target kind --drop id named.csv named")
    expected = run("predict named.csv named").out.replace("kind", "prediction")
    assert "(--header or --no-header)" in run(f"train --target {target} --drop 1 all.data m", 1).err
    run(f"train --no-header --target {target} --drop 1 all.data m")
    for arguments in "all.data", "new.data", f"--no-header --target {target} all.data":
        assert run(f"predict {arguments} m").out == expected
    assert run("predict all.data m out").out == run("predict named.csv named out").out != ""
    assert json.loads(run("evaluate --json all.data m").out)["n_samples"] == 150
    assert "needs a header" in run("predict --no-header all.data named", 1).err


def test_a_position_is_remembered_as_a_name(run, files):
    run("train --target -1 iris.csv m")
    files.drop(columns="kind").to_csv("new.csv", index=False)
    assert run("predict new.csv m").out == run("predict iris.csv m").out
    assert json.loads(run("info --json m").out)["target"] == "kind"


def test_a_header_of_numbers_is_remembered(run, files):
    files.set_axis(range(1, 7), axis=1).to_csv("counted.csv", index=False)
    run("train --header --target 6 counted.csv m")
    assert len(run("predict counted.csv m").out.splitlines()) == 151


@pytest.mark.parametrize("row", ["1 0:5.1 1:3.5 2:1.4 3:0.2", "1 0:5 1:3.5 2:1.4 3:0.2", "1 0:5.1 2:1.4"])
def test_index_0_meets_a_model_that_counts_from_1(run, row):
    run("train iris.txt m")
    Path("zero.txt").write_text(f"{row}\n")
    error = run("predict zero.txt m", 1).err
    assert "index 0" in error and "dd 1 to every index" in error and "0:id" not in error


@pytest.mark.parametrize("flags", ["-s 3", "-s 4", "-s 3 -v 3", "-s 3 -t 0"])
def test_a_cost_far_below_the_labels_spread(run, flags):
    write("a.csv", 1000 * X[:, 3], X[:, :3])
    warning = run(f"train -q {flags} --target y a.csv").err
    assert warning.startswith("warning: C = 1 is far too small") and "Try -c 700," in warning
    assert not run(f"train -q {flags} -c 700 --target y a.csv").err


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ("", X[:, 3]),
        ("", np.full(150, 1000.0)),
        ("", X[:, 3] + 1e6),
        ("", np.r_[1e6, X[1:, 3]]),
        ("", np.random.default_rng(0).normal(0, 1000, 150)),
        ("-p 1100", 1000 * X[:, 3]),
        ("-c 1000 -g 1e-9", 1000 * X[:, 3]),
        ("-t 0 --no-scale", 1000 * X[:, 3]),
    ],
    ids=["unit", "constant", "offset", "outlier", "noise", "wide tube", "flat kernel", "large columns"],
)
def test_no_advice_where_the_cost_is_not_the_cause(run, flags, labels):
    write("a.csv", labels, 30 * X[:, :3])
    assert not run(f"train -q -s 3 {flags} --target y a.csv").err


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "name it (" + argument("decimal", ".") + " or " + argument("header", False),
            "name it (--decimal . or --no-header",
        ),
        ("drop it (" + argument("drop") + "), it's so", "drop it (--drop), it's so"),
        (argument("max_time", 1e-9) + ", " + argument("max_time", text="max_time"), "--max-time 1e-09, --max-time"),
        ("use " + argument("multi_class", "ovr"), "use multi_class='ovr' in Python"),
        ("in the column tol=0.1 of max_time.csv", "in the column tol=0.1 of max_time.csv"),
    ],
)
def test_arguments_are_shown_as_flags(message, shown):
    error = pickle.loads(pickle.dumps(ValueError(message)))  # as from another process
    assert with_flags(error) == shown and "--" not in str(error)


def test_a_readers_error_shows_flags(run):
    Path("one.csv").write_text("x\n1,25\n3,5\n")
    assert "(--decimal ,)" in run("train -s 2 one.csv", 1).err
    assert json.loads(run("train --json -s 2 --decimal , one.csv").out)["rows"] == 2
