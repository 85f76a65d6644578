"""Output files: checked before the work, and written whole or not at all."""

import bz2
import gzip
import lzma
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpusvm.cli.options import STREAM
from gpusvm.storage.atomic import atomic_write, descriptor_of, require_writable

MODEL = "a gpusvm model"
LIBSVM_MODEL = "a LIBSVM model"
ONNX_MODEL = "an ONNX model"
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def check_output(path: Path | None, *others: Path | str | None, replaces: tuple[str | None, ...] = (None,)) -> None:
    """Refuse a path that can't be written, that is one of the command's other files, or that holds something else.

    `replaces` are the kinds of file that may be lost. None stands for any that isn't a model.
    """
    if path is None:
        return
    for other in filter(None, others):
        if _is_same(path, other):
            name = "standard input" if other == STREAM else other
            raise ValueError(f"Writing {path} would overwrite {name}, which this command also uses.")
    if path.is_dir():
        raise ValueError(f"Can't write {path}: it is a directory.")
    if descriptor_of(path) is not None or (path.exists() and not path.is_file()):  # a stream, a device or a pipe
        return
    if not path.parent.is_dir():
        raise ValueError(f"Can't write {path}: there is no directory {path.parent}.")
    if path.exists() and path.stat().st_size and (kind := _kind_of(path)) not in replaces:
        found = f"is {kind}" if kind else f"isn't {replaces[0]}"
        raise ValueError(f"{path} exists and {found}, so it isn't replaced. Delete it, or name another file.")
    try:
        require_writable(path.resolve().parent)
    except OSError as error:
        raise ValueError(f"Can't write {path}: {error.strerror}.") from error


def _is_same(path: Path, other: Path | str) -> bool:
    if other == STREAM:
        with suppress(OSError):  # There is no such file yet, or the input isn't a file of the system's.
            return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
        return False
    other = Path(other)
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def _kind_of(path: Path) -> str | None:
    from gpusvm.io.models.libsvm_model import is_libsvm_model
    from gpusvm.io.models.model_file import is_model_file

    with open(path, "rb") as file:
        if path.suffix.lower() == ".onnx" and file.read(1) == b"\x08":  # the tag of its first field, the version
            return ONNX_MODEL
    if is_model_file(path):
        return MODEL
    return LIBSVM_MODEL if is_libsvm_model(path) else None


def format_suffix(path: Path) -> str:
    """The one before any that stands for compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSORS else path).suffix.lower()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(COMPRESSORS.get(path.suffix.lower(), bytes)(text.encode()))
