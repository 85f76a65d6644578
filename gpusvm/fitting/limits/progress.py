"""The progress bar of `verbose=True`."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpusvm.backends.background import Workers
from gpusvm.fitting.limits.time_left import TimeLeft
from gpusvm.solver.control import Control

REDRAW_SECONDS = 0.25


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
