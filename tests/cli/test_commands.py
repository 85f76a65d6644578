"""Each command, run in this process."""

import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import gpusvm
from gpusvm.backends.kernel import BY_NAME
from gpusvm.cli import options
from gpusvm.cli.predicting import predictions
from gpusvm.fitting import planning
from tests.commands import NAMES, X, Y, files, run  # noqa: F401

# ruff: noqa: F811


def saved(path):
    return gpusvm.load(path)[-1]


def test_libsvm_flags_reach_the_estimator(run, monkeypatch):
    planned = Mock(wraps=planning._divide_memory)  # a model file doesn't keep `cache_size`
    monkeypatch.setattr(planning, "_divide_memory", planned)
    output = run("train -q -t 1 -d 2 -g 0.5 -r -1 -c 4 -m 50 -e 0.01 -h 0 -b 1 -w1 2 -w-1 5 iris.txt m")
    assert output == ("", "")
    expected = {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": -1, "C": 4, "cache_size": 50, "tol": 0.01}
    params = planned.call_args[0][0].get_params()
    assert (expected | {"shrinking": False, "probability": True}).items() <= params.items()
    assert saved("m").class_weight_.tolist() == [5, 1, 2]


def test_defaults_are_libsvms(run):
    Path("folder").mkdir()
    Path("iris.txt").rename("folder/iris.txt")
    run("train folder/iris.txt")
    described = json.loads(run("info --json iris.txt.model").out)
    assert {"type": "c-svc", "kernel": "rbf", "gamma": 0.25, "C": 1, "classes": [-1, 0, 1]}.items() <= described.items()


def test_table_is_prepared_and_matched_by_name(run, files):
    notes = run("train --target kind --drop b iris.csv m").err
    assert "plot" in notes and all(line.startswith("note: ") for line in notes.splitlines())
    assert run("predict iris.csv m out.csv").out.startswith("Accuracy = 9")
    written = pd.read_csv("out.csv")
    assert list(written) == ["kind"] and (written.kind == files.kind).mean() > 0.9
    files[["plot", "d", "c", "a"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("predict new.csv m").out == Path("out.csv").read_text()


def test_rows_without_a_label_are_predicted_but_not_trained_on(run, files):
    files.loc[:9, "kind"] = None
    files.to_csv("gaps.csv", index=False)
    assert json.loads(run("train --json --target kind -b 1 gaps.csv m").out)["rows"] == 140
    result = json.loads(run("predict --json -b 1 gaps.csv m").out)
    assert (len(result["predictions"]), np.shape(result["probabilities"])) == (150, (150, 3))
    assert json.loads(run("evaluate --json gaps.csv m").out)["n_samples"] == 140


def test_dropped_column_may_hold_anything(run, files):
    files.assign(b=["oops", *files.b[1:]]).to_csv("stray.csv", index=False)
    assert "line 2" in run("train --target kind stray.csv m", 1).err
    run("train --target kind --drop b stray.csv m")
    assert len(run("predict stray.csv m").out.splitlines()) == 151


def test_labels_that_are_codes_stay_text(run, files):
    files = files.assign(kind=np.array(["007", "10", "20"])[Y])
    files.to_csv("codes.csv", index=False)
    files[50:].to_csv("later.csv", index=False)
    run("train --target kind codes.csv m")
    assert run("predict codes.csv m").out.split()[1] == "007"
    assert json.loads(run("evaluate --json later.csv m").out)["metrics"]["accuracy"] > 0.9


def test_no_cell_is_a_formula():
    labels = np.array(["=1+1", "@SUM(A1)", "-2+3", " +cmd", "-1.5", "a;=1", "plain"])
    text, changed = predictions.as_csv(predictions.as_columns(predictions.Predictions(labels), "=head", {}))
    cells = [cell for (cell,) in csv.reader(text.splitlines())]
    assert cells == ["'=head", "'=1+1", "'@SUM(A1)", "'-2+3", "' +cmd", "-1.5", "a;=1", "plain"]
    assert '"a;=1"' in text and changed == 5


def test_folds_are_prepared_apart_and_pooled(run):
    pd.DataFrame(X * [1, 1, 100, 1], columns=list("abcd")).to_csv("sizes.csv", index=False)
    result = json.loads(run("train --json -s 3 -e 1e-7 -v 4 --seed 3 --target d sizes.csv").out)
    model, folds = make_pipeline(StandardScaler(), SVR(gamma="auto", tol=1e-7)), KFold(4, shuffle=True, random_state=3)
    expected = mean_squared_error(X[:, 3], cross_val_predict(model, X[:, :3], X[:, 3], cv=folds))
    assert result["mean_squared_error"] == pytest.approx(expected, rel=1e-4)
    assert not list(Path().glob("*.model"))


def test_shipped_data_set(run):
    assert run("train -q -v 3 sklearn:wine").out.startswith("Cross Validation Accuracy = 9")
    run("train sklearn:iris")
    assert run("predict sklearn:iris iris.model").out.split()[:2] == ["target", "setosa"]


@pytest.mark.parametrize("arguments", ["--target kind iris.csv", "-s 1 -t 0 iris.txt", "-s 3 --target d iris.csv"])
def test_tune_saves_its_best(run, arguments):
    result = json.loads(run(f"tune --json -v 2 {arguments} m").out)
    assert result["score"] == max(tried["score"] or 0 for tried in result["tried"]) > 0.9
    assert result["best"].items() <= saved("m").get_params().items()


def test_tune_takes_lists(run):
    tried = json.loads(run("tune --json --no-scale -c 10,1 -g 0.1 --metric f1_macro iris.txt m").out)["tried"]
    assert [(each["C"], each["gamma"]) for each in tried] == [(1, 0.1), (10, 0.1)]


@pytest.mark.filterwarnings("default::sklearn.exceptions.ConvergenceWarning")
def test_training_resumes_after_its_time_is_up(run):
    warning = run("train -e 1e-9 --max-time 1e-9 --checkpoint state iris.txt m").err
    assert "Raise --max-time; a rerun with --checkpoint continues" in warning
    assert "checkpoint" in run("train -e 1e-9 -c 2 --checkpoint state iris.txt m", 1).err
    assert json.loads(run("train -e 1e-9 --json --checkpoint state iris.txt m").out)["kkt_gap"] <= 1e-3
    assert not Path("state").exists()


def test_tune_keeps_a_checkpoint(run, monkeypatch):
    line = "tune -c 1,2 -g 1 --checkpoint state --target kind iris.csv m"
    with monkeypatch.context() as patch:
        patch.setattr("gpusvm.model_selection.study.Study.run", Mock(side_effect=KeyboardInterrupt))
        run(line, 130)
    assert Path("state").exists()
    run(line)
    assert not Path("state").exists()


def test_evaluate_writes_a_page(run):
    run("train --target kind iris.csv m")
    assert "versi, color" in run("evaluate iris.csv m --html page.html").out
    page = Path("page.html").read_text()
    assert "&lt;b&gt;virginica" in page and "<b>" not in page and "<img" in page


def test_one_class_needs_no_labels(run):
    run("train -s one-class -n 0.2 --drop kind iris.csv m")
    assert json.loads(run("evaluate --json iris.csv m").out)["metrics"]["outlier_share"] == pytest.approx(0.2, abs=0.04)


def test_info_says_what_a_gpu_lacks(run, fresh_devices, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "needs CuPy" in run("info").out


def test_info_lists_a_gpu(run, emulated):
    assert json.loads(run("info --json").out)["gpus"][0] == "cuda:0"


def test_progress_shows_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "%|" in run("train iris.txt").err
    assert not run("train -q iris.txt").err


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("fit", 2, "fit"),
        ("train", 2, "DATA"),
        ("train -s 9 iris.txt", 2, "nu-svr"),
        ("train -c -1 iris.txt", 2, "--cost"),
        ("train -w1 x iris.txt", 2, "weight"),
        ("train --device gpu iris.txt", 2, "cuda:N"),
        ("train gone.txt", 1, "gone.txt"),
        ("train sklearn:mnist", 1, "digits"),
        ("train iris.csv", 1, "--target"),
        ("train -s 3 --target kind iris.csv", 1, "numbers"),
        ("train iris.txt gone/m", 1, "no directory gone"),
        ("train iris.txt ./iris.txt", 1, "overwrite"),
        ("train --checkpoint m iris.txt m", 1, "overwrite"),
        ("tune iris.txt .", 1, "directory"),
        ("tune -c 1,x iris.txt", 2, "1,x"),
        ("tune -c 1,0 iris.txt", 2, "--cost"),
        ("tune --metric acuracy iris.txt", 1, "Try accuracy"),
        ("tune --metric neg_log_loss iris.txt", 1, "-b 1"),
        ("predict iris.txt iris.csv", 1, "iris.csv"),
    ],
)
def test_mistake_is_one_line_before_any_fit(run, monkeypatch, line, status, cause):
    monkeypatch.setattr("gpusvm.fitting.request._training_matrix", lambda *_: pytest.fail("It began to fit."))
    output = run(line, status)
    (error,) = [said for said in output.err.splitlines() if not said.startswith("note: ")]
    assert error.startswith("error: ") and cause in error and not output.out


def test_table_meets_a_libsvm_model_by_position(run):
    pd.DataFrame(X, columns=list("abcd")).assign(y=Y - 1).to_csv("plain.csv", index=False)
    run("train iris.txt m")
    run("export m exported")
    assert run("predict --target y plain.csv exported out") == run("predict iris.txt m out")
    assert "5 columns" in run("predict plain.csv exported out").err


def test_what_a_model_cannot_do(run):
    run("train --target kind iris.csv m")
    assert "-b 1" in run("predict -b 1 iris.csv m", 1).err
    assert "prepares its data" in run("export m out", 1).err
    assert "-s epsilon-svr" in run("train --target d iris.csv", 1).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted."),
        (MemoryError("It needs\n2 GB."), 1, "Out of memory. It needs 2 GB."),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "m: No space left on device."),
    ],
)
def test_failed_save_keeps_the_old_file(run, monkeypatch, error, status, message):
    run("train -c 2 iris.txt m")
    old = Path("m").read_bytes()
    monkeypatch.setattr(os, "fsync", Mock(side_effect=error))
    assert run("train -q iris.txt m", status).err == f"error: {message}\n"
    assert Path("m").read_bytes() == old and len(os.listdir()) == 3


