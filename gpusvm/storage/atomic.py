"""Writing a file whole or not at all.

The content goes into a *draft* in the same folder, which is then renamed. A killed writer leaves its draft behind, so
each finished write removes the other drafts of its file, and any draft that is a day old.
"""

import io
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

DRAFT = re.compile(r"\.gpusvm-[0-9a-f]{12}(\.[0-9a-f]{8})?\.tmp")
DAY = 86_400


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is safely on disk. On any error the old one stays."""
    try:
        if (descriptor := descriptor_of(path)) is not None:  # It may be a log that the shell appends to.
            yield (content := io.BytesIO())
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content.getvalue())
        elif Path(path).exists() and not Path(path).is_file():  # a device or a pipe can't be replaced
            with open(path, "wb") as stream:
                yield stream
        else:
            yield from _replace(Path(path).resolve())
    except OSError as error:
        if error.errno and (error.filename is None or Path(error.filename).name.startswith(".gpusvm-")):
            error.filename = os.fspath(path)
        raise


def require_writable(folder: Path) -> None:
    """Raises OSError unless the folder takes a byte. On Windows, `tempfile` would try a protected one 2³¹ times."""
    probe = _new_draft(folder / "probe")
    try:
        with open(probe, "xb", buffering=0) as file:
            file.write(b"\0")
    finally:
        with suppress(OSError):
            probe.unlink()


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """Where a path such as /dev/stdout names a file that this process has open already."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def remove_drafts(path: str | os.PathLike[str]) -> None:
    """All those of `path`, and the day-old ones of other files in its folder."""
    target = Path(path).resolve()
    for draft in target.parent.glob(".gpusvm-*.tmp"):
        with suppress(OSError):  # It is already gone, or another user's.
            is_old = time.time() - draft.stat().st_mtime > DAY
            if DRAFT.fullmatch(draft.name) and (is_old or draft.name.endswith(_suffix(target))):
                draft.unlink()


def _new_draft(target: Path) -> Path:
    return target.parent / f".gpusvm-{secrets.token_hex(6)}{_suffix(target)}"


def _suffix(target: Path) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}.tmp"


def _replace(target: Path) -> Iterator[BinaryIO]:
    draft, before = _new_draft(target), _version(target)
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except FileNotFoundError:
            # Of two writes at once, the first to finish stands, and has removed the other's draft.
            if _version(target) in (before, None):
                raise
    finally:
        draft.unlink(missing_ok=True)
    remove_drafts(target)


def _version(path: Path) -> tuple[int, int] | None:
    """Changes when the file is replaced."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
