"""Machine code on disk. Whatever is wrong with the disk, the code is just compiled again.

A folder's name is a digest of the sources, so no edit or upgrade finds old code. Loading a file runs it, so a folder or
a file that another user could have written is passed over.
"""

import hashlib
import logging
import os
import shutil
import stat
import sys
import tempfile
import time
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path

from gpusvm import __version__
from gpusvm.storage.atomic import require_writable

PREFIX = "gpusvm-code-"
NUMPY_SECONDS = "numpy-seconds"  # the name of a file among the code
OUTDATED_SECONDS = 90 * 86_400  # after which the folder of other sources is removed
_HERE = Path(__file__).parent

log = logging.getLogger("gpusvm")


class Purpose(StrEnum):
    """A kind of job on the CPU. One function that every such job needs is stored under this name."""

    VALUES = "values"
    FIT = "fit"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


_SOURCES = digest(
    __version__, sys.version, [file.read_bytes() for file in sorted([*_HERE.glob("*.py"), *_HERE.glob("cpu/**/*.py")])]
)


def folders() -> list[Path]:
    """Code is read from any of them, and written to the first that takes it."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # Beside the package. Within it they would outlive an uninstall, and Python would import what is left as `gpusvm`.
    usual = [_HERE.parents[1] / "__pycache__", *[Path(users, "gpusvm")] * os.path.isabs(users)]
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    return [root / f"{PREFIX}{_SOURCES}" for root in ([Path(chosen)] if chosen else usual)]


def cpu_name(function: str) -> str:
    """How the names of a function's files start, for this processor and these compilers."""
    return f"{function}-{_cpu_target()}-"


@cache
def _cpu_target() -> str:
    import llvmlite.binding as llvm
    import numba
    import numpy
    from numba.core import codegen, config

    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    processor = llvm.get_process_triple(), config.CPU_NAME or llvm.get_host_cpu_name(), features
    return digest(processor, numba.__version__, llvm.llvm_version_info, numpy.__version__, config.BOUNDSCHECK)


def has_cpu_code(purpose: Purpose) -> bool:
    """Numba is slow to import, so it is asked about the processor only if there is code for any."""
    names = []
    for folder in folders():
        with suppress(OSError):
            require_private(folder)
            names += [name for name in os.listdir(folder) if name.startswith(f"{purpose}-")]
    return any(name.startswith(cpu_name(purpose)) for name in names)


def numpy_seconds() -> float:
    """How long NumPy has served in place of the compiled code, in all the processes that have recorded it."""
    return float(read(NUMPY_SECONDS) or 0)


def record_numpy_seconds(seconds: float) -> None:
    """Where that can't be kept, compiled code couldn't be either."""
    with suppress(OSError):
        _write(NUMPY_SECONDS, repr(float(seconds)).encode())


def read(name: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError):
            require_private(folder)
            with open(folder / name, "rb") as file:
                _require_trusted(os.fstat(file.fileno()), folder / name)
                checksum = file.read(32)
                content = file.read()
            if checksum == _checksum(name, content):
                return content
    return None


def write(name: str, content: bytes) -> None:
    try:
        _write(name, content)
    except OSError as error:
        if not unkept:
            log.warning(
                "gpusvm can't keep its compiled code (%s), so every process compiles it again. Set NUMBA_CACHE_DIR to "
                "a folder that only you can write, or run `gpusvm compile` when installing.",
                error,
            )
        unkept.append(name)


unkept: list[str] = []  # what this process has failed to write


def writable_folder() -> Path:
    """Raises OSError with the last folder's fault."""
    *earlier, last = folders()
    for folder in earlier:
        with suppress(OSError):
            return prepared(folder)
    return prepared(last)


def prepared(folder: Path) -> Path:
    """The folder, made if need be. Raises OSError unless it is private and takes a file."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(0o755, exist_ok=True)
    require_private(folder)
    require_writable(folder)
    return folder


def require_private(folder: Path) -> None:
    """In a sticky parent such as /tmp, others can't replace what isn't theirs."""
    _require_trusted(folder.stat(), folder)
    if not (parent := folder.parent.stat()).st_mode & stat.S_ISVTX:
        _require_trusted(parent, folder.parent)


def _require_trusted(status: os.stat_result, path: Path) -> None:
    """Root, and whoever owns gpusvm's sources, could change the program anyway. Windows has no such modes."""
    if sys.platform != "win32":
        owners = 0, os.geteuid(), _HERE.stat().st_uid
        if status.st_uid not in owners or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"other users can write {path}")


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{_SOURCES} {name}".encode() + content).digest()


def _write(name: str, content: bytes) -> None:
    folder = writable_folder()
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        (draft := Path(drafts, name)).write_bytes(_checksum(name, content) + content)
        draft.chmod(0o644)
        draft.replace(folder / name)
    for other in folder.parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > OUTDATED_SECONDS:
                shutil.rmtree(other)


@cache
def announce_compiling(what: str) -> None:
    """Once for each kind of code."""
    log.warning(
        "gpusvm is compiling its %s code, which can take half a minute. Later runs reuse it, and `gpusvm compile` "
        "does it ahead of time.",
        what,
        extra={"progress": True},
    )
