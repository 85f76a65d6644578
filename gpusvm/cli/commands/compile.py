"""`gpusvm compile`."""

from typing import Annotated

from gpusvm.cli import console
from gpusvm.cli.options import Json, flag


def compile(
    arch: Annotated[
        list[int] | None,
        flag("--arch", "N", "A GPU's compute capability, such as 90 for 9.0. Repeat it. By default, those present."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile all the machine code now, so that no later run waits.

    \b
    Examples:
      gpusvm compile
      gpusvm compile --arch 80 --arch 90
    """
    from gpusvm.cli import compiling

    fields = compiling.everything(arch)
    console.result(console.listing(fields), fields, as_json)
