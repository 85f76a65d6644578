"""A small job is mostly imports. These savings change the whole process, so the library can't make them."""

import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# scikit-learn imports it for a few functions, and it takes a third of the time of all imports.
DEFERRED = "scipy.stats"
YOUNG_OBJECTS = 1_000_000  # Imports make many objects, and no garbage.

_hurried = False


class _Deferred(ModuleType):
    """Makes way for the real module when something is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def hurry() -> None:
    global _hurried
    _hurried = True
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # The system frees them sooner.
    sys.modules.setdefault(DEFERRED, _Deferred(DEFERRED))


def expect_one_job() -> None:
    """If the process is ours alone, it ends with this job."""
    from gpusvm.backends.plain import allowance

    allowance.one_job = _hurried
