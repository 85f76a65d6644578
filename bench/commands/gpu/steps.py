"""The steps. Each returns its outcome ("passed", "failed" or "unfinished") and a few words on it."""

import sys
from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from bench.cases import ON_A_GPU
from bench.commands import gather
from bench.commands.gpu.process import Log, follow
from bench.commands.gpu.suite import Suite
from bench.commands.gpu.summary import COMPARISON
from bench.solvers import ON_THE_CPU, OURS, installed

SANITIZER = "compute-sanitizer"
SOLVERS = (OURS, ON_THE_CPU, "cuml", "thundersvm")
THROUGHPUT_ROWS = 32_768  # of its largest job, at a scale of 1
Result = tuple[str, str]


def smoke(options: Namespace, log: Log, deadline: float) -> Result:
    return Suite(log, ["tests/test_smoke.py"], options.test_seconds).run(options.workers, deadline)


def tests(options: Namespace, log: Log, deadline: float) -> Result:
    return Suite(log, ["-k", options.keywords], options.test_seconds).run(options.workers, deadline)


def sanitizer(options: Namespace, log: Log, deadline: float) -> Result:
    # CUDA calls that fail are no findings: gpusvm and its tests provoke some, and CuPy raises for the rest.
    launcher = [SANITIZER, f"--tool={options.tool}", "--target-processes=all", "--report-api-errors=no"]
    launcher += ["--error-exitcode=9", "--launch-timeout=0"]  # Python's imports can outlast the default.
    suite = Suite(log, ["-k", options.keywords, "--no-pool"], options.test_seconds, launcher)
    outcome, detail = suite.run(options.workers, deadline)
    return outcome, f"{options.tool}: {detail}"


def benchmark(options: Namespace, log: Log, deadline: float) -> Result:
    data = options.data or (gather.FOLDER if gather.FOLDER.is_dir() else None)
    cases = options.cases or (ON_A_GPU if data else ["synthetic"])
    detail = " ".join(cases) + ("" if data or options.cases else ", for want of data: see `python -m bench gather -h`")
    (options.out / COMPARISON).unlink(missing_ok=True)
    arguments = ["compare", "--device=cuda", "--certify=ours", f"--out={options.out / COMPARISON}", "--cases", *cases]
    arguments += ["--solvers", *(name for name in installed() if name in SOLVERS)]
    arguments += _flags(data=data and data.resolve(), fashion=options.fashion and options.fashion.resolve())
    arguments += _flags(rows=options.rows, repeats=options.repeats, timeout=options.timeout)
    outcome = _bench(arguments, log, deadline)
    if outcome == "passed" and find_spec("pytest_benchmark") and not options.cases:
        small = _flags(scale=options.rows / THROUGHPUT_ROWS, seconds=0.01) if options.rows else []
        outcome = _bench(["throughput", "--device=cuda", *small], log, deadline)
        detail += "; throughput"
    return outcome, detail


def sweep(options: Namespace, log: Log, deadline: float) -> Result:
    only = ["--only", *options.settings] if options.settings else []
    arguments = ["sweep", *only, *_flags(rows=options.rows, repeats=options.repeats)]
    arguments.append("--budget=1e9")  # The step has a deadline of its own.
    return _bench(arguments, log, deadline), " ".join(options.settings or ["every setting"])


def _flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _bench(arguments: list[str], log: Log, deadline: float) -> str:
    status = follow([sys.executable, "-m", "bench", *arguments], deadline, log.write)
    return "unfinished" if status is None else "failed" if status else "passed"


class Step(NamedTuple):
    run: Callable[[Namespace, Log, float], Result]
    weight: int  # its part of a budget


STEPS = {
    "smoke": Step(smoke, 1),
    "tests": Step(tests, 3),
    "sanitizer": Step(sanitizer, 2),
    "benchmark": Step(benchmark, 3),
    "sweep": Step(sweep, 2),
}
