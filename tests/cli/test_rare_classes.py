"""The command line on a table with a rare class."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import gpusvm
from gpusvm import SVC
from gpusvm.cli.labels import is_quantity
from gpusvm.io import Preparation
from tests.commands import files, run  # noqa: F401

# ruff: noqa: F811
FEATURES = ["Amount", "hour", "channel"]
TRAIN = "--target kind --drop ref --drop shop --drop cost"


@pytest.fixture(autouse=True)
def table(files):
    random = np.random.default_rng(0)
    is_fraud = random.random(400) < 0.15
    table = pd.DataFrame({"ref": [f"{k:04}" for k in range(400)], "Amount": random.normal(size=400) + 2.5 * is_fraud})
    table = table.assign(hour=random.normal(size=400), channel=random.choice(["web", "till"], 400))
    table = table.assign(
        kind=np.where(is_fraud, "fraud", "ok"), shop=np.arange(400) % 17, cost=1 + 2 * is_fraud * random.random(400)
    )
    table.to_csv("pay.csv", index=False)
    return table


def fields(run, line):
    return json.loads(run(f"{line} --json").out)


def pipeline():
    return make_pipeline(Preparation(), SVC(gamma="auto"))


def test_a_threshold_comes_from_held_out_values_and_stays_with_the_model(run, table):
    trained = fields(run, f"train {TRAIN} --groups shop --threshold sensitivity=0.95 pay.csv m")
    folds = list(StratifiedGroupKFold(5, shuffle=True, random_state=0).split(table, table.kind, table.shop))
    scores = -cross_val_predict(pipeline(), table[FEATURES], table.kind, cv=folds, method="decision_function")
    assert trained["threshold_class"] == "fraud" and gpusvm.load("m").threshold == trained["threshold"]
    assert 0.95 <= np.mean(scores[table.kind == "fraud"] >= trained["threshold"] - 1e-2) < 0.98
    assert fields(run, "evaluate pay.csv m")["pos_label"] == "fraud"
    scored = fields(run, "predict --scores pay.csv m")
    assert [said == "fraud" for said in scored["predictions"]] == [s >= trained["threshold"] for s in scored["scores"]]
    checked = fields(run, f"train {TRAIN} --groups shop --threshold sensitivity=0.95 --metric recall -v 5 pay.csv")
    assert trained["held_out_sensitivity"] >= 0.95
    assert checked["threshold"] == trained["threshold"] and checked["score"] > 0.9
    assert fields(run, f"tune {TRAIN} -c 1 -g 0.25 --positive ok --threshold f1 pay.csv m")["threshold_class"] == "ok"


@pytest.mark.parametrize("metric", ["f1", "average_precision", "balanced_accuracy"])
def test_a_metric_is_for_the_positive_class_with_the_rows_weights(run, table, metric):
    expected = []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(table, table.kind):
        known, new = table.iloc[train], table.iloc[test]
        model = pipeline().fit(known[FEATURES], known.kind, svc__sample_weight=known.cost / table.cost.mean())
        said = -model.decision_function(new[FEATURES]) if metric[0] == "a" else model.predict(new[FEATURES]) == "fraud"
        expected.append(getattr(metrics, f"{metric}_score")(new.kind == "fraud", said, sample_weight=new.cost))
    flags = f"--target kind --drop ref --drop shop --sample-weight COST --positive fraud --metric {metric} -v 3"
    for command in "train", "tune -c 1 -g 0.25 --weight ok=1":
        assert fields(run, f"{command} {flags} pay.csv")["score"] == pytest.approx(np.mean(expected), abs=2e-3)


def test_weights_are_no_feature_and_prediction_does_without(run, table):
    run("train --target kind --drop ref --drop shop --sample-weight cost --positive fraud pay.csv m")
    model = pipeline().fit(table[FEATURES], table.kind, svc__sample_weight=table.cost / table.cost.mean())
    expected = model.decision_function(table[FEATURES])
    table[FEATURES].to_csv("new.csv", index=False)
    assert_allclose(fields(run, "predict --scores new.csv m")["scores"], -expected, atol=1e-6)  # high for fraud
    report = fields(run, "evaluate --sample-weight cost --importance pay.csv m")
    assert report["pos_label"] == "fraud" and np.sum(report["confusion_matrix"]) == pytest.approx(table.cost.sum())
    assert report["importance"][0]["column"] == "Amount" and len(report["importance"]) == 3
    assert "at least 0" in run("train --target kind --sample-weight hour pay.csv m", 1).err


def test_tune_compares_kernels_each_with_its_own_scaling(run):
    found = fields(run, f"tune {TRAIN} -t 0,rbf,cosine -c 1,4 -g 0.25 pay.csv m")
    assert [own["kernel"] for own in found["tried"]] == ["linear"] * 4 + ["rbf"] * 4 + ["cosine"] * 4
    alone = fields(run, f"tune {TRAIN} -t cosine -c 1,4 pay.csv other")
    assert [own["score"] for own in found["tried"][8:]] == [own["score"] for own in alone["tried"]]
    assert gpusvm.load("m")[-1].kernel == found["best"]["kernel"] == found["kernel"]
    assert "Only tune" in run(f"train {TRAIN} -t linear,rbf pay.csv", 2).err


def test_a_one_class_model_is_tuned_and_judged_by_its_labels(run, table):
    line = f"tune -s 2 {TRAIN} -n 0.05,0.15,0.6 -g 0.02 --metric average_precision"
    assert "--positive" in run(f"{line} pay.csv m", 1).err
    named = fields(run, f"{line} --positive fraud --threshold corner pay.csv m")
    table.assign(kind=1 * (table.kind == "fraud")).to_csv("coded.csv", index=False)
    assert fields(run, f"{line} coded.csv other")["score"] == named["score"] > 0.3
    report = fields(run, "evaluate coded.csv m")
    assert report == fields(run, "evaluate --positive fraud pay.csv m") and report["metrics"]["roc_auc"] > 0.7
    assert fields(run, "predict coded.csv m")["accuracy"] == report["metrics"]["accuracy"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--threshold sensitivity=95", 2, "rate from 0 to 1"),
        ("--threshold f1 --libsvm", 2, "can't hold"),
        ("--positive theft", 1, "which are 'fraud', 'ok'"),
        ("--metric f1", 2, "needs -v"),
        ("--sample-weight kind", 1, "holds the labels"),
        ("--sample-weight nothing", 1, "no column 'nothing' for --sample-weight"),
    ],
)
def test_wrong_flags_are_refused_before_the_fit(run, flags, status, message):
    assert message in run(f"train {TRAIN} {flags} pay.csv m", status).err and not Path("m").exists()


def test_a_quantity_is_not_taken_for_classes_unless_the_type_says_so(run, table):
    random = np.random.default_rng(0)
    table.assign(kind=25 * np.round(random.normal(168, 30, 400))).to_csv("mass.csv", index=False)
    assert "-s epsilon-svr (-s 3)" in run(f"train {TRAIN} mass.csv m", 1).err
    assert len(fields(run, f"train -s 0 {TRAIN} mass.csv m")["classes"]) > 80
    ages = np.clip(np.round(random.normal(45, 12, 50_000)), 18, 80)
    codes = random.choice(random.permutation(9000)[:60], 5000, p=random.dirichlet(np.full(60, 3.0)))
    long_tail = np.repeat(np.arange(1, 101), 200 // np.arange(1, 101) ** 2 + 1)
    assert [is_quantity(y) for y in (ages, codes, long_tail, np.arange(5000) % 26 * 10)] == [True, False, False, False]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_no_unused_column_stops_a_prediction(run, table, suffix):
    run(f"train {TRAIN} pay.csv m")
    expected = pd.read_csv(io.StringIO(run("predict pay.csv m").out)).kind
    odd = table.assign(kind=table.kind.where(table.index > 0), more=["inf", "1,234", "soon", *map(str, range(397))])
    if suffix == "csv":
        odd.assign(twice=1, again=2).rename(columns={"again": "twice"}).to_csv("odd.csv", index=False)
    else:
        odd.assign(lists=[[1]] * 400).to_parquet("odd.parquet")
    out = run(f"predict --keep REF --keep 2 --keep Kind --keep more odd.{suffix} m").out
    found = pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False)
    assert list(found) == ["ref", "Amount", "kind", "more", "predicted kind"]
    assert (
        found.iloc[0, [0, 2, 3]].tolist() == ["0000", "", "inf"]
        and found["predicted kind"].tolist() == expected.tolist()
    )


@pytest.mark.parametrize("name", ["cost", "COST", "position"])
def test_no_unused_column_stops_a_weighted_evaluation(run, table, name):
    run(f"train {TRAIN} pay.csv m")
    odd = table.assign(cost=table.cost / 7, more=["inf", "1,234", "1.5", *map(str, range(397))], twice=1, again=2)
    odd[list(table)].to_csv("clean.csv", index=False)
    odd.rename(columns={"again": "twice"}).to_csv("odd.csv", index=False, sep=";", decimal=",")
    word = list(table).index("cost") + 1 if name == "position" else name
    found = fields(run, f"evaluate --sample-weight {word} odd.csv m")
    assert found == fields(run, "evaluate --sample-weight cost clean.csv m") != fields(run, "evaluate clean.csv m")


def test_kept_numbers_of_a_parquet_file_stay_numbers(run, table):
    run(f"train {TRAIN} pay.csv m")
    extra = {"id": pd.array([2**60 + 1, None, *range(398)], "Int64"), "share": np.arange(400) / 7}
    table.assign(**extra).to_parquet("new.parquet")
    run("predict --keep id --keep share --keep ref --keep cost new.parquet m out.parquet")
    found = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
    assert found.id.array.equals(extra["id"]) and found.share.tolist() == extra["share"].tolist()
    assert found[["ref", "cost"]].to_dict("list") == table[["ref", "cost"]].to_dict("list")


def test_info_names_a_linear_models_largest_weights(run):
    run(f"train -t 0 {TRAIN} pay.csv m")
    first = fields(run, "info m")["largest_weights"][0]
    assert first == {"column": "Amount", "weight": gpusvm.load("m")[-1].coef_[0, 0], "for": "ok against fraud"}
    run(f"train -t 0 --positive fraud {TRAIN} pay.csv named")
    assert fields(run, "info named")["largest_weights"][0] == first | {
        "weight": -first["weight"],
        "for": "fraud against ok",
    }
    assert first["weight"] < 0 and "Amount (for ok against fraud)" in run("info m").out
    run("train -t 0 --libsvm iris.txt theirs")
    run("train -t 0 iris.txt ours")
    theirs, ours = (fields(run, f"info {name}")["largest_weights"][0] for name in ("theirs", "ours"))
    assert theirs["weight"] == ours["weight"] and theirs["column"] == ours["column"] in ("index 3", "index 4")


@pytest.mark.parametrize(("anomaly", "normal"), [("fraud", "ok"), (0, 1), (1, 0), (2, 1)])
def test_a_one_class_model_remembers_what_marks_an_anomaly(run, table, anomaly, normal):
    is_fraud = table.kind == "fraud"
    coded = table.assign(kind=np.where(is_fraud, anomaly, normal))
    coded.to_csv("coded.csv", index=False)
    coded[~is_fraud].to_csv("normal.csv", index=False)
    run(f"train -s 2 -n 0.1 {TRAIN} --positive {anomaly} normal.csv m")
    found = pd.read_csv(io.StringIO(run("predict --scores coded.csv m").out))
    assert found.anomaly.tolist() == (found.score > 0).tolist()
    accuracy = np.mean(found.anomaly == is_fraud)
    assert fields(run, "predict coded.csv m")["accuracy"] == accuracy > 0.7
    assert fields(run, "evaluate coded.csv m")["metrics"]["accuracy"] == accuracy
    assert fields(run, "predict normal.csv m")["accuracy"] == np.mean(found.anomaly[~is_fraud] == 0)


def test_unclear_labels_of_anomalies_give_no_accuracy(run):
    assert "--positive" in run(f"train -s 2 -v 3 {TRAIN} pay.csv", 1).err
    run(f"train -s 2 {TRAIN} pay.csv m")
    output = run("predict pay.csv m out.csv")
    assert "--positive" in output.err and "Accuracy" not in output.out


def test_a_file_without_a_header_is_never_read_from_shifted_columns(run, table):
    for name, columns in {"all": ["cost", *FEATURES, "kind"], "short": [*FEATURES, "kind"], "bare": FEATURES}.items():
        table[columns].to_csv(f"{name}.csv", index=False, header=False)
    run("train --no-header --target -1 --sample-weight 1 all.csv m")
    assert fields(run, "predict bare.csv m")["predictions"] == fields(run, "predict all.csv m")["predictions"]
    assert "the label or the weight" in run("predict short.csv m", 1).err


def test_every_metric_of_one_class_follows_the_named_one(run, table):
    def score(metric, label, data="pay.csv"):
        return fields(run, f"train -b 1 -v 3 {TRAIN} --metric {metric} --positive {label} {data}")["score"]

    assert score("positive_likelihood_ratio", "fraud") > 2 * score("positive_likelihood_ratio", "ok")
    assert -0.1 < score("neg_brier_score", "fraud") == pytest.approx(score("neg_brier_score", "ok"))
    table.assign(kind=table.kind.where((table.kind == "fraud") | (table.index % 2 == 0), "fine")).to_csv(
        "three.csv", index=False
    )
    assert score("roc_auc", "fraud", "three.csv") > 0.85 > score("roc_auc", "fine", "three.csv")


def test_tuning_for_a_threshold_ranks_the_rarer_of_labels_that_are_not_0_and_1(run, table):
    table.assign(kind=1 + (table.kind == "fraud")).to_csv("coded.csv", index=False)
    found = fields(run, f"tune {TRAIN} -c 1 -g 0.25 --threshold f1 coded.csv m")
    assert (found["metric"], found["positive"]) == ("average_precision", 2)
