"""Streams and events. Work is done at once; vector clocks tell whether a GPU would have had to wait.

A clock maps each stream to how many of its operations are known to have ended.
"""

from tests.emulator.errors import CUDARuntimeError, KernelFault


def _merge(clock, other):
    for stream, time in other.items():
        clock[stream] = max(clock.get(stream, 0), time)


class Timeline:
    """What the host knows to have ended, and the copies from the host that may not have."""

    def __init__(self):
        self.clock = {}
        self.pageable_copies = []  # (stream, time) of those that may still be reading their source
        self.faults = []  # found where nothing can be raised

    def learn(self, clock):
        _merge(self.clock, clock)
        self.pageable_copies = [copy for copy in self.pageable_copies if self.clock.get(copy[0], 0) < copy[1]]

    def note_copy(self, stream):
        self.pageable_copies.append((stream, stream.clock[stream]))

    def note_free(self, home, uses):
        """The pool may at once give the memory to other work on the stream that allocated it."""
        for stream, time in uses.items():
            if max(home.clock.get(stream, 0), self.clock.get(stream, 0)) < time:
                self.faults.append("device memory was freed while another stream might still use it")


class Stream:
    def __init__(self, gpu, non_blocking=False, device=None):
        if device is None:  # not a default stream
            gpu.call()
        self._gpu, self.clock = gpu, {}
        self.device_id = gpu.thread.device if device is None else device
        self.ptr = id(self) if device is None else 0
        gpu.streams.add(self)

    def __enter__(self):
        self._gpu.thread.streams.append(self)
        return self

    def __exit__(self, *exception):
        self._gpu.thread.streams.pop()

    def use(self, allocations, what):
        """Queue an operation. Any two uses of a buffer must be ordered, even two reads."""
        _merge(self.clock, dict(self._gpu.timeline.clock))
        self.clock[self] = self.clock.get(self, 0) + 1
        for allocation in allocations:
            if any(self.clock.get(stream, 0) < time for stream, time in allocation.uses.items()):
                raise KernelFault(f"{what} doesn't wait for another stream's use of a buffer")
            allocation.uses[self] = self.clock[self]

    @property
    def done(self):
        """Nothing may be concluded from it here."""
        self._gpu.call()
        return False

    def wait_event(self, event):
        self._gpu.call()
        _merge(self.clock, event.clock)

    def synchronize(self):
        self._gpu.synchronize(self)


class Event:
    def __init__(self, gpu):
        gpu.call()
        self._gpu, self._device, self.clock = gpu, gpu.thread.device, {}

    def record(self, stream):
        self._gpu.call()
        if stream.device_id != self._device:
            raise CUDARuntimeError(400)  # cudaErrorInvalidResourceHandle
        self.clock = dict(stream.clock)
