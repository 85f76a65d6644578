"""Solving any number of problems, as many at a time as fit in memory."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gpusvm.backends.protocol import Backend, Batch, Counts, Floats, Indices, Rows, Wave
from gpusvm.solver.control import Control
from gpusvm.solver.finish.attempts import Finish
from gpusvm.solver.loop import converge
from gpusvm.solver.problem import Anchor, Problem, Solution, pack, renumber, snapped
from gpusvm.solver.stages import Stages

WAVE_PROBLEMS = 16_384  # enough to fill any device
BUNDLE_VARIABLES = 2**16  # their arrays stay in the processor's cache
WAVE_VARIABLES = 2**30  # back ends number a wave's variables in 32 bits
# A variable within this share of Σ|β| from a bound is there by rounding, and must not pass for free: it would set the
# intercept. It is put on the bound if that moves no gradient by more than the second share of `tol`.
ROUNDING_SHARE = 1e-12
SNAPPING_SHARE = 1e-3


class Auditor(Protocol):
    """Checks each wave's solutions, partly while their user goes on. Either call raises if they are wrong."""

    def __call__(self, solutions: list[Solution]) -> None: ...

    def wait(self) -> None: ...


@dataclass(frozen=True)
class Solver:
    """Solves any problems over one data set."""

    backend: Backend
    rows: Rows
    segment: Indices  # for each data row; see `Backend.wave`
    budget: int  # bytes for the kernel cache and the problems' state
    tol: float
    max_steps: int | None = None
    shrinking: bool = True
    control: Control = field(default_factory=Control)
    place: Indices | None = None  # where `rows` holds each data row, if they were reordered or equal ones share
    audit: Auditor | None = None
    fits: int = 1  # see `Backend.wave`

    def bundle_size(self, variables: int) -> int:
        """How many problems of this size may be stated as one bundle. A checkpoint knows each one by itself."""
        most = min(BUNDLE_VARIABLES // variables, self.budget // 8 // self.backend.problem_bytes(variables))
        return 1 if self.control.checkpoint else min(max(most, 1), WAVE_PROBLEMS)

    def confirm(self) -> None:
        """Wait for the audit. Whatever is built from the solutions may be used only after this."""
        if self.audit:
            self.audit.wait()

    def solve(self, problems: Iterable[Problem | Solution]) -> Iterator[Solution]:
        """The solutions in order; one that is given passes through. As many as fit the budget run as one wave."""
        waiting: list[Problem | Solution] = []
        largest = held = 0
        for problem in problems:
            spans = (problem if isinstance(problem, Problem) else problem.problem).spans
            size = int(spans.sizes.max())
            largest = max(largest, size)
            held = held + spans.count
            full = held * self.backend.problem_bytes(largest) > self.budget / 2 or held * largest > WAVE_VARIABLES
            if waiting and (full or held > WAVE_PROBLEMS):
                yield from self._in_order(waiting)
                waiting = []
                largest = size
                held = spans.count
            waiting.append(problem)
        yield from self._in_order(waiting)

    def _in_order(self, items: list[Problem | Solution]) -> Iterator[Solution]:
        problems = [item for item in items if isinstance(item, Problem)]
        if checkpoint := self.control.checkpoint:
            problems = list(map(checkpoint.resumed, problems))
        solved = iter(self._within_memory(problems, self.budget) if problems else [])
        return (next(solved) if isinstance(item, Problem) else item for item in items)

    def _within_memory(self, problems: list[Problem], budget: int) -> list[Solution]:
        """If memory runs out after all, go on in halves, and at last with no cache."""
        try:
            return self._solve_together(problems, budget)
        except MemoryError:
            if len(problems) == 1 and not budget:
                raise
        self.backend.release()
        if len(problems) == 1:
            return self._within_memory(problems, 0)
        half = len(problems) // 2
        return self._within_memory(problems[:half], budget // 2) + self._within_memory(problems[half:], budget // 2)

    def _solve_together(self, problems: list[Problem], budget: int) -> list[Solution]:
        batch = pack(problems)
        order = None
        if self.place is not None:
            batch, order = renumber(batch, self.place, self.segment * (self.rows.cells is None))
        stages = Stages(self.rows, batch, self.tol, self.max_steps, problems)
        if self.control.admits_a_wave():
            reached = self._run(problems, batch, order, stages, budget)
        else:
            reached = Anchor(batch.beta, batch.anchor_gradient, batch.anchor_error)
        largest = self.rows.kernel.largest_value(self.rows.largest_norm)
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = np.add.reduceat(np.abs(reached.beta), batch.offsets[:-1])
            distance = np.minimum(ROUNDING_SHARE * sizes, SNAPPING_SHARE * stages.goal / (largest or 1))
            distance = np.maximum(distance, sizes * np.finfo(float).eps)  # Keeping Σβ leaves errors of this size.
            beta = snapped(reached.beta, batch.lower, batch.upper, distance.repeat(stages.sizes))
            # Where float64's own rounding exceeds `tol`, a smaller gap would be luck.
            rounding = sizes * np.finfo(float).epsneg * largest
        beta, gradient, error = (_as_given(values, order) for values in (beta, reached.gradient, reached.error))
        gaps = np.maximum(stages.certificate.gap, np.where(rounding > self.tol, rounding, 0))
        gaps[stages.unfinished] = np.inf
        objectives = np.where(stages.unfinished, np.nan, stages.certificate.objective)
        solutions = []
        bundle = slice(0, 0)
        for problem in problems:
            bundle = slice(bundle.stop, bundle.stop + problem.spans.count)
            own = slice(batch.offsets[bundle.start], batch.offsets[bundle.stop])
            solution = Solution(
                problem,
                beta=beta[own],
                gradient=gradient[own],
                error=error[own],
                gap=gaps[bundle],
                objective=objectives[bundle],
                steps=stages.steps[bundle],
                at_step_limit=stages.at_step_limit[bundle],
                timed_out=bool(stages.unfinished[bundle].any()),
            )
            solutions.append(solution)
        if self.audit:
            self.audit(solutions)
        return solutions

    def _run(self, problems: list[Problem], batch: Batch, order: Counts | None, stages: Stages, budget: int) -> Anchor:
        # Two sizes only, so that one cache can serve wave after wave.
        state_bytes = stages.steps.size * self.backend.problem_bytes(int(stages.sizes.max()))
        cache_bytes = max(0, min(int(budget * (0.9 if state_bytes < budget / 10 else 0.5)), budget - state_bytes))
        finish = Finish(self.backend, self.rows, batch, stages, budget - state_bytes, self.control)
        checkpoint = self.control.checkpoint

        def keep(wave: Wave, finished: bool = False) -> None:
            if checkpoint and (finished or checkpoint.journal.is_due()):
                points = np.split(_as_given(wave.snapshot()[0], order), batch.offsets[1:-1])
                for problem, beta in zip(problems, points, strict=True):
                    checkpoint.note(problem, beta)
                if checkpoint.journal.is_due():
                    checkpoint.write()

        with closing(self.backend.wave(self.rows, batch, self.segment, cache_bytes, self.fits)) as wave:
            try:
                converge(wave, batch, stages, finish, self.shrinking, self.control, between_rounds=lambda: keep(wave))
            except TimeoutError:
                self.control.timed_out = True
            except KeyboardInterrupt:
                keep(wave, finished=True)
                raise
            keep(wave, finished=True)
            if self.control.timed_out:
                return Anchor(*wave.snapshot(), error=np.zeros(batch.row.size))
            return Anchor(*wave.solution())


def _as_given(values: Floats, order: Counts | None) -> Floats:
    """Undo `renumber`."""
    if order is None:
        return values
    restored = np.empty_like(values)
    restored[order] = values
    return restored
