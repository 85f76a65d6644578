"""Each problem's latest coefficients, kept on disk so that a fit can resume."""

import hashlib
from typing import Any, Self

import numpy as np

from gpusvm.backends.protocol import Floats
from gpusvm.solver.problem import Problem
from gpusvm.solver.warm import feasible
from gpusvm.storage.journal import Journal


class Checkpoint:
    """A problem resumes from β alone, which is made feasible and gets a fresh gradient, so it needs no trust."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._points: dict[str, tuple[np.ndarray, Floats]] = {}
        if work := journal.found:
            places, values = (np.split(work[part], work["ends"][:-1]) for part in ("places", "values"))
            self._points = dict(zip(work["problems"], zip(places, values, strict=True), strict=True))
        self.found = len(self._points)
        self.model: Any = work.get("model") if work else None  # what the last run that `max_time` ended gave its user

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.write()

    def resumed(self, problem: Problem) -> Problem:
        if (point := self._points.get(_key(problem))) is None:
            return problem
        start = np.zeros(problem.row.size)
        places, values = point
        start[places] = np.where(np.isfinite(values), values, 0)
        return problem._replace(start=feasible(start, problem, np.zeros(start.size)), anchor=None)

    def note(self, problem: Problem, beta: Floats) -> None:
        self._points[_key(problem)] = np.flatnonzero(beta), beta[beta != 0]

    def write(self) -> None:
        if self._points:
            places, values = zip(*self._points.values(), strict=True)
            work: dict[str, Any] = {"problems": list(self._points), "ends": np.cumsum([part.size for part in places])}
            work |= {} if self.model is None else {"model": self.model}
            self.journal.write(work | {"places": np.concatenate(places), "values": np.concatenate(values)})


def _key(problem: Problem) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for part in problem.row, problem.linear, problem.lower, problem.upper, problem.diagonal, problem.group:
        digest.update(np.asarray(part, "<f8").tobytes())
    return digest.hexdigest()
