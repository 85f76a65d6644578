"""What a job costs in NumPy.

Seconds are those of a nominal machine. They come from counts and never from a clock, so that a program repeats.
"""

from typing import Protocol

from gpusvm.backends.kernel import Kernel, Term
from gpusvm.backends.protocol import Matrix

MATRIX_ROWS = 4000  # A fit keeps as many kernel values as the matrix of so many rows has.

CALL_SECONDS = 5e-4  # for a block of kernel values, whatever its size
VALUE_SECONDS = 1.2e-8  # for the kernel function, on one value
PRODUCT_SECONDS = 5e-11  # for one column of a dot product, by BLAS
TERM_SECONDS = 5e-9  # for one column of any other sum
LONE_STEP_SECONDS = 5e-5  # for an SMO step of one working set
STEP_SECONDS = 1.5e-4  # for one of many sets together,
VARIABLE_SECONDS = 4e-8  # and for each of their variables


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
    """An easy problem takes about a step a row, and as many kernel values as its matrix has."""
    count = X.shape[0]
    return values_seconds(kernel, X, count) + count * LONE_STEP_SECONDS


def kept_bytes(X: Matrix) -> int:
    """Of a fit's kernel values."""
    return 8 * min(X.shape[0], MATRIX_ROWS) ** 2
