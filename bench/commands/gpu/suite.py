"""The tests marked `gpu`, shared among worker processes. A test that hangs or crashes costs only its own verdict."""

import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from bench.commands.gpu.process import Log, follow, is_past

MARK = "@gpusvm "  # begins each message from `worker.py`
PASSED = re.compile(r"^passed +\S+ s  (.+)$", re.MULTILINE)
SANITIZER_FINDING = re.compile(r"========= (?!COMPUTE-SANITIZER|(ERROR|RACECHECK) SUMMARY: 0 |Target application)\S")
FILE_SKIPPED = "skipped (whole file)"
PROGRESS_EVERY = 50  # verdicts
PYTEST_STATUSES = (0, 1, 5)  # passed, failed and no tests, all of which the verdicts tell


def claim(folder: Path, test: str) -> bool:
    """True for the one caller that comes first."""
    try:
        (folder / hashlib.sha256(test.encode()).hexdigest()).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@dataclass
class Suite:
    log: Log
    arguments: Sequence[str]  # pytest's
    test_seconds: float
    launcher: Sequence[str] = ()  # a command that runs each worker
    verdicts: dict[str, str] = field(default_factory=dict)
    collected: list[str] = field(default_factory=list)

    def run(self, workers: int, deadline: float) -> tuple[str, str]:
        """The outcome and the counts. A test that the log already shows to have passed isn't repeated."""
        earlier = PASSED.findall(self.log.path.read_text(encoding="utf-8"))
        with TemporaryDirectory() as claims, ThreadPoolExecutor(workers) as pool:
            for test in earlier:
                claim(Path(claims), test)
            command = [*self.launcher, sys.executable, "-m", "pytest", "-m", "gpu", *self.arguments]
            command += ["-pbench.commands.gpu.worker", f"--claims={claims}", f"--test-seconds={self.test_seconds}"]
            command += ["-pno:faulthandler", "-pno:cacheprovider", "-qq", "--no-summary", "--tb=short"]
            list(pool.map(lambda _: self._keep_working(command, deadline), range(workers)))
        self.verdicts |= dict.fromkeys(set(earlier) & set(self.collected), "passed")
        counts = Counter(self.verdicts.values()) + Counter({"not run": len(self._left())})
        detail = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "no tests"
        if counts.keys() - {"passed", "skipped", FILE_SKIPPED, "not run"}:
            return "failed", detail
        if is_past(deadline) and (counts["not run"] or not self.collected):
            return "unfinished", detail
        return "passed" if counts["passed"] and not counts["not run"] else "failed", detail

    def _left(self) -> set[str]:
        return set(self.collected) - self.verdicts.keys()

    def _keep_working(self, command: list[str], deadline: float) -> None:
        """A worker that ends early is replaced, unless it never began a test."""
        while not is_past(deadline):
            worker = _Output(self)
            if (status := follow(command, deadline, worker.read)) is None:
                self.log.write("\n".join([f"Stopped in {worker.test or 'no test'}.", *worker.lines]))
                return
            if worker.test:
                seconds = monotonic() - worker.start
                timed_out = any(line.startswith("Timeout (") for line in worker.lines)  # faulthandler's heading
                worker.finish("timed out" if timed_out else "crashed", seconds, f"Its process ended with {status}.")
                continue
            if status not in PYTEST_STATUSES or worker.has_findings or not worker.has_collected:
                self.record("a worker, outside any test", "failed", 0, "\n".join([*worker.lines, f"Status {status}."]))
            if not worker.must_restart:
                return

    def record(self, test: str, outcome: str, seconds: float, detail: str) -> None:
        if self.verdicts.get(test) == outcome:  # Every worker reports the modules that it can't collect.
            return
        self.verdicts[test] = outcome
        self.log.write(f"{outcome:<9} {seconds:6.1f} s  {test}\n{detail}".rstrip(), show=outcome != "passed")
        if len(self.verdicts) % PROGRESS_EVERY == 0:
            self.log.write(f"{len(self._left())} tests are left.")


class _Output:
    """Reads one worker's output. What isn't a message belongs to the test that is running."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        self.test = ""
        self.start = 0.0
        self.lines: list[str] = []
        self.has_collected = self.must_restart = False

    @property
    def has_findings(self) -> bool:
        return any(map(SANITIZER_FINDING.match, self.lines))

    def read(self, line: str) -> None:
        message = None
        with suppress(ValueError):  # A message may be cut short.
            message = json.loads(line.removeprefix(MARK)) if line.startswith(MARK) else None
        match message:
            case {"collected": tests}:
                self.suite.collected = tests
                self.has_collected = True
            case {"started": test}:
                self.test = test
                self.start = monotonic()
            case {"outcome": outcome, "seconds": seconds, "detail": detail, "last": last}:
                self.must_restart = last
                self.finish("failed" if self.has_findings else outcome, seconds, detail)
            case {"module": module, "outcome": outcome, "detail": detail}:
                self.suite.record(module, FILE_SKIPPED if outcome == "skipped" else outcome, 0, detail)
            case _ if line.strip(".sFExX[]%0123456789 "):  # more than pytest's marks of progress
                self.lines.append(line)

    def finish(self, outcome: str, seconds: float, detail: str) -> None:
        printed = self.lines if outcome not in ("passed", "skipped") else []
        self.suite.record(self.test, outcome, seconds, "\n".join([*printed, detail]))
        self.test = ""
        self.lines = []
