"""Command-line options that several commands share."""

from argparse import ArgumentTypeError, _ActionsContainer
from collections.abc import Callable
from math import inf
from pathlib import Path

from bench.cases import CASES, GROUPS
from bench.datasets import DEBIAN_FASHION


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < inf:
            raise ArgumentTypeError(f"{text} is not a positive number")
        return kind(text)

    return number


def add_folder_arguments(parser: _ActionsContainer) -> None:
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="the LIBSVM files; see the command `cases`")
    parser.add_argument(
        "--fashion", type=Path, metavar="FOLDER", help=f"Fashion-MNIST (default: with the data, else {DEBIAN_FASHION})"
    )


def add_case_arguments(parser: _ActionsContainer, default: str) -> None:
    add_folder_arguments(parser)
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=[*GROUPS, *CASES],
        metavar="NAME",
        help=f"cases, or the groups {', '.join(GROUPS)} (default: {default})",
    )
