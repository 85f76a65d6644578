"""What a job costs in NumPy.

Seconds are those of a nominal machine. They come from counts and never from a clock, so that a program repeats.
"""

from typing import Protocol

from gpusvm.backends.kernel import Kernel, Term
from gpusvm.backends.protocol import Matrix

MOST_ROWS = 4000  # in a fit, which holds the whole kernel matrix
CALL_SECONDS = 5e-4  # for a block of kernel values, whatever its size
VALUE_SECONDS = 2e-8  # for the kernel function, on one value
PRODUCT_SECONDS = 5e-11  # for one column of a dot product, by BLAS
TERM_SECONDS = 5e-9  # for one column of any other sum
STEP_SECONDS = 8e-5  # for an SMO step of all the problems
VARIABLE_SECONDS = 4e-8  # for each variable in such a step


class Meter(Protocol):
    """Is told the seconds that NumPy is about to take."""

    def spend(self, seconds: float) -> None: ...

    def spend_on_fit(self, seconds: float) -> None:
        """May raise `StartAgainError`."""


def values_seconds(kernel: Kernel, X: Matrix, others: int) -> float:
    """For X's rows against so many others."""
    each = PRODUCT_SECONDS if kernel.description.term == Term.PRODUCT else TERM_SECONDS
    return CALL_SECONDS + others * (X.shape[0] * VALUE_SECONDS + X.size * each)


def step_seconds(variables: int) -> float:
    return STEP_SECONDS + VARIABLE_SECONDS * variables


def fit_seconds(kernel: Kernel, X: Matrix) -> float:
    """An easy problem takes about a step a row."""
    count = X.shape[0]
    return values_seconds(kernel, X, count) + count * step_seconds(count)
