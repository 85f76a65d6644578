"""The command line loses no file, and its defaults don't change what a model means."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpusvm
from gpusvm.cli import main
from tests.bare import ROOT
from tests.commands import X, Y, files, run  # noqa: F401

# ruff: noqa: F811


def shell(command):
    line = command.replace("gpusvm", f"PYTHONPATH={ROOT} {sys.executable} -m gpusvm")
    return subprocess.run(line, shell=True, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("train --target kind iris.csv other.csv", "other.csv"),
        ("tune --target kind iris.csv other.csv", "other.csv"),
        ("export m other.csv", "other.csv"),
        ("export m other.onnx", "other.onnx"),
        ("export m second", "second"),
        ("predict iris.txt m second", "second"),
    ],
)
def test_an_output_replaces_no_file_of_another_kind(run, capsys, command, victim):
    for model in "m", "second":
        run(f"train iris.txt {model}")
    for name in "other.csv", "other.onnx":
        Path(name).write_text("a,b\n1,2\n")
    before = Path(victim).read_bytes()
    assert main(command.split()) == 1 and "isn't replaced" in capsys.readouterr().err
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize(
    "command", ["train iris.txt out", "train --libsvm iris.txt out", "export m out", "export m out.onnx"]
)
def test_an_output_replaces_an_empty_file_and_its_own_kind(run, command):
    run("train iris.txt m")
    (out := Path(command.split()[-1])).touch()
    for _ in range(2):
        run(command)
    assert out.stat().st_size


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a POSIX shell.")
def test_redirected_streams_are_not_replaced(run):
    run("train --target kind iris.csv m")
    before = Path("iris.csv").read_text()
    assert "would overwrite standard input" in shell("gpusvm predict - m iris.csv < iris.csv").stderr
    assert Path("iris.csv").read_text() == before
    assert shell("echo earlier > log; gpusvm predict iris.csv m /dev/stdout >> log").returncode == 0
    lines = Path("log").read_text().splitlines()
    assert lines[:3] == ["earlier", "kind", "setosa"] and lines[-1].startswith("Accuracy") and len(lines) == 153


@pytest.mark.parametrize("kernel", ["tanimoto", "cosine", "chi2", "intersection"])
def test_default_scaling_leaves_bits_and_directions_alone(run, kernel):
    bits = (np.median(X, axis=0) < X).astype(int)
    pd.DataFrame(bits).add_prefix("bit").assign(y=Y).to_csv("bits.csv", index=False)
    run(f"train -t {kernel} --target y bits.csv m")
    np.testing.assert_array_equal(gpusvm.load("m")[0].transform(pd.read_csv("bits.csv")), bits)


def test_probabilities_change_no_label_unless_the_model_is_in_libsvms_format(run):
    random = np.random.default_rng(0)
    rare = random.random(400) < 0.1
    Path("rare.txt").write_text("".join(f"{int(own)} 1:{own + random.normal():.3f}\n" for own in rare))
    found = {}
    for name, flags in {"ours": "", "theirs": "--libsvm"}.items():
        run(f"train -b 1 --weight balanced {flags} rare.txt {name}")
        found[name] = [json.loads(run(f"predict --json -b {b} rare.txt {name}").out) for b in (0, 1)]
    assert found["ours"][1]["predictions"] == found["ours"][0]["predictions"]
    likeliest = np.argmax(found["theirs"][1]["probabilities"], axis=1).tolist()
    assert found["theirs"][1]["predictions"] == likeliest != found["theirs"][0]["predictions"]
    plain, with_probabilities = (run(f"train -v 5 -b {b} --weight balanced rare.txt").out for b in (0, 1))
    assert plain == with_probabilities


def test_kept_ids_are_guarded_in_csv_and_whole_in_parquet(run, files):
    ids = ["-Nx3fK", "@ann", "+44 20 7946", "007"]
    run("train --target kind iris.csv m")
    files[:4].assign(id=ids).to_csv("new.csv", index=False)
    assert "in 3 of the cells" in run("predict --keep id new.csv m out.csv").err
    assert not run("predict --keep id --keep a --scores new.csv m out.parquet").err
    table = pd.read_parquet("out.parquet")
    assert table["id"].tolist() == ids and set(table["kind"]) == {"setosa"} and table.shape == (4, 6)
    np.testing.assert_array_equal(table["a"], files["a"][:4])


def test_libsvms_multi_label_rows_train_and_predict(run):
    lines = [f"{['0', '1,2', '2'][label]} 1:{row[2]} 2:{row[3]}\n" for label, row in zip(Y, X, strict=True)]
    Path("several.txt").write_text("".join(lines))
    Path("single.txt").write_text("".join(lines[:50]))
    run("train several.txt m")
    assert json.loads(run("predict --json several.txt m").out)["accuracy"] > 0.9
    found = json.loads(run("predict --json single.txt m").out)
    assert found["accuracy"] == 1 and found["predictions"][0] == [1, 0, 0]
    run("evaluate several.txt m")
