"""An exception as one line and an exit status."""

import os
import sys
from contextlib import suppress

from gpusvm.backends.errors import DeviceError
from gpusvm.cli.console import tell
from gpusvm.messages import message_of


def report(error: BaseException) -> int:
    if os.environ.get("GPUSVM_TRACEBACK"):
        raise error
    message, status = _explained(error)
    with suppress(OSError):
        tell("error", message)
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again at exit, and complain.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
    return status


def _explained(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", 130
    if isinstance(error, BrokenPipeError):
        return "The output pipe was closed.", 141
    if hasattr(error, "format_message"):  # a usage error, whose class depends on Typer's version
        path = getattr(getattr(error, "ctx", None), "command_path", "gpusvm")
        return f"{error.format_message()} (see `{path} --help`)", 2
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.", 1
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}", 1
    if isinstance(error, ValueError | OSError | ImportError | DeviceError):
        return message_of(error), 1
    return f"Unexpected {type(error).__name__}: {error} (GPUSVM_TRACEBACK=1 shows where)", 1
