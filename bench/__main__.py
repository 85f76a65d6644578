"""The command line. A command is a module with a docstring, `add_arguments(parser)` and `run(options)`."""

import argparse
import sys
from collections.abc import Sequence

from bench.commands import (
    catalogue,
    chart,
    cluster,
    compare,
    estimate,
    gather,
    gpu,
    large,
    limits,
    native,
    search,
    shapes,
    small,
    start,
    sweep,
    throughput,
)

COMMANDS = {
    "cases": catalogue,
    "compare": compare,
    "chart": chart,
    "throughput": throughput,
    "small": small,
    "shapes": shapes,
    "native": native,
    "search": search,
    "cluster": cluster,
    "start": start,
    "large": large,
    "limits": limits,
    "gather": gather,
    "gpu": gpu,
    "estimate": estimate,
    "sweep": sweep,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description="gpusvm's benchmarks.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    return COMMANDS[options.command].run(options)


if __name__ == "__main__":
    sys.exit(main())
