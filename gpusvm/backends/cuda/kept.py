"""The last fit's support vectors, which stay on the device so that its model's first prediction needn't send them."""

import weakref
from contextlib import suppress

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.values.rows import DENSE, CudaRows
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Indices, Matrix


class KeptVectors:
    """Holds those of one model at most, and only while that lives. So models that never predict don't add up."""

    def __init__(self) -> None:
        self._rows: dict[int, CudaRows] = {}  # by the id of the model's own array

    def keep(self, rows: CudaRows, places: Indices, vectors: Matrix) -> None:
        self.drop()
        # Sparse vectors are small, and a linear model predicts from w.
        serves = rows.layout == DENSE and rows.csr is None and rows.kernel.kind != Kind.LINEAR
        if not serves or vectors.nbytes < tuning.KEPT_BYTES:
            return
        # A small array that is cut from a large idle block of the pool would keep all of it from the driver.
        rows.cache = None
        rows.device.release()
        with suppress(MemoryError):
            self._rows[id(vectors)] = rows.subset(places)
            weakref.finalize(vectors, self._rows.pop, id(vectors), None).atexit = False

    def take(self, vectors: Matrix) -> CudaRows | None:
        return self._rows.pop(id(vectors), None)

    def drop(self) -> None:
        self._rows.clear()
