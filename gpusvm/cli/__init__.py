"""The `gpusvm` command. Its modules import NumPy and the rest only once a command runs, so that help is quick."""

import atexit
import functools
import gc
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from gpusvm import __version__
from gpusvm.backends.errors import DeviceError
from gpusvm.cli import console
from gpusvm.cli.commands import compile, export, info, predict, train
from gpusvm.cli.options import with_long_weights
from gpusvm.messages import message_of

__all__ = ["main"]

YOUNG_OBJECTS = 1_000_000  # made between two collections. Imports make many objects, and no garbage.


def _with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shared options are a dataclass's fields. Typer sees those in its place, and the command gets an instance."""
    own = signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    shown = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (signature(groups[name]).parameters.values() if name in groups else [own[name]])
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    run.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"max_content_width": 120})
for command in (
    train.train,
    predict.predict,
    predict.evaluate,
    train.tune,
    export.compress,
    export.export,
    info.info,
    compile.compile,
):
    app.command()(_with_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpusvm {__version__}")
        raise typer.Exit


@app.callback()
def gpusvm(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Exact kernel support vector machines, on NVIDIA GPUs and on CPUs.

    \b
    Examples:
      gpusvm train -v 5 sklearn:digits
      gpusvm tune --target species penguins.csv penguins.model
      gpusvm predict new.csv penguins.model predictions.csv
      gpusvm train --help
    """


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
