"""The list of commands."""

import functools
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from gpusvm import __version__
from gpusvm.cli.commands import compile, export, info, predict, train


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
