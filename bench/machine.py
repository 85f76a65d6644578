"""The hardware and the versions that a result was measured with."""

import platform
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import joblib
import psutil

ROOT = Path(__file__).resolve().parent.parent
CORES = joblib.cpu_count()
EMULATED = "EMULATED: no GPU ran this, and its times say nothing of one."
PACKAGES = re.compile(r"gpusvm|numpy|scipy|numba|scikit-learn.*|cupy.*|cuml.*|thundersvm.*")


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return result.stdout.strip() if result.returncode == 0 else ""


def emulated() -> bool:
    """Whether the tests' emulator stands in for CuPy."""
    return getattr(sys.modules.get("cupy"), "ndarray", object).__module__.startswith("tests.emulator")


def in_words(machine: dict[str, Any]) -> str:
    hardware = "; ".join([f"{machine['cores']} cores of {machine['cpu']}", *machine["gpus"]])
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{EMULATED} " * machine["emulated"] + f"{hardware}. {versions}."


def describe() -> dict[str, Any]:
    cpu = re.search(r"Model name:\s*(.+)", _output("lscpu"))
    gpus = _output("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    versions = {found.name: found.version for found in distributions() if PACKAGES.fullmatch(found.name or "")}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": _output("git", "describe", "--always", "--dirty") or None,
        "system": platform.platform(),
        "cpu": cpu[1] if cpu else platform.processor(),
        "cores": CORES,
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "emulated": emulated(),
        "gpus": [] if emulated() else gpus.splitlines(),
        "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
    }
