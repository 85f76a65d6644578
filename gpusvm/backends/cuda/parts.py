"""Prediction with more support vectors than the device has room for: they visit it a part at a time."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.device.failures import first_that_fits
from gpusvm.backends.cuda.expansion import CudaExpansion, HostModel
from gpusvm.backends.cuda.values.rows import layouts, resident_bytes
from gpusvm.backends.kernel import Kind
from gpusvm.backends.numpy_votes import VotesOnHost
from gpusvm.backends.protocol import Array, Expansion, Matrix, Precision


def new_expansion(device: Device, model: HostModel) -> Expansion:
    vectors = model.vectors
    kernel = model.kernel
    coef = model.coef
    functions = model.coef.shape[1]
    if kernel.kind == Kind.LINEAR and functions < coef.shape[0]:
        # Each function is one dot product with w = Σⱼ coefⱼ·vectorⱼ.
        vectors = weighted_sums(coef, vectors)
        coef = sp.csr_array(sp.identity(functions))
        model = model._replace(vectors=vectors, coef=coef)
    if coef.shape[0] < 2:
        return first_that_fits(device.release, [partial(CudaExpansion, device, model)])
    needed = 12 * coef.nnz + 8 * coef.shape[0]
    if kernel.kind != Kind.PRECOMPUTED:
        needed += resident_bytes(vectors, layouts(vectors, kernel)[-1])
    parts = tuning.ceil_div(needed, max(int(tuning.MODEL_SHARE * device.free_bytes()), 1))
    if parts > 1:
        return PartedExpansion(device, model, parts)
    try:
        return CudaExpansion(device, model)
    except MemoryError:
        return PartedExpansion(device, model, 2)


class PartedExpansion(VotesOnHost):
    """Holds nothing on the device between calls. All values are float64."""

    def __init__(self, device: Device, model: HostModel, parts: int) -> None:
        self._device = device
        self._model = model
        self._step = tuning.ceil_div(model.coef.shape[0], parts)

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Array:
        total = self._part(X, 0)
        for first in range(self._step, self._model.coef.shape[0], self._step):
            with self._device.selected():
                total += self._part(X, first)
        return total

    def _part(self, X: Matrix, first: int) -> Array:
        model = self._model
        own = slice(first, first + self._step)
        intercept = model.intercept * (first == 0)
        part = model._replace(vectors=model.vectors[own], coef=model.coef[own], intercept=intercept)
        return new_expansion(self._device, part).evaluate(X)
