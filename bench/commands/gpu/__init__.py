"""Test and measure gpusvm on a GPU, in steps that each keep what they have if they are stopped."""

import os
import runpy
import shutil
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from math import inf
from pathlib import Path
from time import monotonic

from bench import machine
from bench.cases import ON_A_GPU
from bench.commands import sweep
from bench.commands.gpu import summary
from bench.commands.gpu.process import STOP, Log
from bench.commands.gpu.steps import SANITIZER, STEPS
from bench.options import add_case_arguments, positive
from gpusvm import DeviceError
from gpusvm.backends.cuda.device import driver

DEFAULT_STEPS = ["smoke", "tests", "benchmark"]
MOST_WORKERS = 8  # each has a CUDA context of its own
EMULATOR_HOOK = machine.ROOT / "tests" / "rehearsal" / "sitecustomize.py"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    workers = max(min(machine.CORES // 2, MOST_WORKERS), 1)
    add("steps", nargs="*", type=_step, metavar="STEP", help=f"{', '.join(STEPS)} (default: {' '.join(DEFAULT_STEPS)})")
    add("--out", type=Path, default=Path("results/gpu"), metavar="FOLDER", help="(default: %(default)s)")
    add("--budget", type=positive(float), default=inf, help="seconds that the steps share (default: no limit)")
    add("--emulate", action="store_true", help="rehearse with the emulator in the GPU's place; best with --rows and -k")

    add = parser.add_argument_group("tests and sanitizer").add_argument
    add("-k", dest="keywords", default="", metavar="EXPRESSION", help="as for pytest")
    add("--test-seconds", type=positive(float), default=180, help="each test's limit (default: %(default)s)")
    add("--workers", type=positive(int), default=workers, help="processes (default: %(default)s)")
    add("--resume", action="store_true", help="leave out the tests that the step's log shows to have passed")
    tools = ["memcheck", "racecheck", "initcheck", "synccheck"]
    add("--tool", choices=tools, default=tools[0], help="compute-sanitizer's (default: %(default)s)")

    group = parser.add_argument_group("benchmark and sweep", "The data is by default in `data` in the checkout.")
    add_case_arguments(group, default=f"{' '.join(ON_A_GPU)}; with no data, synthetic")
    add = group.add_argument
    add("--rows", type=positive(int), help="use only so many of each case's rows")
    add("--repeats", type=positive(int), default=2, help="the first may compile kernels (default: %(default)s)")
    add("--timeout", type=positive(float), default=60, help="seconds for a fit or a prediction (default: %(default)s)")
    add("--settings", nargs="+", choices=[*sweep.KNOBS, sweep.THRESHOLD], metavar="NAME", help="sweep only these")


def _step(name: str) -> str:
    """Before Python 3.12, argparse's `choices` refuses an empty list."""
    if name not in STEPS:
        raise ArgumentTypeError(f"{name} is not one of {', '.join(STEPS)}")
    return name


def run(options: Namespace) -> int:
    """Fails unless every step passes. A step that fails doesn't stop the others, which may show why."""
    end = monotonic() + options.budget
    names = [name for name in STEPS if name in (options.steps or DEFAULT_STEPS)]
    if "sanitizer" in names and not shutil.which(SANITIZER):
        sys.exit(f"{SANITIZER} is not on the PATH. It comes with the CUDA toolkit.")
    if options.emulate:
        runpy.run_path(str(EMULATOR_HOOK))
    _require_gpu()
    _prepare_children(options.emulate)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: STOP.set())
    options.out = options.out.resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    passed = 0
    for position, name in enumerate(names):
        if not STOP.is_set():
            # What a step leaves of its share goes to those after it.
            share = STEPS[name].weight / sum(STEPS[later].weight for later in names[position:])
            passed += _run_step(name, options, share * (end - monotonic()))
    print(f"\n{(options.out / summary.REPORT).read_text(encoding='utf-8')}\nThe results are in {options.out}.")
    return int(passed < len(names))


def _run_step(name: str, options: Namespace, seconds: float) -> bool:
    start = monotonic()
    where = machine.describe()
    record = summary.Record(where, "unfinished", "", 0.0)
    summary.update(options.out, name, record)  # This stands if the process is killed.
    path = options.out / f"{name}.log"
    tool = f", {options.tool}" * (name == "sanitizer")
    heading = f"== {name}{tool} ==\n{machine.in_words(where)}"
    # A pass in the emulator, or under another tool, is no pass here.
    resume = options.resume and path.exists() and path.read_text(encoding="utf-8").startswith(heading)
    with closing(Log(path, append=resume)) as log:
        log.write(heading)
        outcome, detail = STEPS[name].run(options, log, start + seconds)
    summary.update(options.out, name, summary.Record(where, outcome, detail, monotonic() - start))
    return outcome == "passed"


def _require_gpu() -> None:
    if not driver.gpu_present():
        sys.exit("This needs an NVIDIA GPU, and the driver reports none. On a CPU, run `python -m bench compare`.")
    try:
        driver.Device(0)
    except DeviceError as error:
        sys.exit(f"The GPU can't be used. {error}")


def _prepare_children(emulate: bool) -> None:
    """They import this checkout whether or not it is installed, and hold back no output."""
    path = [machine.ROOT, EMULATOR_HOOK.parent if emulate else None, os.environ.get("PYTHONPATH")]
    os.environ.update(PYTHONPATH=os.pathsep.join(map(str, filter(None, path))), PYTHONUNBUFFERED="1", PYTHONUTF8="1")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Another project's plug-in could break the run.
