"""Compile the runtime and the kernels with g++, and keep them on disk under a hash of all that went in."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.emulator.errors import CompileException
from tests.emulator.translate import translate

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("GPUSVM_EMULATOR_CACHE") or HERE / "__pycache__" / "objects")

COMMON = [
    "-std=c++17",
    "-fmax-errors=5",
    "-shared",
    "-fPIC",
    "-fno-plt",
    "-fno-exceptions",
    "-fno-strict-aliasing",
    "-Wl,-z,defs",
]
RUNTIME = [*COMMON, "-O2", "-fcf-protection=none", "-fno-semantic-interposition"]
KERNEL = [
    *COMMON,
    *("-g1", "-march=native", "-fno-math-errno", "-fno-threadsafe-statics", "-fvisibility=hidden"),
    "-fno-gnu-unique",  # or the loader would merge the static variables of different kernels
    *("-fexpensive-optimizations", "-ffp-contract=fast"),  # a*b + c is fused, as NVRTC fuses it
    *("-Werror=return-type", "-Werror=stack-usage=32768", "-nostdlib"),
]
CHECKS = [
    "-O1",
    # The sanitisers only insert calls here. runtime.cpp answers them, so a fault doesn't end the process.
    "-fsanitize=kernel-address,alignment,bounds-strict,integer-divide-by-zero,shift-exponent",
    *("-fno-sanitize-recover=all", "--param=asan-instrumentation-with-call-threshold=0"),
]


@functools.cache
def runtime():
    # PyDLL holds the GIL through each call, so Python's threads take turns at the one set of fibers.
    library = ctypes.PyDLL(str(_runtime_path()))
    library.heap_begin.restype = library.heap_end.restype = ctypes.c_size_t
    library.allocate.argtypes = library.release.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
    if not library.start():
        raise MemoryError("The emulator can't reserve its address space.")
    return library


def kernel_library(code, name, arch, checked):
    """A library that holds one instantiation of a kernel, with the entry points of entry.h."""
    # Code that can't tell the architectures apart is built once.
    return _kernel_library(code, name, arch if "__CUDA_ARCH__" in code or "__reduce_" in code else 750, checked)


@functools.cache
def _kernel_library(code, name, arch, checked):
    runtime()
    text = (
        f'#define __CUDA_ARCH__ {arch}\n#include "language.h"\n#include "entry.h"\n{translate(code)}\nEXPORT({name})\n'
    )
    flags = KERNEL + (CHECKS if checked else ["-O2"])
    library = ctypes.PyDLL(str(_compile(text, flags, [str(_runtime_path()), "-lm", "-lc", "-lgcc"])))
    library.emulated_signature.restype = ctypes.c_char_p
    return library


def source_lines(library, offset):
    """Where in the CUDA files an instruction comes from, innermost first."""
    if not shutil.which("addr2line"):
        return []
    output = subprocess.run(["addr2line", "-sie", library._name, hex(offset)], capture_output=True, text=True).stdout
    return [line.split()[0] for line in output.splitlines() if ".cu" in line]


@functools.cache
def _runtime_path():
    return _compile((HERE / "runtime.cpp").read_text(encoding="utf-8"), RUNTIME, [])


@functools.cache
def _toolchain():
    """The compiler's version, the processor's features and our headers."""
    macros = subprocess.check_output(["g++", "-march=native", "-dM", "-E", "-xc++", os.devnull], text=True)
    return sorted(macros.splitlines()), [header.read_bytes() for header in sorted(HERE.glob("*.h"))]


def _compile(text, flags, libraries):
    import fcntl  # Windows has none, and must still be able to import the emulator.

    digest = hashlib.sha256(repr((text, flags, libraries, _toolchain())).encode()).hexdigest()
    path = CACHE.resolve() / f"{digest[:32]}.so"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    # The lock spares parallel workers the same build; the rename keeps half-written files from their sight.
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            partial = path.with_suffix(".partial")
            command = ["g++", *flags, f"-I{HERE}", "-pipe", "-o", partial, "-xc++", "-", "-xnone", *libraries]
            result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
            if result.returncode:
                raise CompileException(result.stderr)
            partial.replace(path)
    return path
