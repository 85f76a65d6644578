"""Compiled code on disk: nothing that is wrong with it stops a job, and nothing stale or foreign is loaded."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from importlib.metadata import version
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gpusvm.backends import code_cache, devices
from gpusvm.backends.cuda.device import ahead, kernels, loader
from gpusvm.cli import main
from tests.bare import ROOT, copy_tree

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
# One small compiled function, which calls into another file.
JOB = """
import numpy as np
from gpusvm.backends.cpu.rows import _compress, _measure, _wrap
data = _wrap(np.array([[1.0, -2.0]]), np.zeros(2))
_measure(data, False, np.zeros(2, np.int64), 0, 1)
print(data.norms[0], sum(_measure.stats.cache_hits.values()))
"""


def run(folder, code=JOB, cwd=ROOT, **settings):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "PYTHONPATH": str(cwd), **settings}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(code_cache, "unkept", [])
    return code_cache.folders()[0]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The cache that the job leaves when it starts from an empty one, and what it prints."""
    cache = tmp_path_factory.mktemp("first") / "cache"
    return cache, *run(cache)


@pytest.fixture
def filled(folder, first_run):
    shutil.copytree(first_run[0], folder.parent)
    return folder


def test_code_is_compiled_once_and_again_after_damage(filled, first_run):
    _, out, said = first_run
    assert out == "3.0 0" and said.count("is compiling") == 1 and "gpusvm compile" in said
    assert run(filled.parent) == ("3.0 1", "")
    (file,) = filled.iterdir()
    file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    assert [run(filled.parent)[0] for _ in range(2)] == ["3.0 0", "3.0 1"]


def without(name):
    return f"from numba.core.compiler import CompileResult; del CompileResult.{name}" + JOB


def test_without_numbas_private_name_for_loading_code_it_is_compiled(filled):
    assert run(filled.parent, without("_rebuild"))[0] == "3.0 0"


def test_without_numbas_private_name_for_saving_code_it_is_not_kept(folder):
    assert run(folder.parent, without("_reduce"))[0] == "3.0 0"
    assert not list(folder.glob("*"))


def test_code_is_compiled_where_numbas_libraries_cant_be_left_unoptimised(folder):
    job = "from gpusvm.backends.cpu.runtime import compiling; compiling._unoptimised_library = None" + JOB
    assert run(folder.parent, job)[0] == "3.0 0"


def test_an_edit_to_a_callee_is_not_answered_with_old_code(tmp_path, filled):
    tree = copy_tree(tmp_path / "tree")
    assert run(filled.parent, cwd=tree)[0] == "3.0 1"
    simd = tree / "gpusvm/backends/cpu/runtime/simd.py"
    simd.write_text(simd.read_text().replace("address = builder.gep(data, [", "address = data or builder.gep(data, ["))
    assert run(filled.parent, cwd=tree)[0] == "2.0 0"


def test_with_nowhere_to_write_it_runs_and_says_so_once(tmp_path):
    tree, blocked = copy_tree(tmp_path / "tree"), tmp_path / "file"
    for path in blocked, tree / "__pycache__":  # A file in a folder's place stops root too.
        path.touch()
    job = JOB + "_compress(data, np.zeros(3), np.zeros(3, np.int32), np.zeros(2, np.int64), 0, 1)"
    out, said = run("", job, tree, HOME=str(blocked), XDG_CACHE_HOME="")
    assert out == "3.0 0" and said.count("can't keep") == 1 and "NUMBA_CACHE_DIR" in said


def test_a_full_disk_leaves_nothing_behind_and_what_is_there_is_still_read(folder, full_disk, caplog):
    code_cache.write("kept", b"old")
    for size in 0, 10:
        with full_disk(size):
            code_cache.write("new", bytes(100))
            assert code_cache.read("kept") == b"old"
    assert os.listdir(folder) == ["kept"] and len(caplog.records) == 1


@pytest.mark.parametrize("mode", [0o020, 0o002])
@pytest.mark.parametrize("part", ["file", "folder", "parent"])
def test_what_others_can_write_is_not_read(folder, part, mode):
    code_cache.write("code", b"mine")
    path = {"file": folder / "code", "folder": folder, "parent": folder.parent}[part]
    assert code_cache.read("code") == b"mine"
    path.chmod(path.stat().st_mode | mode)
    assert code_cache.read("code") is None


def test_another_users_folder_is_not_read(folder, monkeypatch):
    code_cache.write("code", b"theirs")
    if os.geteuid() == 0:
        os.chown(folder, 54321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 54321)
        monkeypatch.setattr(code_cache, "_HERE", type(folder)("/"))
    assert code_cache.read("code") is None


