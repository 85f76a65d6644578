"""cupy.ndarray: a NumPy view of device memory that refuses what CuPy refuses."""

import math
import operator
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from tests.emulator.errors import CUDADriverError
from tests.emulator.gpu import Device
from tests.emulator.memory import Allocation


class ndarray:
    __array_ufunc__ = None  # NumPy's operators then defer to ours, which refuse host arrays.
    __hash__ = None

    def __init__(self, view, allocation):
        self._view = view
        self._allocation = allocation
        self._gpu = allocation.gpu
        self.shape, self.dtype, self.ndim, self.size = view.shape, view.dtype, view.ndim, view.size
        self.strides, self.itemsize, self.nbytes, self.flags = view.strides, view.itemsize, view.nbytes, view.flags

    @cached_property
    def data(self):
        return SimpleNamespace(ptr=self._view.ctypes.data if self._allocation.size else 0)

    @property
    def device(self):
        return Device(self._gpu, self._allocation.device)

    @property
    def T(self):
        return self._result(self._view.T)

    def __repr__(self):
        return f"emulated {self._view!r}"

    def __len__(self):
        return len(self._view)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self, order="C"):
        with self.device:
            self._gpu.stream.use([self._allocation], "a download")
            self._gpu.synchronize()
        self._gpu.downloaded_bytes += self.nbytes
        return self._view.copy(order)

    def set(self, host):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of {self.dtype} can be set to this array.")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {self.shape} and {host.shape}.")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._gpu.call()
        self._gpu.stream.use([self._allocation], "an upload")
        self._gpu.timeline.note_copy(self._gpu.stream)
        self._gpu.uploaded_bytes += self.nbytes
        self._view[...] = host

    def copy(self, order="C"):
        """On the current device, wherever the array is."""
        return store(self._gpu, self._view.copy(order))

    def view(self, dtype):
        self._allocation.dtypes.add(np.dtype(dtype))
        return self._result(self._view.view(dtype))

    def astype(self, dtype, order="K", copy=True):
        converted = self._view.astype(dtype, order, copy=copy)
        return self if converted is self._view else self._result(converted)

    def fill(self, value):
        operand(self).fill(operand(value))

    def take(self, indices, axis=None):
        # CuPy wraps indices that are out of range. That is never meant, so NumPy's IndexError stands.
        return self._result(self._view.take(_index(indices), axis))

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray) and part.dtype == bool for part in key):
            self._gpu.synchronize()  # The host needs the count to shape the result.
        if not any(part is Ellipsis for part in key):
            key += (...,)  # One element is then a view too, as in CuPy.
        return self._result(self._view[_index(key)])

    def __setitem__(self, key, value):
        operand(self)[_index(key)] = operand(value)

    def _result(self, value):
        if isinstance(value, np.ndarray) and value.base is self._allocation.bytes:
            return ndarray(value, self._allocation)
        operand(self)  # Anything but a view takes a kernel.
        return store(self._gpu, np.asarray(value))


def empty(gpu, shape, dtype=float, order="C"):
    shape = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    if any(length < 0 for length in shape):
        raise ValueError("Negative dimensions are not allowed")
    allocation = Allocation(gpu, math.prod(shape) * dtype.itemsize, dtype)
    return ndarray(np.ndarray(shape, dtype, allocation.bytes, order=order), allocation)


def store(gpu, values):
    """A new array with these values, not counted as an upload."""
    array = empty(gpu, values.shape, values.dtype, "F" if np.isfortran(values) else "C")
    array._view[...] = values
    return array


def operand(value):
    """What a kernel on the current device sees of a device array or a scalar."""
    if isinstance(value, ndarray):
        if value._allocation.device != value._gpu.thread.device:
            raise ValueError("The device where the array resides is different from the current device.")
        value._gpu.call(CUDADriverError)
        value._gpu.stream.use([value._allocation], "an array operation")
        return value._view
    if value is None or isinstance(value, int | float | np.generic):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def _index(key):
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return operand(key) if isinstance(key, ndarray) else key


def _operator(name):
    def method(self, *others):
        with np.errstate(all="ignore"):
            result = getattr(operand(self), name)(*map(operand, others))
        return self if result is self._view else self._result(result)

    return method


def _method(name):
    return lambda self, *args, **kwargs: self._result(getattr(self._view, name)(*args, **kwargs))


def _read_back(name):
    return lambda self: getattr(self.get(), name)()


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    for _form in ("", "r", "i"):
        setattr(ndarray, f"__{_form}{_name}__", _operator(f"__{_form}{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "matmul"):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _name in ("reshape", "ravel", "transpose", "squeeze", "sum", "mean", "min", "max", "argmax", "any", "all"):
    setattr(ndarray, _name, _method(_name))
for _name in ("item", "tolist", "__bool__", "__int__", "__float__"):
    setattr(ndarray, _name, _read_back(_name))
