"""The list of commands."""

from typing import Annotated

import typer

from gpusvm import __version__
from gpusvm.cli.commands import compile, compress, evaluate, export, info, predict, train, tune
from gpusvm.cli.groups import with_groups

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"max_content_width": 120})
for command in (
    train.train,
    predict.predict,
    evaluate.evaluate,
    tune.tune,
    compress.compress,
    export.export,
    info.info,
    compile.compile,
):
    app.command()(with_groups(command))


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
