"""The `gpusvm` command. Its modules import NumPy and the rest only once a command runs, so that help is quick."""

import atexit
import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

import typer

from gpusvm.backends.errors import DeviceError
from gpusvm.cli import console
from gpusvm.cli.app import app
from gpusvm.cli.options import with_long_weights
from gpusvm.messages import message_of

__all__ = ["main"]

YOUNG_OBJECTS = 1_000_000  # made between two collections. Imports make many objects, and no garbage.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments is None:  # The process is ours alone, and a small job is mostly imports.
        gc.set_threshold(YOUNG_OBJECTS)
        atexit.register(gc.freeze)  # At the end, the system frees the objects sooner than Python would.
    command = typer.main.get_command(app)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = console.warning_printer()
            with command.make_context("gpusvm", with_long_weights(words)) as context:
                command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except (Exception, KeyboardInterrupt) as error:
        return _report(error)
    finally:
        logging.getLogger("gpusvm").removeHandler(console.library_notes)
    return 0


def _report(error: BaseException) -> int:
    """An exception as one line and an exit status."""
    if os.environ.get("GPUSVM_TRACEBACK"):
        raise error
    message, status = _explained(error)
    with suppress(OSError):
        console.tell("error", message)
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
