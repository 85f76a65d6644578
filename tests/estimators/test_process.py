"""Living in a user's process: its forks, its threads and its limits."""

import errno
import os
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

from gpusvm import SVC
from gpusvm.backends import code_cache, devices, host_memory
from gpusvm.cli import outputs
from gpusvm.cli.commands import info
from gpusvm.model_selection import GridSearchCV, paths
from tests.allocation import allocating_under
from tests.bare import ROOT
from tests.reference import blobs

on_linux = pytest.mark.skipif(not psutil.LINUX, reason="It needs fork and Linux's limits.")


def output_of(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip()


@on_linux
def test_a_child_doesnt_wait_for_a_lock_that_was_held_at_the_fork():
    code = """
import os, signal
from gpusvm.backends import threads
threads._process_limit._lock.acquire()
if not os.fork():
    signal.alarm(60)
    with threads.one_blas_thread():
        os._exit(0)
print(os.wait()[1])
"""
    assert output_of(code) == "0"


def test_a_thread_can_fit_after_the_main_script_has_ended():
    code = """
import threading, numpy as np, gpusvm, gpusvm.backends.cpu.backend, gpusvm.backends.devices
gpusvm.backends.devices.use_compiled_code()
from gpusvm.backends.threads import one_blas_thread
X = np.random.default_rng(0).normal(size=(5000, 21))
def work():
    threading.main_thread().join()
    with one_blas_thread():
        print(gpusvm.SVC(n_jobs=2, device="cpu").fit(X, X[:, 0] * X[:, 1] > 0).fit_status_)
threading.Thread(target=work).start()
"""
    assert output_of(code) == "0"


def test_a_protected_folder_is_tried_once(tmp_path, monkeypatch):
    tries = []

    def refuse(path, *args, **options):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("gpusvm.storage.atomic.open", refuse, raising=False)
    monkeypatch.delattr(tempfile, "TemporaryFile")  # which would keep trying on Windows
    with pytest.raises(PermissionError):
        code_cache.prepared(tmp_path / "code")
    with pytest.raises(ValueError, match="Permission denied"):
        outputs.check_output(tmp_path / "model")
    assert len(tries) == 2


@on_linux
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_free_memory_is_within_the_limits_of_the_process(limit, field):
    code = f"""
import psutil, resource
from gpusvm.backends.host_memory import free_bytes
resource.setrlimit(resource.{limit}, 2 * (psutil.Process().memory_info().{field} + (100 << 20),))
print(free_bytes() >> 20)
"""
    assert 90 <= int(output_of(code)) <= 100


def test_free_memory_and_info_are_within_a_groups_high_mark(tmp_path, monkeypatch, fresh_devices):
    files = {"memory.max": "max", "memory.high": 300 << 20, "memory.current": 100 << 20, "memory.stat": "anon 1"}
    for name, content in files.items():
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(host_memory, "CGROUPS", tmp_path)
    assert host_memory.free_bytes() >> 20 == info._machine()["free_memory_mb"] == 200


def test_a_search_goes_on_without_shared_sums_that_cant_be_allocated(monkeypatch):
    (X, y), search, tries = blobs(90, columns=300), GridSearchCV(SVC(device="cpu"), {"gamma": [1e-3, 5e-3]}), []
    expected = search.fit(X, y).cv_results_["mean_test_score"]

    def too_large(*args):
        tries.append(1)
        raise MemoryError

    monkeypatch.setattr("gpusvm.backends.cpu.values.owner.whole_matrix", too_large)
    np.testing.assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], expected)
    assert tries


@pytest.mark.parametrize(("share", "n_jobs", "threads"), [("2", None, 2), ("3,1", None, 3), ("", None, 8), ("2", 5, 5)])
def test_threads_keep_to_the_share_that_joblib_gives_a_worker(monkeypatch, share, n_jobs, threads):
    monkeypatch.setattr(devices, "_cores", 8)
    monkeypatch.setitem(os.environ, "OMP_NUM_THREADS", share)
    assert devices.choose_backend("cpu", n_jobs).threads == threads


def test_the_work_of_a_search_grows_with_its_kernels_and_not_with_their_square(monkeypatch):
    copies, copy = [], paths._with_inputs_of
    monkeypatch.setattr(paths, "_with_inputs_of", lambda *args: copies.append(1) or copy(*args))
    GridSearchCV(SVC(), {"gamma": np.geomspace(0.01, 1, 40)}, cv=2).fit(*blobs(30))
    assert len(copies) <= 5 * 40


def test_slack_on_one_row_takes_no_table_of_classes_by_pairs():
    X, y = np.random.default_rng(0).normal(size=(450, 5)), np.arange(450) % 150
    model = SVC(device="cpu").fit(X, y)
    model.slack(X[:1], y[:1])
    with allocating_under(8 * 150 * model.intercept_.size / 4):
        model.slack(X[:1], y[:1])
