"""Measure the rates of the building blocks with pytest-benchmark, on synthetic data."""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bench import machine
from bench.options import positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")
    add("--scale", type=positive(float), help="multiplies the rows (default: 1 on a CPU, 4 on a GPU)")
    add("--seconds", type=positive(float), default=0.4, help="for each rate (default: %(default)s)")
    add("--only", default="", metavar="EXPRESSION", help="as for pytest's -k, such as 'gram or fused'")
    add("--out", type=Path, metavar="FILE", help="pytest-benchmark's JSON")


def run(options: Namespace) -> int:
    command = [
        sys.executable,
        "-m",
        "pytest",
        str(Path(__file__).parent),
        "-q",
        "--capture=no",
        "-ppytest_benchmark.plugin",
        "--benchmark-quiet",
        "-k",
        options.only,
    ]
    command += [f"--device={options.device}", f"--benchmark-max-time={options.seconds}", "--benchmark-min-rounds=3"]
    if options.scale:
        command.append(f"--scale={options.scale}")
    if options.out:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        command.append(f"--benchmark-json={options.out.resolve()}")
    return subprocess.run(
        command, cwd=machine.ROOT, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ).returncode
