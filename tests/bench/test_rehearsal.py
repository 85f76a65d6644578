"""`python -m bench gpu` as it would first meet a GPU, with the emulator in the GPU's place and tiny data."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from bench import machine, synthetic
from bench.cases import ON_A_GPU
from bench.commands.gpu.steps import STEPS
from gpusvm.backends import code_cache
from tests.bare import bare_python, copy_tree
from tests.emulator import build
from tests.reports import table_rows

SANITIZER = """#!/bin/sh
echo ========= COMPUTE-SANITIZER
while [ "${1#--}" != "$1" ]; do shift; done
"$@" && echo ========= ERROR SUMMARY: 0 errors
"""


def write_data(folder):
    """Files with the real ones' names and formats."""
    folder.mkdir()
    dense, text = synthetic.clusters(60, 6, classes=3, per_class=1), synthetic.documents(60, 20_000, classes=3)
    for name, X, y in [("a9a", dense.X, dense.y % 2), ("covtype", dense.X, dense.y), ("news20", text.X, text.y)]:
        dump_svmlight_file(X, y, str(folder / name), zero_based=False)
    pixels = np.random.default_rng(0).integers(256, size=(60, 16), dtype=np.uint8)
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels.tobytes()))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(bytes(8) + bytes([0, 1, 2] * 20))
    return folder


def borrowed_code():
    """Or the copy would spend a minute compiling the same code."""
    return {
        "NUMBA_CACHE_DIR": str(code_cache.writable_folder().parent),
        "GPUSVM_EMULATOR_CACHE": str(build.CACHE.resolve()),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="The emulator needs Linux.")
def test_every_step_passes_in_a_bare_checkout(tmp_path):
    tree, python, source = copy_tree(tmp_path / "tree"), bare_python(tmp_path / "venv"), write_data(tmp_path / "data")
    (sanitizer := python.with_name("compute-sanitizer")).write_text(SANITIZER)
    sanitizer.chmod(0o755)
    environment = borrowed_code() | {"PATH": f"{python.parent}:{os.environ['PATH']}"}

    def bench(*arguments):
        subprocess.run([python, "-m", "bench", *arguments], cwd=tree, env=environment, check=True)

    bench("gather", f"--data={source}", f"--fashion={source}")
    small = ["--emulate", "--workers=1", "--rows=30", "--repeats=1", "-k", "test_fused_pass_sums"]
    bench("gpu", *small)
    for file in tree.glob("tests/**/test_*.py"):  # Collecting them all is slow, and once is enough.
        if file.name != "test_bench.py":
            file.unlink()
    bench("gpu", "sanitizer", "sweep", *small, "--settings", "SHRINK_STRETCH")

    out = tree / "results" / "gpu"
    steps = json.loads((out / "steps.json").read_text())
    assert {name: step["outcome"] for name, step in steps.items()} == dict.fromkeys(STEPS, "passed")
    assert all("1 passed" in steps[name]["detail"] for name in ("tests", "sanitizer"))
    assert all(f"{name} isn't installed" in (out / "tests.log").read_text() for name in ("hypothesis", "dask"))
    assert "| SHRINK_STRETCH |" in (out / "sweep.log").read_text()
    assert all(machine.EMULATED in file.read_text() for file in out.iterdir() if file.suffix != ".json")
    assert all(step["machine"]["emulated"] for step in steps.values())

    cases = json.loads((out / "benchmark.json").read_text())["cases"]
    for case in cases.values():
        assert [record["device"] for record in case["solvers"].values()] == ["cuda:0", "cpu"]
    fits = [row for row in table_rows((out / "report.md").read_text()) if len(row) == 9][2:]
    assert [row[:2] for row in fits] == [[f"{name} (emulated)", "30"] for name in ON_A_GPU]
    # No target applies to a slice, and cuBLAS has no time for sparse rows. Every other baseline is there.
    assert [row.count("–") for row in fits] == [1 + (name == "news20") for name in ON_A_GPU]
