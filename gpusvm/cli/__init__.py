"""The `gpusvm` command. Its modules import NumPy and the rest only once a command runs, so that help is quick."""

import logging
import sys
import warnings
from collections.abc import Sequence

import typer

from gpusvm.cli import console, failures, startup
from gpusvm.cli.app import app
from gpusvm.cli.options import with_long_weights

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments is None:  # The process is ours alone.
        startup.collect_garbage_seldom()
    command = typer.main.get_command(app)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = console.warning_printer()
            with command.make_context("gpusvm", with_long_weights(words)) as context:
                command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except (Exception, KeyboardInterrupt) as error:
        return failures.report(error)
    finally:
        logging.getLogger("gpusvm").removeHandler(console.library_notes)
    return 0
