"""Arrays of other libraries, with the manners of each: what it offers, what it refuses and how it orders streams.

Each is written on a stream of its own that nobody has waited for, so a consumer that ignores it gets a `KernelFault`.
"""

from types import SimpleNamespace

import numpy as np

from tests.emulator.array import operand, store
from tests.emulator.exchange import CPU, CUDA
from tests.emulator.gpu import Device
from tests.emulator.streams import Event, Stream


class Produced:
    def __init__(self, gpu, values, device=0):
        self._gpu, self._index = gpu, device
        with Device(gpu, device), Stream(gpu, non_blocking=True) as self._stream:
            self._array = store(gpu, np.asarray(values))
        self.shape, self.dtype = self._array.shape, self._array.dtype
        # The library's own pool holds the memory, so CuPy's rule for freeing doesn't apply to it.
        self._array._allocation.uses = dict(self._array._allocation.uses)

    def overwrite(self):
        """The library goes on with its own work, and waits for nobody."""
        with Device(self._gpu, self._index), self._stream:
            self._array.fill(0)

    def _interface(self, **more):
        array = self._array
        strides = None if array.flags.c_contiguous else array.strides
        return dict(shape=array.shape, typestr=array.dtype.str, data=(array.data.ptr, False), strides=strides, **more)


class InterfaceArray(Produced):
    """Offers only version 3 of the CUDA array interface, as Numba's arrays do."""

    @property
    def __cuda_array_interface__(self):
        return self._interface(version=3, stream=self._stream.ptr)


class _DlpackArray(Produced):
    """`dtype` may be set to "bfloat16", whose values are stored as float32."""

    def __dlpack_device__(self):
        return CUDA, self._index

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        if stream != -1:
            event = Event(self._gpu)
            event.record(self._stream)
            self._gpu.stream_at(stream or 1).wait_event(event)
        return SimpleNamespace(array=self._array, dtype=str(self.dtype))

    def _widened(self):
        with Device(self._gpu, self._index), self._stream:
            return type(self)(self._gpu, operand(self._array).astype(np.float32), self._index)


class JaxArray(_DlpackArray):
    def astype(self, dtype):
        assert np.dtype(dtype) == np.float32
        return self._widened()

    def __array__(self, dtype=None, copy=None):
        """JAX copies to the host in silence."""
        with self._stream:
            return np.asarray(self._array.get(), dtype)


class TorchTensor(_DlpackArray):
    requires_grad = is_sparse = False

    @property
    def __cuda_array_interface__(self):
        """Version 2, which names no stream."""
        if self.requires_grad:
            raise RuntimeError("Can't get __cuda_array_interface__ on Variable that requires grad.")
        return self._interface(version=2)

    def __dlpack__(self, **options):
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        if self.is_sparse:
            raise BufferError("Can't export tensors with layout other than torch.strided")
        if self._gpu.thread.device != self._index:
            raise BufferError("Can't export tensors on a different CUDA device index.")
        return super().__dlpack__(**options)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")

    def detach(self):
        twin = object.__new__(TorchTensor)
        vars(twin).update(vars(self), requires_grad=False)
        return twin

    def float(self):
        return self._widened()


class HostTensor:
    """A tensor in ordinary or page-locked host memory."""

    def __init__(self, values, kind=CPU):
        self._values, self._kind, self.shape = values, kind, values.shape

    def __dlpack_device__(self):
        return self._kind, 0

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values, dtype)


class CudfSeries:
    """Made from a pandas object. It offers neither protocol, since a column may hold text."""

    def __init__(self, gpu, table):
        self._gpu, self._table, self.shape = gpu, table, table.shape
        values = table.to_numpy()
        self._columns = Produced(gpu, values) if values.dtype.kind in "biuf" and values.size else None

    def head(self, count):
        return type(self)(self._gpu, self._table.head(count))

    def to_cupy(self):
        """CuPy reads the columns on its current stream, and then cuDF writes the result on its own."""
        if self._columns is None:
            raise TypeError("cupy does not support object")
        if self._table.isna().to_numpy().any():
            raise ValueError("Column must have no nulls.")
        return Produced(self._gpu, np.asfortranarray(operand(self._columns._array)))._array

    def to_pandas(self):
        self._gpu.downloaded_bytes += self._table.to_numpy().nbytes
        return self._table.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed.")


class CudfFrame(CudfSeries):
    @property
    def columns(self):
        return self._table.columns
