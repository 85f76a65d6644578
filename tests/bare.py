"""An unpacked checkout, and a Python that has little more than Numba, scikit-learn and pytest."""

import shutil
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PRESENT = ("numba", "scikit-learn", "psutil", "pytest")


def copy_tree(target):
    for folder in ("gpusvm", "kernels_cuda", "bench", "tests"):
        shutil.copytree(ROOT / folder, target / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":  # a worktree's link to its repository
            shutil.copy(file, target)
    return target


def bare_python(folder):
    """A virtual environment with links to those packages and what they require. gpusvm isn't among them."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    names = list(PRESENT)
    for name in names:
        found = distribution(name)
        needs = map(Requirement, found.requires or [])
        names += {need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})} - set(names)
        for entry in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / entry).exists():
                (site / entry).symlink_to(found.locate_file(entry))
    return folder / "bin" / "python"
