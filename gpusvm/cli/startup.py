"""A small job is mostly imports. These savings change the whole process, so the library can't make them."""

import atexit
import gc

YOUNG_OBJECTS = 1_000_000  # made between two collections. Imports make many objects, and no garbage.


def collect_garbage_seldom() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # At the end, the system frees the objects sooner than Python would.
