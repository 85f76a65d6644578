"""Prediction with more support vectors than the device has room for: they visit it a part at a time."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.recovery import first_that_fits
from gpusvm.backends.cuda.expansion import CudaExpansion, HostModel, launch_class_scores, launch_vote, no_doubt
from gpusvm.backends.cuda.values.lists import Lists
from gpusvm.backends.cuda.values.rows import layouts, on_device, resident_bytes
from gpusvm.backends.kernel import Kind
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
        return first_that_fits(device, [partial(CudaExpansion, device, model)])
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


class PartedExpansion:
    """Holds nothing on the device between calls. All values are float64."""

    def __init__(self, device: Device, model: HostModel, parts: int) -> None:
        self._device = device
        self._model = model
        self._coef = model.coef
        self._step = tuning.ceil_div(model.coef.shape[0], parts)

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Array:
        total = self._part(X, 0)
        for first in range(self._step, self._coef.shape[0], self._step):
            with self._device.selected():
                total += self._part(X, first)
        return total

    def vote(self, X: Matrix, n_classes: int) -> Array:
        return first_that_fits(self._device, [partial(self._by_chunks, X, n_classes, scores=False)])

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Array:
        return first_that_fits(self._device, [partial(self._by_chunks, X, n_classes, scores=True)])

    def _part(self, X: Matrix, first: int) -> Array:
        model = self._model
        own = slice(first, first + self._step)
        part = model._replace(
            vectors=model.vectors[own], coef=model.coef[own], intercept=model.intercept * (first == 0)
        )
        return new_expansion(self._device, part).evaluate(X)

    def _by_chunks(self, X: Matrix, n_classes: int, scores: bool) -> Array:
        device = self._device
        count = X.shape[0]
        stays = driver.is_device_array(X)
        shape, dtype = ((count, n_classes), np.float64) if scores else ((count,), np.int32)
        result = device.empty(shape, dtype) if stays else np.empty(shape, dtype)
        step = max(tuning.chunk_bytes(device.free_bytes()) // (16 * self._coef.shape[1] + 8 * n_classes), 1)
        for first in range(0, count, step):
            self._decide(self.evaluate(X[first : first + step]), n_classes, result[first : first + step])
        return result

    def _decide(self, values: Array, n_classes: int, result: Array) -> None:
        device = self._device
        out: DeviceArray = result if driver.is_device_array(result) else device.empty(result.shape, result.dtype)
        if out.ndim == 2:
            launch_class_scores(device, on_device(device, values), n_classes, out)
        else:
            launch_vote(device, on_device(device, values), Lists(len(out)), n_classes, no_doubt(), out)
        if out is not result:
            result[...] = device.download(out)
