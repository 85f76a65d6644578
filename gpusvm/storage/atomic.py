"""Writing a file whole or not at all.

A writer locks its draft, and the system lifts the lock when the process dies. That tells a stale draft from a live one.
"""

import io
import os
import re
import secrets
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

UNLOCKED = re.compile(r"\.gpusvm-[0-9a-f]{12}\.tmp")  # from the first release, or from a file system without locks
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
            remove_stale_drafts(path)
            yield from _replace(Path(path).resolve())
    except OSError as error:
        if error.errno and (error.filename is None or Path(error.filename).name.startswith(".gpusvm-")):
            error.filename = os.fspath(path)
        raise


def require_writable(folder: Path) -> None:
    """Raises OSError unless the folder takes a byte. On Windows, `tempfile` would try a protected one 2³¹ times."""
    probe = _new_draft(folder)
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


def remove_stale_drafts(path: str | os.PathLike[str]) -> None:
    """Remove what killed writers of `path` left beside it. A draft that never had a lock must be a day old."""
    target = Path(path).resolve()
    for draft in target.parent.glob(".gpusvm-*.tmp"):
        with suppress(OSError):  # it is locked, already gone, or another user's
            if draft.name.endswith(_locked_suffix(target)):
                with _lock(draft):
                    draft.unlink()
            elif UNLOCKED.fullmatch(draft.name) and time.time() - draft.stat().st_mtime > DAY:
                draft.unlink()


def _new_draft(folder: Path) -> Path:
    return folder / f".gpusvm-{secrets.token_hex(6)}.tmp"


def _replace(target: Path) -> Iterator[BinaryIO]:
    draft = _new_draft(target.parent)
    try:
        with ExitStack() as held:
            with open(draft, "xb") as file:
                with suppress(OSError):  # The name follows the lock, so that a live draft never looks stale.
                    held.enter_context(_lock(draft))
                    draft = draft.rename(draft.with_suffix(_locked_suffix(target)))
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _locked_suffix(target: Path) -> str:
    """Writers of other files are left alone, since a shared disk may not show another machine's locks."""
    return f".{zlib.crc32(os.fsencode(target.name)):08x}.tmp"


@contextmanager
def _lock(draft: Path) -> Iterator[None]:
    if sys.platform == "win32":
        raise OSError("Windows has no flock.")
    with open(draft, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
