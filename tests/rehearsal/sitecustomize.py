"""Puts the emulator in the GPU's place for the life of a process.

`python -m bench gpu --emulate` adds this folder to PYTHONPATH, so Python runs the file in every child process too.
"""

import atexit
import sys

from tests.emulator import emulate

machine = emulate(order="shuffled", memory=1 << 30)
machine.__enter__()
atexit.register(machine.__exit__, None, None, None)
sys.modules["cupy"].cuda.set_allocator = lambda allocator: None  # The emulator checks each array's bounds anyway.
