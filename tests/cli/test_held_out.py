"""What the command line promises from one file holds on another."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import roc_auc_score

import gpusvm
from tests.commands import files, run  # noqa: F401

# ruff: noqa: F811


def fields(run, line):
    return json.loads(run(f"{line} --json").out)


def table(rows, share, seed, shift=2.0, spread=1.0):
    """The rows of class 1 are shifted along the first column, and spread more widely."""
    random = np.random.default_rng(seed)
    y = 1 * random.permutation(np.arange(rows) < share * rows)
    X = random.normal(size=(rows, 8)) * np.where(y, spread, 1)[:, None] + shift * np.outer(y, np.eye(8)[0])
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def save(name, rows):
    rows.to_csv(name, index=False)
    return rows


def test_probabilities_hold_for_new_patients(run):
    visits = table(300, 0.15, 0, shift=1).reset_index(names="patient")
    visits = visits.loc[visits.index.repeat(4)]
    visits.iloc[:, 1:-1] += 0.02 * np.random.default_rng(1).normal(size=(1200, 8))
    save("a.csv", visits)
    new = save("b.csv", table(3000, 0.15, 2, shift=1))
    flags = "-b 1 -c 10 -g 0.25 --groups patient --target y a.csv"
    run(f"train {flags} m")
    loss = fields(run, "evaluate b.csv m")["metrics"]["log_loss"]
    share = new.y.mean()
    assert loss < -(share * np.log(share) + (1 - share) * np.log(1 - share)) + 0.01
    promised = fields(run, f"train -v 5 {flags}")
    assert promised["metrics"]["log_loss"] == pytest.approx(loss, abs=0.05)
    assert promised["intervals"]["accuracy"] == [None, None]


@pytest.mark.parametrize("gamma", [0.01, 0.5])
@pytest.mark.parametrize(("rule", "label"), [("sensitivity", -1), ("specificity", 1)])
def test_a_one_class_threshold_holds(run, gamma, rule, label):
    save("a.csv", table(800, 0.15, 0, shift=0, spread=2))
    save("b.csv", table(4000, 0.3, 1, shift=0, spread=2))
    summary = fields(run, f"train -s 2 -n 0.05 -g {gamma} --target y --threshold {rule}=0.9 a.csv m")
    assert summary["threshold_class"] == summary["positive"] == "1"
    (figures,) = (row for row in fields(run, "evaluate b.csv m")["per_class"] if row["label"] == label)
    assert figures["recall"] == pytest.approx(summary[f"held_out_{rule}"], abs=0.07)


@pytest.mark.parametrize(
    "flags",
    ["--target kind iris.csv", "-b 1 --target kind iris.csv", "-s 3 --target b --target c iris.csv", "-s 4 iris.txt"],
)
def test_a_cross_validation_gives_the_whole_report(run, flags):
    report = fields(run, f"train -v 3 --html page.html {flags}")
    name, scale = ("accuracy", 100) if "kind" in flags else ("mean_squared_error", 1)
    plain = run(f"train -v 3 {flags}").out.splitlines()[0]
    assert float(plain.split("=")[1].strip("%")) == pytest.approx(scale * report[name], rel=1e-3)
    assert report["n_samples"] == 150 and "<img" in Path("page.html").read_text(encoding="utf-8")
    assert report["metrics"].get("accuracy") == report.get("accuracy")
    assert ("log_loss" in report["metrics"]) == ("-b 1" in flags)


@pytest.mark.parametrize("count", [1, 2])
def test_a_fold_may_lack_a_tiny_class(run, count):
    rows = table(80, 0.5, 0, shift=6)
    save("a.csv", rows.assign(y=np.where(rows.index < count, "c", np.array(["a", "b"])[rows.y])))
    report = fields(run, "train -v 5 -b 1 --metric neg_log_loss --target y a.csv")
    assert np.sum(report["confusion_matrix"], axis=1)[2] == count and report["metrics"]["accuracy"] > 0.9
    assert -1 < report["score"] < 0


@pytest.mark.parametrize("flags", ["", "--positive 1", "--threshold f1"])
def test_a_one_class_score_is_high_for_anomalies_whatever_the_flags(run, flags):
    rows = save("a.csv", table(600, 0.1, 0, shift=0, spread=2))
    run(f"train -s 2 -n 0.1 -b 1 --target y {flags} a.csv m")
    run("predict --scores -b 1 a.csv m out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == ["anomaly", "P(0)", "P(1)", "score"]
    assert all(roc_auc_score(rows.y, out[name]) > 0.8 for name in ("anomaly", "P(1)", "score"))
    assert_allclose(fields(run, "predict --scores a.csv m")["scores"], out.score)


def test_the_printed_mean_score_has_the_sign_of_the_scores(run):
    save("a.csv", table(200, 0, 0).drop(columns="y"))
    run("train -s 2 -n 0.1 a.csv m")
    mean = np.mean(fields(run, "predict --scores a.csv m")["scores"])
    assert mean < 0 and f"mean anomaly score {mean:.4f}" in " ".join(run("evaluate a.csv m").out.split())


def test_libsvms_files_keep_libsvms_rules(run):
    rows = table(300, 0.2, 0, shift=6)
    dump_svmlight_file(rows.iloc[:, :-1], 1 - 2 * rows.y, "a.txt", zero_based=False)
    run("train -s 2 -n 0.1 a.txt m")
    assert rows.y[gpusvm.load("m")[-1].support_].any()
    labels, scores = np.loadtxt(run("predict --scores a.txt m").out.splitlines()).T
    assert (labels == np.sign(scores)).all()


def test_a_test_file_in_the_other_coding_never_inverts_the_report(run):
    rows = save("flags.csv", table(400, 0.1, 0, shift=6))
    save("signs.csv", rows.assign(y=1 - 2 * rows.y))
    save("turned.csv", rows.assign(y=2 * rows.y - 1))
    for name, flags in ("flags", ""), ("signs", ""), ("turned", "--positive 1"):
        run(f"train -s 2 -n 0.05 --target y {flags} {name}.csv {name}")
        assert fields(run, f"evaluate {name}.csv {name}")["metrics"]["recall"] > 0.9  # The anomalies weren't learnt.
    expected = fields(run, "evaluate flags.csv flags")
    assert "--positive" in run("evaluate signs.csv flags", 1).err
    assert fields(run, "evaluate --positive -1 signs.csv flags") == expected == fields(run, "evaluate flags.csv signs")


def test_weights_may_have_any_unit_and_rows_without_any_change_nothing(run):
    rows = table(200, 0.4, 0).assign(w=1 + np.arange(200) % 3)
    junk = rows[:20].assign(x0=-999, y=2, w=0)
    scores = []
    for version in rows, rows.assign(w=190_000 * rows.w), pd.concat([junk, rows.assign(w=rows.w / 600)]):
        save("a.csv", version)
        run("train -g scale -e 1e-6 --weight balanced --target y --sample-weight w a.csv m")
        scores.append(gpusvm.load("m").decision_function(rows))
    assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-4)


def test_tune_does_not_give_up_a_rare_class(run):
    save("a.csv", table(1200, 0.05, 0, shift=1.3))
    save("b.csv", table(4000, 0.05, 1, shift=1.3))
    found = fields(run, "tune -c 0.25,4 -g 0.002,0.1 --target y a.csv m")
    assert (found["metric"], found["best"]["class_weight"], found["guessing_score"]) == (
        "balanced_accuracy",
        "balanced",
        0.5,
    )
    metrics = fields(run, "evaluate --positive 1 b.csv m")["metrics"]
    assert metrics["roc_auc"] > 0.77 and metrics["recall"] > 0.5


@pytest.mark.parametrize(
    "command", ["tune --metric accuracy", "train -v 5", "train -v 5 --metric f1", "train -s 3 -v 5 --metric r2"]
)
def test_a_model_that_does_not_beat_guessing_gets_a_warning(run, command):
    save("noise.csv", table(300, 0.05, 0, shift=0))
    save("clear.csv", table(300, 0.05, 0, shift=12))
    line = f"{command} -c 0.25 -g 0.1 --target y"
    assert "no better than always guessing" in run(f"{line} noise.csv").err
    assert "no better" not in run(f"{line} clear.csv").err


@pytest.mark.parametrize(("name", "word"), [("a.csv", "zip"), ("a.csv", "ZIP"), ("a.csv", "1"), ("a.parquet", "zip")])
def test_a_column_of_codes_is_encoded(run, name, word):
    rows = pd.DataFrame({"zip": 10_000 + np.arange(120) % 12, "x": np.random.default_rng(0).normal(size=120)})
    save("a.csv", rows := rows.assign(y=rows.zip % 2))
    rows.to_parquet("a.parquet")
    assert fields(run, f"train -t 0 --text {word} --target y {name} m")["features"] == 13
    assert [fields(run, f"predict a.{suffix} m")["accuracy"] for suffix in ("csv", "parquet")] == [1, 1]


def test_predictions_have_the_format_that_their_name_says(run):
    run("train --target kind iris.csv m")
    for name in "out.csv", "out.tsv", "out.csv.gz", "out.TSV.xz":
        run(f"predict --scores iris.csv m {name}")
        assert pd.read_csv(name, sep="\t" if "tsv" in name.lower() else ",").equals(pd.read_csv("out.csv"))
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == Path("out.csv").read_bytes()
    for name in "out.xlsx", "out.parquet.gz":
        assert "can't be written" in run(f"predict iris.csv m {name}", 1).err and not Path(name).exists()


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_the_weighted_log_loss_allows_for_a_fold_that_lacks_a_tiny_class(run):
    rows = table(120, 0.5, 0).assign(w=1.0)
    rows.loc[:2, "y"] = 2
    save("a.csv", rows)
    line = "train -b 1 -v 5 --metric neg_log_loss --target y a.csv"
    assert fields(run, f"{line} --sample-weight w")["score"] == pytest.approx(fields(run, f"{line} --drop w")["score"])
