"""What the emulator raises."""


class KernelFault(AssertionError):
    """A launch or a kernel broke a rule. It is no RuntimeError, so that no fallback to the CPU can swallow it."""


class CompileException(Exception):
    pass


class OutOfMemoryError(MemoryError):
    pass


class NVRTCError(RuntimeError):
    pass


class _StatusError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CUDARuntimeError(_StatusError):
    pass


class CUDADriverError(_StatusError):
    """From launches, CuPy's own among them, and from loading code."""
