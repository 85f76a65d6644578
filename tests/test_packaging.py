"""A copy of the tree, as it is and installed outside the checkout from a wheel, an sdist and a git URL."""

import os
import subprocess
import sys
import venv

import pytest

from tests.bare import ROOT, copy_tree

FOLDERS = {"gpusvm": "gpusvm", "kernels_cuda": "gpusvm/kernels_cuda"}  # in the tree, and once installed

# An editable install of the checkout could supply what the wheel lacks.
ONLY_THE_WHEEL = """
import pathlib, sys
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] == "gpusvm":
        assert pathlib.Path(module.__file__).is_relative_to(pathlib.Path.cwd()), module
"""


PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def installed(kind, folder):
    tree, built = copy_tree(folder / "tree"), folder / "built"
    if kind == "git":
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "A copy"]):
            subprocess.run([*git, *arguments], cwd=tree, check=True)
        package = f"git+{tree.as_uri()}"
    else:
        code = f"from setuptools import build_meta; build_meta.build_{kind}({str(built)!r})"
        subprocess.run([sys.executable, "-c", code], cwd=tree, check=True)
        (package,) = built.iterdir()
    subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", folder / "site", package], check=True)
    return folder / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return installed("wheel", tmp_path_factory.mktemp("wheel"))


def run_installed(site, code):
    # Numba then caches beside the installed files, as it does for a user.
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    subprocess.run([sys.executable, "-c", code + ONLY_THE_WHEEL], cwd=site, env=environment, check=True)


def sources(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.suffix in (".py", ".typed", ".cu", ".cuh")}


def test_wheel_holds_every_source_and_no_others(site):
    assert sources(site) == {home / path for folder, home in FOLDERS.items() for path in sources(ROOT / folder)}


def test_import_loads_no_heavy_library(site):
    run_installed(site, "import gpusvm, sys; assert not {'cupy', 'numba', 'sklearn'} & set(sys.modules)")


@pytest.mark.parametrize("kind", ["bare copy", "wheel", "sdist", "git"])
def test_the_cuda_sources_are_found(kind, tmp_path, site):
    home = copy_tree(tmp_path) if kind == "bare copy" else site if kind == "wheel" else installed(kind, tmp_path)
    names = [path.name for path in (ROOT / "kernels_cuda").glob("*.cu")]
    code = f"""
from pathlib import Path
from gpusvm.backends.cuda.device.loader import SOURCES, read_source
assert SOURCES.is_relative_to(Path.cwd())
assert {{"__global__" in read_source(name) for name in {names}}} == {{True}}
"""
    run_installed(home, code)


def test_installed_package_trains(site):
    code = """
import gpusvm
from sklearn.datasets import load_iris
X, y = load_iris(return_X_y=True)
assert gpusvm.SVC(device="cpu").fit(X, y).score(X, y) > 0.95
from gpusvm.cli import main
assert main(["train", "-v", "3", "sklearn:digits"]) == 0
"""
    run_installed(site, code)


def test_installed_command_gives_help_without_heavy_libraries(site):
    code = """
import sys
from importlib.metadata import Distribution
from pathlib import Path
(script,) = Distribution.at(next(Path().glob("gpusvm-*.dist-info"))).entry_points
assert script.name == "gpusvm" and script.load()(["train", "--help"]) == 0
assert not {"numpy", "pandas", "numba", "sklearn"} & set(sys.modules)
"""
    run_installed(site, code)


def test_compiled_code_is_kept_outside_the_package(site):
    run_installed(site, "from gpusvm.backends import code_cache; code_cache.write('probe', b'code')")
    (kept,) = site.rglob("probe")
    assert kept.relative_to(site).parts[0] == "__pycache__"


def test_a_folder_that_an_earlier_release_left_does_not_hide_an_editable_install(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It may name the checkout.
    tree = copy_tree(tmp_path / "tree")
    code = f"from setuptools import build_meta; build_meta.build_editable({str(tmp_path / 'built')!r})"
    subprocess.run([sys.executable, "-c", code], cwd=tree, check=True)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    subprocess.run([*PIP, "--python", python, "install", *OFFLINE, *(tmp_path / "built").iterdir()], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "gpusvm/__pycache__/gpusvm-code-old").mkdir(parents=True)
    found = subprocess.check_output([python, "-c", "import gpusvm; print(gpusvm.__file__)"], cwd=tmp_path, text=True)
    assert found.strip() == str(tree / "gpusvm/__init__.py")
