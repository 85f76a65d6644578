"""Going on after a failed allocation, and getting memory back from an exception that holds it."""

import sys
import traceback
from collections.abc import Callable, Iterable

from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.protocol import Result


def first_that_fits(device: Device, attempts: Iterable[Callable[[], Result]]) -> Result:
    """The last attempt is made twice, since memory that others hold comes and goes."""
    for attempt in attempts:
        try:
            return attempt()
        except MemoryError:
            pass
        device.release()
    return attempt()


def clear_failed_frames() -> None:
    """Drop the back end's locals from the exception being handled. A notebook keeps the last one indefinitely."""
    error = sys.exc_info()[1]
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        link = error.__traceback__
        while link and not link.tb_frame.f_globals.get("__name__", "").startswith("gpusvm.backends."):
            link = link.tb_next
        traceback.clear_frames(link)
        error = error.__context__
