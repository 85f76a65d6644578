"""Device memory: buffers far apart in the runtime's heap, whose every byte is marked as usable or not."""

import bisect
import ctypes
import functools
import threading
import weakref
from collections import defaultdict, deque

import numpy as np

from tests.emulator.build import runtime
from tests.emulator.errors import OutOfMemoryError

MARGIN = 4096  # unusable bytes before each buffer; at least as many, and the buffer's own size, follow it


class Heap:
    def __init__(self):
        self.begin = self.next = runtime().heap_begin()
        self.end = runtime().heap_end()
        self.bytes = (ctypes.c_char * (self.end - self.begin)).from_address(self.begin)
        self.slots = []  # their addresses, ascending
        self.vacant = defaultdict(deque)  # by size; the longest vacant goes first, so that stale pointers show
        self.owners = weakref.WeakValueDictionary()
        self.lock = threading.Lock()

    def take(self, size, owner):
        with self.lock:
            if self.vacant[size]:
                slot = self.vacant[size].popleft()
            elif self.next + size > self.end:
                raise OutOfMemoryError("The emulator's address space is used up.")
            else:
                slot, self.next = self.next, self.next + size
                self.slots.append(slot)
            self.owners[slot] = owner
        return slot

    def owner(self, address):
        """The live allocation in whose slot this address lies, if any."""
        position = bisect.bisect_right(self.slots, address)
        return self.owners.get(self.slots[position - 1]) if position and address < self.next else None


heap = functools.cache(Heap)


class Allocation:
    """Poisoned bytes on the current device, given back when the last array that views them goes."""

    def __init__(self, gpu, size, dtype):
        gpu.require_open()
        self.gpu = gpu
        self.device = gpu.thread.device
        self.size = size
        self.dtypes = {dtype}  # all that it has been viewed as
        gpu.on_allocation()
        gpu.call()
        if gpu.used[self.device] + gpu.split[self.device] + size > gpu.memory:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes ({gpu.used[self.device]:,} in use).")
        slot_size = 2 << (size + MARGIN).bit_length()
        slot = heap().take(slot_size, self)
        self.address = slot + MARGIN
        if gpu.checked:
            runtime().allocate(self.address, size)
        self.bytes = np.frombuffer(heap().bytes, np.uint8, size, self.address - heap().begin)
        gpu.used[self.device] += size
        gpu.pooled[self.device] = max(gpu.pooled[self.device] - size, 0)
        self.uses = {}  # each stream's last
        gpu.stream.use([self], "an allocation")  # It may be memory that queued work still uses.
        gpu.peak_bytes = max(gpu.peak_bytes, gpu.live_bytes)
        weakref.finalize(self, _release, gpu, self.device, slot, slot_size, size, gpu.stream, self.uses).atexit = False


def _release(gpu, device, slot, slot_size, size, stream, uses):
    gpu.timeline.note_free(stream, uses)
    gpu.pooled[device] += size
    runtime().release(slot + MARGIN, size)
    heap().vacant[slot_size].append(slot)
    gpu.used[device] -= size


def describe(address):
    owner = heap().owner(address)
    if owner is None:
        return f"address {address:#x}, which is in no live buffer"
    types = "/".join(sorted(map(str, owner.dtypes)))
    return f"byte {address - owner.address} of a buffer of {owner.size} bytes ({types})"
