"""What every reader returns, and the limits on it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpusvm.messages import argument

MAX_INDEX = 100_000_000
MAX_COLUMNS = 100_000
MAX_LEVELS = 10_000
NUL_CHARACTERS = "NUL characters; if this is text, name its encoding (" + argument("encoding") + "), such as utf-16"


class FromIndexZero(sparse.csr_matrix):
    """Rows of a LIBSVM file in which index 0 occurs. The class outlasts slicing, so `Preparation` can compare bases."""


class FromIndexOne(sparse.csr_matrix):
    """Rows of a LIBSVM file that was taken to start at index 1, only because no row has index 0."""


class Dataset(NamedTuple):
    """The contents of a data file.

    Attributes
    ----------
    X : DataFrame, CSR matrix or ndarray
        A DataFrame for a table, CSR for LIBSVM's format, an array for a precomputed kernel, and what was stored for
        `.npz`. A DataFrame's `attrs["target"]` is the name of the column that the labels came from, and its
        `attrs["columns"]` are all the file's, in order.
    y : ndarray or None
        The labels, if there are any. For LIBSVM's multi-label rows, column k is 1 where a row has the label k.
    zero_based : bool or None
        Whether index 0 of a LIBSVM file is the first column. None for other formats.
    precomputed : bool
        Whether X holds kernel values. Column j then belongs to the training row whose id is j + 1.
    ids : ndarray or None
        The rows' own ids in a precomputed file, with 0 where a test row gives none.
    notes : list of str
        What the reader decided or skipped.
    """

    X: Any
    y: np.ndarray | None
    zero_based: bool | None
    precomputed: bool
    ids: np.ndarray | None
    notes: list[str]


def listing(items: Any, most: int = 8) -> str:
    """The first few items, for a one-line message."""
    shown = ", ".join(repr(item[:40]) if isinstance(item, str) else str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")
