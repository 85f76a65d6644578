"""The progress bar of `verbose=True`, and its estimate of the time left.

The gap tells little, since it stays large for most of a fit and then collapses. The number of variables that sit on a
bound and want to leave it falls steadily, so the estimate goes by that.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpusvm.backends.protocol import Batch, Floats, Mask
from gpusvm.backends.threads import Workers
from gpusvm.solver.control import Control, Point

REDRAW_SECONDS = 0.25
# The share of a wave's time that is over, against the share of those variables that is left. These are typical of the
# benchmark's cases, whose last quarter goes into the certificate and into mending what it finds.
VIOLATORS_LEFT = 1e-4, 1e-2, 0.1, 0.5, 1.0
TIME_OVER = 0.73, 0.6, 0.47, 0.27, 0.18
AFTER_CERTIFICATE = 0.4  # A certificate leaves this share of what would otherwise be left, unless it finds many:
MANY_VIOLATORS = 0.03
START_SHARE = 0.25  # of the time, for the gradient of a start that isn't an anchor, as in a one-class fit
REFIT_COST = 0.55  # of a fold for the probabilities, which starts from the fit
PATIENCE = 40  # times as long as counting the violators took, before they are counted again


@contextmanager
def progress_bar(tol: float, rows: int, control: Control) -> Iterator[None]:
    """A thread of its own draws it, since a certificate or a factorisation may keep the solver for many seconds."""
    from tqdm.auto import tqdm

    control.watcher = outlook = TimeLeft(tol)
    ended = threading.Event()
    with tqdm(total=1.0, bar_format="{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]") as bar:

        def draw(left: float | None) -> None:
            elapsed = bar.format_dict["elapsed"]
            if left is not None:  # tqdm takes the time left from the share that is done.
                bar.n = elapsed / (elapsed + max(min(left, control.deadline - time.monotonic()), 0) or 1)
            sample = f"sample of {outlook.rows:,} rows, " if 0 < outlook.rows < rows else ""
            bar.set_description_str(f"{sample}gap {outlook.gap:.2e}, tol {tol:g}" if math.isfinite(outlook.gap) else "")

        def keep_drawing() -> None:
            while not ended.wait(REDRAW_SECONDS):
                draw(outlook.seconds())

        drawer = Workers(1)
        try:
            drawer.submit(keep_drawing)
            yield
        finally:
            ended.set()
            drawer.close()
        draw(0.0)


class TimeLeft:
    """A `Watcher`. Another thread may read `seconds` and `gap` at any time."""

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self.gap = math.nan
        self._most_violators = 0
        self._start_share = 0.0
        self._is_mending = False  # what a certificate has found
        self._next_count = 0.0
        self.expect(0, 0, 0)

    def expect(self, rows: int, variables: int, refits: int) -> None:
        self.rows = rows
        self._work = variables * (1 + REFIT_COST * refits)
        self._first_work = variables
        self._work_done = self._wave_work = 0.0
        self._offsets: object = None  # tells one wave from the next
        self._start = time.perf_counter()
        self._estimate: tuple[float, float] | None = None  # when it was made, and the seconds left then

    def review(self, wave: Point, batch: Batch, gap: float, is_certified: bool) -> None:
        now = time.perf_counter()
        self.gap = gap
        if batch.offsets is not self._offsets:
            self._begin_wave(batch)
        self._is_mending |= is_certified
        if now < self._next_count and gap > self._tol and not is_certified:
            return
        violators = _violators(batch, *wave.snapshot(), self._tol)
        self._most_violators = max(self._most_violators, violators, 1)
        share = violators / self._most_violators
        left = 1 - np.interp(math.log(max(share, VIOLATORS_LEFT[0])), np.log(VIOLATORS_LEFT), TIME_OVER)
        left *= 1 - self._start_share
        self._is_mending &= share < MANY_VIOLATORS
        done = self._work_done + self._wave_work * (1 - left * (AFTER_CERTIFICATE if self._is_mending else 1))
        work = max(self._work, self._work_done + self._wave_work)
        self._estimate = now, (now - self._start) * (work / done - 1)
        self._next_count = now + PATIENCE * (time.perf_counter() - now)

    def seconds(self) -> float | None:
        """None at first. Between two estimates it counts down, and more slowly once half of the last one has passed."""
        if (estimate := self._estimate) is None:
            return None
        passed, left = time.perf_counter() - estimate[0], estimate[1]
        return left - passed if passed < left / 2 else left**2 / (4 * passed)

    def _begin_wave(self, batch: Batch) -> None:
        self._offsets = batch.offsets
        self._start_share = START_SHARE * bool((batch.beta != batch.anchor_beta).any())
        self._work_done += self._wave_work
        self._wave_work = batch.row.size * (REFIT_COST if self._work_done >= self._first_work > 0 else 1)
        self._most_violators = 0
        self._is_mending = False
        self._next_count = 0.0


@np.errstate(all="ignore")
def _violators(batch: Batch, beta: Floats, gradient: Floats, tol: float) -> int:
    """The variables on a bound whose gradient is on the wrong side of the mean of their group's free ones.

    Under ν a group may have none for most of the fit. The level is then halfway between the means of its two bounds.
    """
    rises = beta < batch.upper
    falls = beta > batch.lower
    free = rises & falls
    group = 2 * np.arange(batch.offsets.size - 1).repeat(np.diff(batch.offsets)) + batch.group

    def mean(which: Mask) -> Floats:
        """For each variable, over these of its group."""
        own = group[which]
        groups = 2 * (batch.offsets.size - 1)
        return (np.bincount(own, gradient[which], groups) / np.bincount(own, minlength=groups))[group]

    level = mean(free)
    if np.isnan(level).any():
        level = np.where(np.isnan(level), (mean(rises) + mean(falls)) / 2, level)
    slope = gradient - level
    return int(np.count_nonzero(~free & ((rises & (slope > tol)) | (falls & (slope < -tol)))))
