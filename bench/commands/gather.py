"""Copy the cases' files, compressed, into one folder that can be taken to a machine with no network."""

import lzma
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bench import datasets, machine
from bench.cases import CASES, ON_A_GPU, expand
from bench.options import add_case_arguments

FOLDER = machine.ROOT / "data"


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser, default=" ".join(ON_A_GPU))
    parser.add_argument("--out", type=Path, default=FOLDER, metavar="FOLDER", help="(default: data in the checkout)")


def run(options: Namespace) -> int:
    folders = datasets.Folders(options.data, options.fashion)
    sources = {CASES[name].source for name in expand(options.cases or ON_A_GPU)} - {"synthetic", "bundled"}
    try:
        paths = [path for source in sorted(sources) for path in datasets.files(folders, source)]
    except FileNotFoundError as error:
        sys.exit(str(error))
    options.out.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if path.suffix in datasets.DECOMPRESS:
            (options.out / path.name).write_bytes(path.read_bytes())
        else:
            (options.out / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
    sizes = [path.stat().st_size for path in options.out.iterdir()]
    print(f"{options.out} holds {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB in all.")
    return 0
