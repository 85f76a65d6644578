"""CuPy's side of DLPack and of the CUDA array interface, and its sparse matrices. `producers.py` has the other side."""

from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.emulator.array import ndarray, store
from tests.emulator.errors import CUDARuntimeError
from tests.emulator.gpu import Device
from tests.emulator.memory import heap

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13  # DLPack's kinds of device


def from_dlpack(gpu, array):
    """The consumer names its stream, and the producer makes that stream wait."""
    kind, index = array.__dlpack_device__()
    if kind not in (CUDA, MANAGED):
        raise TypeError(f"Unsupported array type: {kind}")
    with Device(gpu, index):
        capsule = array.__dlpack__(stream=gpu.stream.ptr or 1, max_version=(1, 0), copy=None)
    if capsule.dtype == "bfloat16":
        raise NotImplementedError("CuPy does not support bfloat16.")
    return capsule.array[...]


def from_interface(gpu, producer):
    """The producer names its stream, if any, and the host waits for it."""
    interface = producer.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("CuPy currently does not support masked arrays.")
    if interface.get("stream") is not None:
        gpu.stream_at(interface["stream"]).synchronize()
    address, shape, dtype = interface["data"][0], interface["shape"], np.dtype(interface["typestr"])
    if 0 in shape:
        return store(gpu, np.empty(shape, dtype))
    owner = heap().owner(address)
    return ndarray(np.ndarray(shape, dtype, owner.bytes, address - owner.address, interface.get("strides")), owner)


def pointer_attributes(gpu, address):
    gpu.call()
    if (owner := heap().owner(address)) is None:
        raise CUDARuntimeError(1)
    return SimpleNamespace(device=owner.device)


class SparseMatrix:
    """A CSR or CSC matrix. Like CuPy's, it is no SciPy matrix and has no `device`."""

    def __init__(self, gpu, host):
        self._kind, self.shape, self.dtype = type(host), host.shape, host.dtype
        self.data, self.indices, self.indptr = (store(gpu, part) for part in (host.data, host.indices, host.indptr))

    def get(self):
        return self._kind((self.data.get(), self.indices.get(), self.indptr.get()), shape=self.shape)


def sparse_module(gpu):
    module = ModuleType("cupyx.scipy.sparse")
    make = partial(SparseMatrix, gpu)
    vars(module).update(
        csr_matrix=lambda host: make(host.tocsr()),
        csc_matrix=lambda host: make(host.tocsc()),
        issparse=lambda x: isinstance(x, SparseMatrix),
    )
    return module
