"""What `python -m bench gpu` keeps when tests fail, hang or crash, and when it is stopped."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from math import inf

import psutil
import pytest

from bench import machine
from bench.__main__ import main
from bench.commands.gpu import EMULATOR_HOOK, summary
from bench.commands.gpu.process import Log, follow
from bench.commands.gpu.suite import Suite
from bench.trial import Trial
from gpusvm.backends.cuda.device import driver
from tests.reports import table_rows

HEAD = """
import ctypes, os, sys, time, pytest
pytestmark = pytest.mark.gpu
def test_good(): pass
"""
TROUBLE = """
def test_wrong(): assert 6 * 7 == 41
def test_logged_meanwhile():  # Another process writes the log. If it held the line back, this test would time out.
    while "assert (6 * 7) == 41" not in open(__file__ + ".log").read():
        time.sleep(0.01)
def test_crash(): os.abort()
def test_sticky_error(): sys.modules["cupy"].cuda.get_current_stream()._gpu.late_error = 700
def test_hang(): ctypes.PyDLL(None).pause()  # in C and holding the GIL
def test_last(): pass
"""


@pytest.fixture
def run_suite(tmp_path, monkeypatch, emulated):
    monkeypatch.setenv("PYTHONPATH", f"{machine.ROOT}:{EMULATOR_HOOK.parent}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(code, workers=1, limit=600, resume=False, deadline=inf):
        (file := tmp_path / "test_it.py").write_text(code)
        with closing(Log(tmp_path / "test_it.py.log", append=resume)) as log:
            suite = Suite(log, [str(file), f"--rootdir={tmp_path}"], limit)
            result = suite.run(workers, deadline)
        return result, {test.partition("::test_")[2]: v for test, v in suite.verdicts.items()}, log.path.read_text()

    return run


def test_trouble_costs_only_its_own_test_and_is_logged_at_once(run_suite):
    (outcome, _), verdicts, log = run_suite(HEAD + TROUBLE, limit=5)
    assert outcome == "failed"
    expected = {"wrong": "failed", "crash": "crashed", "sticky_error": "failed", "hang": "timed out"}
    assert verdicts == expected | dict.fromkeys(["good", "logged_meanwhile", "last"], "passed")
    assert all(text in log for text in ("in test_crash", "in test_hang", "left the GPU unusable"))


def test_workers_run_each_test_once_and_a_resumed_run_skips_those_that_passed(run_suite, tmp_path):
    code = f"""{HEAD}
@pytest.mark.parametrize("n", range(6))
def test_count(n):
    print(n, file=open(__file__ + ".runs", "a"), flush=True)
    assert n != WRONG
"""
    assert run_suite(code + "WRONG = 3", workers=2)[0] == ("failed", "6 passed, 1 failed")
    assert run_suite(code + "WRONG = None", resume=True)[0] == ("passed", "7 passed")
    assert sorted((tmp_path / "test_it.py.runs").read_text().split()) == list("0123345")


@pytest.mark.parametrize(
    ("code", "logged"),
    [
        (HEAD + "import no_such_module", "No module named 'no_such_module'"),
        ("def test_unmarked(): pass", ""),
        (HEAD + "def test_race(capfd):\n with capfd.disabled(): print('\\n========= Invalid read')", "Invalid read"),
    ],
    ids=["a broken module", "no tests", "a sanitizer's finding"],
)
def test_a_run_with_no_failed_assertion_can_still_fail(run_suite, code, logged):
    (outcome, _), _, log = run_suite(code)
    assert outcome == "failed"
    assert logged in log


def test_a_run_that_is_out_of_time_has_not_passed(run_suite):
    assert run_suite(HEAD, deadline=0)[0][0] == "unfinished"


def test_a_stopped_command_keeps_its_output_and_leaves_no_process(monkeypatch):
    lines = []
    monkeypatch.setattr(
        "bench.commands.gpu.process.monotonic", lambda: len(lines)
    )  # The first line passes the deadline.
    assert follow(["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!; wait"], 0.5, lines.append) is None
    patience = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(int(lines[0])).status() != psutil.STATUS_ZOMBIE:  # where nothing collects orphans
            assert time.monotonic() < patience
            time.sleep(0.01)


def test_a_signal_ends_the_run_with_a_report(tmp_path, emulated):
    command = [sys.executable, "-m", "bench", "gpu", "tests", "sweep", "--emulate", f"--out={tmp_path}"]
    with subprocess.Popen(command, cwd=machine.ROOT, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("== tests"))
        os.kill(process.pid, signal.SIGTERM)
        assert "| tests (emulated) | unfinished |" in process.stdout.read()
    assert process.returncode == 1
    assert list(json.loads((tmp_path / "steps.json").read_text())) == ["tests"]


def test_the_command_needs_no_arguments_but_a_gpu(monkeypatch):
    monkeypatch.setattr(driver, "gpu_present", lambda: False)
    with pytest.raises(SystemExit, match="needs an NVIDIA GPU"):
        main(["gpu"])


@pytest.mark.parametrize(("emulated", "rows", "target"), [(False, None, "3"), (True, None, "–"), (False, 100, "–")])
def test_only_a_whole_case_on_a_real_gpu_has_a_target(emulated, rows, target):
    solvers = {"gpusvm": vars(Trial("done", fit=2.5)), "gpusvm-cpu": vars(Trial("fit", stopped=True, fit=60))}
    cases = {"covtype": {"shape": [100, 54], "solvers": solvers}, "a9a": {"solvers": {}}}
    fits, _ = summary.baselines({"machine": {"emulated": emulated}, "settings": {"rows": rows}, "cases": cases})
    assert [row[2:5] for row in table_rows(fits)[2:]] == [["2.50", target, "> 60.0"]]
