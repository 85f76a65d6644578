"""Rows that lie on a cluster's workers, in chunks. Each chunk is a task, which Dask repeats if it is lost.

As `FarRows`, one worker solves each block, and all of them update their own rows' gradients.
"""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp

from gpusvm.backends import moments
from gpusvm.backends.arrays import to_host
from gpusvm.backends.devices import choose_backend, falling_back, repeated
from gpusvm.backends.host_memory import free_bytes
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix, Precision
from gpusvm.fitting import host_rows, inputs
from gpusvm.fitting.planning import solved_alone, with_kernel
from gpusvm.model_selection.distributed.remote import Calls, Opaque, is_cancelled
from gpusvm.solver.blocks import FarRows
from gpusvm.solver.control import Control
from gpusvm.solver.problem import Problem, Solution

# Variables² times a row's values. Below this, one worker ends a fit in about the time that the blocks' messages take.
LEAST_WORK = 1e11
BLOCK_GROWTH = 20  # A block has so many times the root of the variables. Larger ones leave more work to one worker.
HOST_COPIES = 6  # A worker that solves rows holds so many times their bytes: pieces, their stack, copies and a cache.
ROW_BYTES = 1000  # It also holds so many for each row's variables.
PIECE_ROWS = 1 << 16  # of a sum on a CPU, at a time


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


class ClusterRows(FarRows):
    def __init__(self, chunks: Chunks, svm: Any, weight: Floats) -> None:
        self._chunks = chunks
        self._calls = chunks.calls
        self.kernel = inputs.kernel_for(svm, chunks.shape[1], partial(self._moments, weight))
        self.settings = with_kernel(svm, self.kernel)
        found = self._each(_survey, [(chunk, Opaque(self.kernel), chunks.shape[0]) for chunk in chunks.futures])
        norms, capacities, devices = zip(*found, strict=True)
        self.largest_norm = max(norms)
        self.capacity: int = min(capacities)
        self.device = max(devices)  # a GPU, if any worker has one
        if self.capacity < min(host_rows.LEAST_ROWS, chunks.shape[0]):
            raise MemoryError("A worker has no memory left for a fit. Add workers, or raise their memory_limit.")

    def block_size(self, variables: int) -> int:
        if len(self._calls.workers) == 1 or is_small(self._chunks, variables):
            return min(variables, self.capacity)
        return int(BLOCK_GROWTH * variables**0.5)

    def solved(self, rows: Indices, problem: Problem, tol: float, steps: int, deadline: float) -> tuple[Solution, bool]:
        [(solution, has_cells)] = self._each(_solved, [(self._chunks.gathered(rows), Opaque((problem, tol, steps)))])
        return solution._replace(problem=problem), has_cells

    def sums(self, sources: Indices, coef: Floats, targets: Indices, precision: Precision) -> tuple[Floats, Floats]:
        vectors = self._chunks.gathered(sources)
        most = -(-self._chunks.shape[0] // len(self._calls.workers))
        jobs = []
        for chunk, own in self._chunks.divided(targets):
            for some in np.array_split(own, -(-own.size // most)):  # A large chunk keeps several workers busy.
                rows = range(some[0], some[-1] + 1) if some[-1] - some[0] < some.size else some
                jobs.append((vectors, chunk, Opaque((self.kernel, coef, rows, precision, self.capacity))))
        sums, errors = np.concatenate(self._each(_sums, jobs), axis=1)
        return sums, errors

    def _moments(self, weight: Floats) -> tuple[float, float]:
        weights = np.split(weight, self._chunks.offsets[1:-1])
        jobs = [(chunk, own) for chunk, own in zip(self._chunks.futures, weights, strict=True) if own.any()]
        means, variances = np.transpose(self._calls.results(_moments, jobs))
        return moments.pooled(means, variances, np.array([own.sum() for _, own in jobs]))

    def _each(self, function: Callable[..., Any], jobs: list[Any]) -> list[Any]:
        return self._calls.results(
            on_worker, [(function, Opaque(self.settings), *job) for job in jobs], function.__name__
        )


def is_small(X: Any, variables: int) -> bool:
    return bool(variables**2 * X.size / X.shape[0] < LEAST_WORK)


def on_worker(function: Callable[..., Any], settings: Opaque, *arguments: Any) -> Any:
    """function(svm, *arguments), with this worker's threads, and its address on any error."""
    from distributed import get_worker

    worker = get_worker()
    svm = copy.copy(settings.content)
    svm.n_jobs = svm.n_jobs or worker.state.nthreads
    try:
        return repeated(partial(function, svm, *arguments))
    except Exception as error:
        cause = f", caused by {error.__cause__!r}" if error.__cause__ else ""
        error.add_note(f"On the worker {worker.address}: {error!r}{cause}")
        raise


class StopIfCancelled:
    """A `Watcher` that ends a worker's solver after Ctrl-C in the caller."""

    def expect(self, rows: int, variables: int, refits: int) -> None:
        """It shows no progress."""

    def review(self, *state: Any, **named: Any) -> None:
        if is_cancelled():
            raise CancelledError


def _moments(chunk: Matrix, weight: Floats) -> tuple[float, float]:
    if sp.issparse(chunk):
        return moments.of_sparse_entries(chunk, weight)
    return moments.pooled(*moments.of_columns(chunk, weight))


def _survey(svm: Any, chunk: Matrix, parcel: Opaque, rows: int) -> tuple[float, int, str]:
    """The chunk's largest norm, how many rows like its own this worker holds, and the worker's device."""
    kernel = parcel.content
    inputs.check_sign(chunk, kernel.kind)
    backend = choose_backend(svm.device, svm.n_jobs, work=np.inf)
    capacity = int(free_bytes() / (HOST_COPIES * inputs.bytes_of(chunk) / chunk.shape[0] + ROW_BYTES))
    with falling_back(svm.device, backend):
        if not backend.on_host:
            capacity = host_rows.rows_that_fit(backend, chunk, min(capacity, rows))
        shift = None if sp.issparse(chunk) else np.zeros(chunk.shape[1])
        norm = host_rows.largest_norm(chunk, kernel, shift, backend, np.clip(capacity, 1, PIECE_ROWS))
    return norm, capacity, backend.name


def _solved(svm: Any, X: Matrix, order: Opaque) -> tuple[Solution, bool]:
    problem, tol, max_steps = order.content
    solution, has_cells = solved_alone(svm, X, problem, tol, max_steps, Control(StopIfCancelled()))
    return solution._replace(problem=None), has_cells  # type: ignore[arg-type]  # The caller has the problem.


def _sums(svm: Any, vectors: Matrix, chunk: Matrix, order: Opaque) -> Floats:
    kernel, coef, rows, precision, capacity = order.content
    backend = choose_backend(svm.device, svm.n_jobs, work=float(vectors.size) * len(rows))
    targets = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
    with falling_back(svm.device, backend):
        pieces = host_rows.Pieces(backend, kernel, min(capacity, PIECE_ROWS) if backend.on_host else capacity)
        return pieces.sums(vectors, np.arange(coef.size), coef, chunk, targets, precision)
