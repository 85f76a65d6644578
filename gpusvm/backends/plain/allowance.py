"""How long NumPy serves: until it has cost about as much as the compiled code would.

Seconds are those of a nominal machine. They come from counts and never from a clock, so that a program repeats.
"""

import sys
from functools import cache
from typing import NamedTuple

from gpusvm.backends import code_cache
from gpusvm.backends.errors import StartAgainError
from gpusvm.backends.kernel import Kernel, Term
from gpusvm.backends.protocol import Matrix

COMPILING_SECONDS, LOADING_SECONDS = 10.0, 1.0
MOST_ROWS = 4000  # of a fit, which holds the whole kernel matrix
# A kernel value, and for each of its columns a product by BLAS or any other term.
VALUE_SECONDS, PRODUCT_SECONDS, TERM_SECONDS = 2e-8, 5e-11, 5e-9
STEP_SECONDS, PLACE_SECONDS = 8e-5, 4e-8  # of all problems' SMO step, and of each variable in it
CALL_SECONDS = 5e-4

spent = 0.0
one_job = False  # The process ends after this job, so even loading compiled code may not pay.


class Errand(NamedTuple):
    """A job that NumPy could do."""

    seconds: float
    instead_of: str  # a compiled function that the job would need


def values(kernel: Kernel, X: Matrix, others: int) -> Errand:
    """Those of X's rows against so many others."""
    each = PRODUCT_SECONDS if kernel.description.term == Term.PRODUCT else TERM_SECONDS
    return Errand(CALL_SECONDS + others * (X.shape[0] * VALUE_SECONDS + X.size * each), "computed._multiply")


def fit(kernel: Kernel, X: Matrix) -> Errand | None:
    """An easy problem takes about a step a row."""
    count = X.shape[0]
    seconds = values(kernel, X, count).seconds + count * (STEP_SECONDS + count * PLACE_SECONDS)
    return Errand(seconds, "subsolve.subsolve") if count <= MOST_ROWS else None


def covers(errand: Errand) -> bool:
    if "gpusvm.backends.cpu.backend" in sys.modules:
        return False
    total = spent + errand.seconds
    return (one_job and total < LOADING_SECONDS) or (total < COMPILING_SECONDS and not _is_stored(errand.instead_of))


def spend(seconds: float) -> None:
    global spent
    spent += seconds


def spend_on_fit(seconds: float) -> None:
    """Withdraws from a fit that turns out to be hard."""
    spend(seconds)
    if spent > (2 * LOADING_SECONDS if one_job else COMPILING_SECONDS) and not covers(Errand(0, "subsolve.subsolve")):
        raise StartAgainError


@cache
def _is_stored(function: str) -> bool:
    return code_cache.has_cpu_code(function)