def test_a_sticky_parent_and_a_lax_umask_are_no_obstacle(folder):
    folder.parent.mkdir()
    folder.parent.chmod(0o1777)
    before = os.umask(0)
    try:
        code_cache.write("code", b"mine")
    finally:
        os.umask(before)
    assert code_cache.read("code") == b"mine"


def test_the_folders_of_long_gone_sources_are_removed(folder):
    old, recent = (folder.with_name(code_cache.PREFIX + name) for name in ("old", "recent"))
    for path in folder.parent, old, recent:
        path.mkdir(0o755)
    os.utime(old, (0, 0))
    code_cache.write("code", b"")
    assert set(folder.parent.iterdir()) == {folder, recent}


def test_cupy_is_kept_from_a_cache_that_it_cant_write(tmp_path):
    pytest.importorskip("cupy", exc_type=ImportError)
    (tmp_path / "file").touch()
    job = "from gpusvm.backends.cuda.device.failures import import_cupy; import os; import_cupy()"
    job += "; print(os.environ.get('CUPY_CACHE_IN_MEMORY') or os.environ['CUPY_CACHE_DIR'])"
    out, said = run(tmp_path, job, CUPY_CACHE_DIR=str(blocked := tmp_path / "file" / "cache"))
    assert out.startswith(str(tmp_path / code_cache.PREFIX)) and not said
    out, said = run(blocked, job, CUPY_CACHE_DIR=str(blocked))
    assert out == "1" and "CUPY_CACHE_DIR" in said


def test_compile_refuses_a_folder_that_it_cant_use(folder, capsys):
    folder.parent.touch()
    assert main(["compile"]) == 1 and "NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_compile_builds_every_cpu_function(capsys):
    assert main(["compile", "--json"]) == 0 and json.loads(capsys.readouterr().out)["compiled_for"][0] == "cpu"
    job = """
import sys
from gpusvm.cli.compiling import for_cpu
for_cpu()
functions = {f for name, m in sys.modules.items() if name.startswith("gpusvm") for f in vars(m).values()
             if type(getattr(f, "_cache", None)).__name__ == "_DiskCache"}
print(len(functions) > 20, [f for f in functions if f.stats.cache_misses or not f.stats.cache_hits])
"""
    assert run(code_cache.writable_folder().parent, "import warnings; warnings.simplefilter('ignore')" + job) == (
        "True []",
        "",
    )


def test_gpu_kernels_are_built_without_a_gpu_and_loaded_by_their_symbols(folder, monkeypatch):
    cupy = pytest.importorskip("cupy", exc_type=ImportError)
    source, name = kernels.catalogue()["combine", 4]
    monkeypatch.setattr(kernels, "catalogue", lambda: {"one": (source, name)})
    with pytest.raises(ValueError, match="capability 7 is unknown"):
        devices.compile_for_gpu(7)
    devices.compile_for_gpu(90)
    loaded = []
    module = SimpleNamespace(load=loaded.append, get_function=str)
    stand_in = SimpleNamespace(
        cuda=SimpleNamespace(Module=lambda: module, driver=cupy.cuda.driver, nvrtc=cupy.cuda.nvrtc)
    )
    program = ahead.Program(loader.read_source(source), name, loader.COMPILE_OPTIONS, 90)
    (symbol,) = ahead.built(stand_in, program, [name])
    assert symbol.startswith("_Z7combineIf") and loaded[0].startswith(b"\x7fELF") and symbol.encode() in loaded[0]
    for other in (program._replace(capability=80), program._replace(code=program.code + " ")):
        assert ahead.built(stand_in, other, [name]) is None
    assert ahead.nvrtc_version(cupy.cuda.nvrtc) == tuple(map(int, version("nvidia-cuda-nvrtc").split(".")))
    monkeypatch.setattr(ahead, "nvrtc_version", lambda nvrtc: (99, 0, 1))
    assert ahead.built(stand_in, program, [name]) is None


def test_templates_are_compiled_once_under_a_cupy_that_doesnt_cache_them(folder):
    cupy = pytest.importorskip("cupy", exc_type=ImportError)
    nvrtc, module = Mock(wraps=cupy.cuda.nvrtc), SimpleNamespace(load=len, get_function=str)
    ahead.nvrtc_version(nvrtc)
    nvrtc.reset_mock()
    for _ in range(2):  # Each stand-in is as a new process.
        old = Mock(__version__="14.0.1", cuda=SimpleNamespace(Module=lambda: module, nvrtc=nvrtc))
        kernel = loader.Loader(old, 0, 90, nullcontext).kernel(kernels.catalogue()["combine", 4])
        assert kernel.startswith("_Z7combineIf") and not old.RawModule.called
    assert nvrtc.compileProgram.call_count == 1
