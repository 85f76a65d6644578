"""Output files: checked before the work, and written whole or not at all."""

import os
import tempfile
from pathlib import Path

from gpusvm.cli.options import STREAM
from gpusvm.storage.atomic import atomic_write


def check_output(path: Path | None, *others: Path | str | None) -> None:
    """Refuse a path that can't be written, or that is one of the command's other files."""
    if path is None:
        return
    for other in map(Path, (other for other in others if other and other != STREAM)):
        if path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve():
            raise ValueError(f"Writing {path} would overwrite {other}, which this command also uses.")
    if path.is_dir():
        raise ValueError(f"Can't write {path}: it is a directory.")
    if path.exists() and not path.is_file():  # a device or a pipe
        return
    if not path.parent.is_dir():
        raise ValueError(f"Can't write {path}: there is no directory {path.parent}.")
    try:
        with tempfile.TemporaryFile(dir=path.resolve().parent) as probe:
            os.write(probe.fileno(), b"\0")
    except OSError as error:
        raise ValueError(f"Can't write {path}: {error.strerror}.") from error


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
