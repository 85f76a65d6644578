"""An X whose rows lie on a cluster's workers, in chunks. Each chunk is a task, which Dask repeats if it is lost."""

from collections.abc import Iterator
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Counts, Indices, Matrix
from gpusvm.fitting import inputs
from gpusvm.model_selection.distributed.remote import Calls, Opaque


class Chunks(inputs.RemoteMatrix):
    def __init__(self, calls: Calls, X: Any) -> None:
        """X is a Dask array or data frame, or a checked matrix."""
        self.calls = calls
        if is_dask(X):
            from dask import delayed

            if X.ndim != 2:
                raise ValueError(f"Expected a Dask array or data frame with 2 dimensions, not {X.ndim}.")
            parts = X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel()
            self.futures = calls.computed([delayed(_checked)(part, number) for number, part in enumerate(parts)])
        else:
            step = -(-X.shape[0] // len(calls.workers))
            self.futures = [calls.share(X[first : first + step]) for first in range(0, X.shape[0], step)]
        counts, sizes = np.transpose(calls.results(_sizes, zip(self.futures)))
        if not 0 < counts.sum() <= inputs.MOST_INDICES:
            raise ValueError(f"X has {counts.sum():,} rows. It must have from 1 to {inputs.MOST_INDICES:,}.")
        self.futures = [future for future, count in zip(self.futures, counts, strict=True) if count]
        self.offsets: Counts = np.concatenate([[0], counts[counts > 0].cumsum()])
        self.shape = int(counts.sum()), X.shape[1]
        self.size = int(sizes.sum())  # A sparse size counts non-zeros.
        self.first_row = self[np.zeros(1, np.int32)]
        if hasattr(X, "columns"):
            import pandas as pd

            self.first_row = pd.DataFrame(self.first_row, columns=list(X.columns))

    def __getitem__(self, rows: Indices) -> Matrix:
        """Brought to this process."""
        if not rows.size:
            return self[np.zeros(1, np.int32)][:0]
        rising, place = np.unique(rows, return_inverse=True)
        X = self.gathered(rising).result()[place]
        return X.astype(np.float64) if sp.issparse(X) else X

    def digest(self) -> str:
        return str(joblib.hash(self.calls.results(_digest, zip(self.futures))))

    def divided(self, rows: Indices) -> Iterator[tuple[Any, Indices]]:
        """Each chunk that has some of these rising rows, with their numbers in it."""
        pieces = np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))
        for future, first, own in zip(self.futures, self.offsets[:-1].tolist(), pieces, strict=True):
            if own.size:
                yield future, own - first

    def gathered(self, rows: Indices) -> Any:
        """The future of these rising rows as one matrix, which doesn't pass through this process."""
        pieces = [self.calls.task(_taken, chunk, Opaque(own)) for chunk, own in self.divided(rows)]
        return self.calls.task(inputs.stacked, pieces)


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def _checked(chunk: Any, number: int) -> Matrix:
    if not chunk.shape[0]:
        return np.empty(chunk.shape)
    try:
        return inputs.checked_matrix(to_host(chunk))
    except ValueError as error:
        raise ValueError(f"In chunk {number} of X, counting from 0: {error}") from error


def _sizes(chunk: Matrix) -> tuple[int, int]:
    return chunk.shape[0], chunk.size


def _digest(chunk: Matrix) -> str:
    return str(joblib.hash((chunk.data, chunk.indices, chunk.indptr) if sp.issparse(chunk) else chunk))


def _taken(chunk: Matrix, rows: Opaque) -> Matrix:
    return chunk[rows.content]
