"""The options, the clock and the table of the throughput benchmarks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from bench import gemm
from bench.report import BLANK, digits, print_row, table
from bench.timing import seconds_of, synchronise
from gpusvm.backends.devices import choose_backend

GPU_SCALE = 4
GEMM_SIDE = 2048
ROUNDS = 20  # where each needs its own set-up


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.addoption("--scale", type=float, help="multiplies the rows")


def pytest_collection_finish() -> None:
    """The table grows a row at a time, so a run that is stopped keeps what it has."""
    print(table(["benchmark", "best, ms", "a second", "of GEMM", "compilation, s"], []), flush=True)


def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    """No dots between the rows."""
    return ("passed", "", "") if report.passed and report.when == "call" else None


@pytest.fixture(scope="session")
def backend(pytestconfig: pytest.Config) -> Any:
    return choose_backend(pytestconfig.getoption("device"))


@pytest.fixture(scope="session")
def scaled(pytestconfig: pytest.Config, backend: Any) -> Callable[[int], int]:
    scale = pytestconfig.getoption("scale") or (1 if backend.name == "cpu" else GPU_SCALE)
    return lambda rows: max(64, int(scale * rows))


@pytest.fixture(scope="session")
def gemm_rate(pytestconfig: pytest.Config, backend: Any, scaled: Callable[[int], int]) -> float | None:
    """Float32 operations a second, by NumPy's BLAS or by cuBLAS. None if cuBLAS isn't installed."""
    side = max(scaled(GEMM_SIDE), GEMM_SIDE // 2)  # smaller ones are far below the machine's rate
    rate = gemm.gemm_rate(backend, side, 2 * float(pytestconfig.getoption("benchmark_max_time")))
    if rate:
        print_row(["float32 GEMM", digits(2e3 * side**3 / rate), _rate(rate, "flop"), "100%", BLANK])
    else:
        print_row(["float32 GEMM: cuBLAS can't be loaded", *[BLANK] * 4])
    return rate


@pytest.fixture
def rate(benchmark: Any, backend: Any, gemm_rate: float | None) -> Callable[..., Any]:
    def measure(
        name: str,
        call: Callable[[], Any],
        count: int | Callable[[], int],
        unit: str,
        columns: int = 0,
        setup: Callable[[], None] | None = None,
    ) -> None:
        """Time a call that does `count` units, each a dot product over `columns` if those are given.

        What the first call takes beyond the best is put down to compiling, or to loading compiled code.
        """

        def finished() -> None:
            call()
            synchronise(backend)

        preparing = seconds_of(setup) if setup else 0.0
        first = preparing + seconds_of(finished)
        if setup:
            benchmark.pedantic(finished, setup=setup, rounds=ROUNDS)
        else:
            benchmark(finished)
        best = benchmark.stats["min"]
        per_second = (count() if callable(count) else count) / best
        compiling = max(first - best, 0)
        share = 2 * columns * per_second / gemm_rate if columns and gemm_rate else None
        benchmark.extra_info.update(unit=unit, per_second=per_second, gemm_share=share, compilation=compiling)
        cells = digits(1e3 * best), _rate(per_second, unit), f"{share:.0%}" if share else BLANK, f"{compiling:.1f}"
        print_row([name, *cells])

    return measure


def _rate(value: float, unit: str) -> str:
    power = int(np.clip(np.log10(value) // 3, 0, 4))
    return f"{digits(value / 1000**power)}{['', ' k', ' M', ' G', ' T'][power]} {unit}"
