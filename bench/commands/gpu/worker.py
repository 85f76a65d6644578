"""A pytest plug-in that makes its process one of `suite.py`'s workers.

It runs the tests that no other worker has claimed, and prints each start and verdict as a line of JSON.
"""

import faulthandler
import json
import os
from collections import Counter
from pathlib import Path
from time import monotonic
from typing import Any

import pytest

from bench.commands.gpu.suite import MARK, claim
from gpusvm.backends.cuda.device import driver


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--claims", type=Path, help="the folder that the workers share")
    parser.addoption("--test-seconds", type=float, help="the limit for each test, and for collecting them")
    parser.addoption("--no-pool", action="store_true", help="give each device array an allocation of its own")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Worker(config))
    if config.getoption("no_pool"):  # A sanitizer can't see an overrun that stays inside a block of CuPy's pool.
        import cupy

        cupy.cuda.set_allocator(None)


class Worker:
    def __init__(self, config: pytest.Config) -> None:
        self._claims = config.getoption("claims")
        self._limit = config.getoption("test_seconds")
        self._out = os.fdopen(os.dup(1), "w")  # pytest will capture the original
        self._reports: list[pytest.TestReport] = []
        faulthandler.enable(self._out)
        self._start_clock()

    def _start_clock(self) -> None:
        """At the limit this prints every thread's stack and ends the process. No signal gets into a hung CUDA call."""
        faulthandler.dump_traceback_later(self._limit, exit=True, file=self._out)

    def _say(self, **message: Any) -> None:
        print(f"\n{MARK}{json.dumps(message)}", file=self._out, flush=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._say(module=report.nodeid, outcome=report.outcome, detail=_detail(report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._say(collected=[item.nodeid for item in session.items])
        for item in _breadth_first(session.items):
            if claim(self._claims, item.nodeid) and not self._run(item):
                break
        return True

    def _run(self, item: pytest.Item) -> bool:
        """False if this process can't go on: once a kernel has failed, every later CUDA call does."""
        self._say(started=item.nodeid)
        self._start_clock()
        self._reports = []
        start = monotonic()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        outcomes = {report.outcome for report in self._reports}
        details = [_detail(report) for report in self._reports if not report.passed]
        if fault := _device_fault():
            outcomes.add("failed")
            details.append(f"The test left the GPU unusable: {fault!r}")
        outcome = next(outcome for outcome in ("failed", "skipped", "passed") if outcome in outcomes)
        self._say(outcome=outcome, seconds=monotonic() - start, detail="\n".join(details), last=bool(fault))
        return fault is None


def _detail(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):  # a skip's file, line and reason
        return report.longrepr[2]
    return "\n".join(filter(None, [report.longreprtext, report.capstdout, report.capstderr]))


def _device_fault() -> Exception | None:
    try:
        driver.Device(0).synchronize()
    except Exception as error:
        return error
    return None


def _breadth_first(items: list[pytest.Item]) -> list[pytest.Item]:
    """Every function's first case before any second one, so that a run that is stopped has covered the most code."""
    seen: Counter[str] = Counter()
    ranks = {}
    for item in items:
        function = item.nodeid.partition("[")[0]
        seen[function] += 1
        ranks[item] = seen[function]
    return sorted(items, key=ranks.__getitem__)
