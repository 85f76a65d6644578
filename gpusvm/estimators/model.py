"""A fitted model's functions and the record of their fit, apart from any estimator or device."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Backend, Counts, Expansion, Floats, Indices, Matrix, Precision


@dataclass(eq=False)
class KernelModel:
    """fₖ(x) = Σⱼ coef[j, k]·K(vectorⱼ, x) + intercept[k]. A pair of classes is positive for its first class."""

    kernel: Kernel
    shift: Floats | None
    vectors: Matrix  # for a precomputed kernel, the training rows' numbers
    coef: sp.csr_array
    intercept: Floats
    squared_norm: Floats | None = None  # each ‖w‖², once it is known
    _ready: tuple[Any, Expansion] | None = field(default=None, repr=False)

    def on(self, backend: Backend) -> Expansion:
        """The last device's copy is kept, so that repeated predictions don't prepare it again."""
        ready = self._ready
        if ready is None or ready[0] != backend:
            expansion = backend.expansion(self.vectors, self.kernel, self.shift, self.coef, self.intercept)
            ready = self._ready = backend, expansion
        return ready[1]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ready": None}


class KnownValues(NamedTuple):
    """Stands in for an `Expansion` on one X, whose values the solver has already found. It takes row numbers."""

    X: Any
    values: Floats

    def evaluate(self, rows: Counts, precision: Precision = np.float64) -> Floats:
        return self.values[rows]

    def vote(self, rows: Counts, n_classes: int) -> Indices:
        """For two classes: with more, no pair's problem covers all rows."""
        return (self.values[rows, 0] <= 0).astype(np.int32)


class Record(NamedTuple):
    """How each function's fit went. NaN stands for what an imported model doesn't say."""

    gap: Floats
    steps: Counts
    dual_objective: Floats
    primal_objective: Floats
    scale: Floats  # of the function over the solver's, and so of `tol`
    epsilon: Floats  # the half-width of a regression's tube

    @classmethod
    def unknown(cls, functions: int, epsilon: float = np.nan) -> "Record":
        gap, dual, primal = np.full((3, functions), np.nan)
        return cls(gap, np.zeros(functions, np.int64), dual, primal, np.ones(functions), np.full(functions, epsilon))