def test_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "gpusvm", "--help"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "error: The output pipe was closed.\n")


@pytest.mark.parametrize("command", ["", "train", "predict", "evaluate", "tune", "export", "info"])
def test_help_has_examples(run, command):
    assert f"\n    gpusvm {command}" in run(f"{command} --help").out


@pytest.mark.parametrize("kind", ["epsilon-svr", "c-svc -b 1"])
def test_a_repeated_target_fits_several(run, kind):
    labels = X[:, :2] if kind == "epsilon-svr" else (X[:, :2] > [5.8, 3]).astype(int)
    table = pd.DataFrame({"u": labels[:, 0], "c": X[:, 2], "v": labels[:, 1], "d": X[:, 3]})
    table.to_csv("two.csv", index=False)
    table[["c", "d"]].to_csv("new.csv", index=False)
    train = f"train -s {kind} --target u --target v two.csv"
    assert json.loads(run(f"{train} m --json").out)["targets"] == 2
    assert "Cross Validation" in run(f"{train} -v 3").out
    run(f"tune -s {kind} --target u --target v -c 1 -g 1 two.csv tuned")
    for data in ("two.csv", "new.csv"):
        run(f"predict {data} m out.csv")
        said = pd.read_csv("out.csv")
        assert list(said) == ["u", "v"]
        np.testing.assert_allclose(said, gpusvm.load("m").predict(table[["c", "d"]]))
    assert "Each target" in run("evaluate two.csv m").out
    if kind != "epsilon-svr":
        assert run("predict -b 1 new.csv m").out.startswith("u,v,P(u),P(v)\n")
    assert "'w'" in run("train --target u --target w two.csv", status=1).err


@pytest.mark.parametrize("kernel", ["rbf", "tanimoto", "laplacian", "chi2"])
def test_columns_that_training_never_saw_count_in_the_kernels_own_norm(run, kernel):
    wide = np.hstack([X, X[:, :2] / 9])
    dump_svmlight_file(wide, Y, "wide.txt", zero_based=False)
    run(f"train -s 3 -t {kernel} -g 0.1 iris.txt m")
    expected = gpusvm.SVR(kernel=kernel, gamma=0.1).fit(np.pad(X, [(0, 0), (0, 2)]), Y - 1).predict(wide)
    np.testing.assert_allclose(np.array(run("predict wide.txt m").out.split(), float), expected, atol=1e-3)


def test_a_table_is_not_made_negative_for_a_histogram_kernel(run):
    for command in ("train", "tune -c 1"):
        run(f"{command} -t chi2 --target kind iris.csv m")
        assert gpusvm.load("m")[-1].support_vectors_.min() >= 0


def test_every_kernel_of_the_table_is_offered():
    assert sorted(options.KERNELS + options.OTHER_KERNELS) == sorted(BY_NAME)
