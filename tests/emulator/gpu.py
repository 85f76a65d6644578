"""The state of one emulated machine, and what it has counted."""

import threading
import weakref
from collections import Counter

from tests.emulator.errors import CUDARuntimeError
from tests.emulator.streams import Stream, Timeline

ORDERS = ("forward", "reverse", "shuffled")  # as enum Order in runtime.cpp


class Gpu:
    def __init__(self, order, devices, memory, arch, multiprocessors, slowdown, checked):
        self.order = ORDERS.index(order)
        self.devices = devices
        self.memory = memory
        self.arch = arch
        self.multiprocessors = multiprocessors
        self.slowdown = slowdown
        self.checked = checked
        self.open = True
        self.used = [0] * devices
        self.launches = Counter()  # by the kernel's name without template arguments
        self.instantiations = Counter()  # by the whole name expression
        self.synchronisations = 0  # downloads included
        self.uploaded_bytes = 0
        self.downloaded_bytes = 0
        self.peak_bytes = 0
        self.pooled = [0] * devices  # freed, but not yet returned to the driver
        self.split = [0] * devices  # unused parts of the pool's blocks, too small to use and impossible to return
        self.contexts = set()  # the devices that have been selected
        self.integrated = False
        self.nvrtc_version = "13.5.79"
        self.thread = _ThreadState()
        self.timeline = Timeline()
        self.streams = weakref.WeakSet()
        self.default_streams = [Stream(self, device=index) for index in range(devices)]
        self.on_allocation = self.on_launch = self.on_call = lambda: None  # a test's hooks, which may raise
        self.late_error = None  # the status that every call to CUDA raises, as after a kernel has failed

    @property
    def stream(self):
        """The current one."""
        here = [stream for stream in self.thread.streams if stream.device_id == self.thread.device]
        return here[-1] if here else self.default_streams[self.thread.device]

    @property
    def live_bytes(self):
        return sum(self.used)

    def stream_at(self, handle):
        """In both protocols of exchange 1 is the current device's default stream, and 0 is forbidden."""
        if handle == 1:
            return self.default_streams[self.thread.device]
        return next(stream for stream in self.streams if handle and stream.ptr == handle)

    def require_open(self):
        assert self.open, "A Device or an array was used after its emulate() block had ended."

    def call(self, error=CUDARuntimeError):
        """Each call to CUDA comes by here, since any may report an earlier kernel's fault."""
        self.on_call()
        if self.late_error:
            raise error(self.late_error)

    def memory_info(self):
        self.call()
        return self.memory - self.pool_bytes(), self.memory

    def pool_bytes(self):
        return sum(counts[self.thread.device] for counts in (self.used, self.pooled, self.split))

    def select(self, index):
        if not 0 <= index < self.devices:
            raise CUDARuntimeError(101)
        self.thread.device = index
        self.contexts.add(index)

    def synchronize(self, stream=None):
        self.synchronisations += 1
        self.timeline.learn(dict((stream or self.stream).clock))
        self.call()

    def free_pool(self):
        if self.late_error and self.pooled[self.thread.device]:
            self.timeline.faults.append("CuPy would print a traceback for each block of the pool")
        self.pooled[self.thread.device] = 0


class _ThreadState(threading.local):
    def __init__(self):
        self.device = 0
        self.outer_devices = []
        self.streams = []


class Device:
    """cupy.cuda.Device"""

    def __init__(self, gpu, index=None):
        self._gpu = gpu
        self.id = gpu.thread.device if index is None else index
        self.cublas_handle = self.id + 1
        self.compute_capability = str(gpu.arch // 10)

    def __enter__(self):
        outer = self._gpu.thread.device
        self.use()
        self._gpu.thread.outer_devices.append(outer)
        return self

    def __exit__(self, *exception):
        self._gpu.select(self._gpu.thread.outer_devices.pop())

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def use(self):
        self._gpu.select(self.id)

    def synchronize(self):
        for stream in list(self._gpu.streams):
            if stream.device_id == self.id:
                self._gpu.timeline.learn(dict(stream.clock))
        self._gpu.synchronize(self._gpu.default_streams[self.id])
