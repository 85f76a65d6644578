"""cupy.cuda.cublas, as far as `gemmEx`. It refuses what cuBLAS would refuse, or would not run on tensor cores."""

import ctypes
from types import SimpleNamespace

import numpy as np

from tests.emulator.errors import KernelFault
from tests.emulator.memory import describe, heap

OP_N, OP_T, DEFAULT_ALGORITHM = 0, 1, -1
# By the cudaDataTypes of A, B and C, and the cublasComputeType.
TYPES = {(3, 3, 10, 72): (np.int8, np.int32), (1, 1, 1, 70): (np.float64, np.float64)}


class CUBLASError(RuntimeError):
    pass


def cublas_module(gpu):
    def columns(address, dtype, length, count, leading):
        """A column-major matrix, with a line for each column."""
        size, owner = np.dtype(dtype).itemsize, heap().owner(address)
        if leading < length:
            raise CUBLASError("CUBLAS_STATUS_INVALID_VALUE")
        start = address - owner.address if owner else -1
        if start < 0 or start + ((count - 1) * leading + length) * size > owner.size:
            raise KernelFault(f"gemmEx: a matrix at {describe(address)} is out of bounds")
        gpu.stream.use([owner], "gemmEx")
        return np.ndarray((count, length), dtype, owner.bytes, start, (leading * size, size))

    def gemmEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algo):
        gpu.on_launch()
        gpu.call()
        if handle != gpu.thread.device + 1:
            raise KernelFault("gemmEx: the handle belongs to another device")
        if (a_type, b_type, c_type, compute) not in TYPES or (op_a, op_b, algo) != (OP_T, OP_N, DEFAULT_ALGORITHM):
            raise CUBLASError("CUBLAS_STATUS_NOT_SUPPORTED")
        operand, result = TYPES[a_type, b_type, c_type, compute]
        if operand == np.int8 and ((a | b | c | lda | ldb | k) % 16 or (m | ldc) % 4):
            raise CUBLASError("CUBLAS_STATUS_NOT_SUPPORTED")
        scalar = np.ctypeslib.as_ctypes_type(result)
        alpha, beta = (ctypes.cast(address, ctypes.POINTER(scalar))[0] for address in (alpha, beta))
        out = columns(c, result, m, n, ldc)
        # Float64 holds the integers' sums exactly. They then wrap around, as on a device.
        product = alpha * (columns(b, operand, k, n, ldb).astype(float) @ columns(a, operand, k, m, lda).T)
        product = product + beta * out if beta else product
        out[...] = product.astype(np.int64) if operand == np.int8 else product
        gpu.launches["gemmEx"] += 1

    constants = {"CUBLAS_OP_N": OP_N, "CUBLAS_OP_T": OP_T, "CUBLAS_GEMM_DEFAULT": DEFAULT_ALGORITHM}
    return SimpleNamespace(gemmEx=gemmEx, CUBLASError=CUBLASError, **constants)
