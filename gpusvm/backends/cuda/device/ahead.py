"""Kernels that gpusvm compiles and keeps by itself. That takes NVRTC but no GPU, which the build of a container lacks.

CuPy's manual lists neither its binding of NVRTC nor `Module`. So they serve only where nothing else can: for
`gpusvm compile`, and under the releases of CuPy that don't cache templates.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gpusvm.backends import code_cache
from gpusvm.backends.errors import DeviceError

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # what CuPy adds to ours


class Program(NamedTuple):
    code: str
    template: str | None  # the instantiation that is wanted, if any
    options: tuple[str, ...]
    capability: int

    def file(self, nvrtc: Any) -> str:
        """A later compiler may have mended a fault, so it doesn't get an earlier one's code."""
        return f"sm_{self.capability}-{code_cache.digest(self.code, self.template, self.options, nvrtc_version(nvrtc))}"


@functools.cache
def nvrtc_version(nvrtc: Any) -> tuple[int, ...]:
    """With the third number, which only the head of its output shows."""
    with compiled(nvrtc, "", ["-std=c++17"], []) as program:
        found = re.search(rb"V(\d+)\.(\d+)\.(\d+)", nvrtc.getPTX(program))
    return tuple(map(int, found.groups() if found else nvrtc.getVersion()))


def compiler_fault(nvrtc: Any, capability: int) -> str | None:
    """A known fault of this NVRTC, if its fix changes our machine code for this kind of GPU."""
    version = nvrtc_version(nvrtc)
    if capability // 10 != 12 or not (12, 8) <= version <= (13, 2, 78):
        return None
    return (
        f"NVRTC {'.'.join(map(str, version))} has a known fault that can miscompile kernels for sm_{capability}. "
        "Install one that is later than 13.2.78, as with `pip install -U nvidia-cuda-nvrtc` under CUDA 13."
    )


def build(cupy: Any, job: Program) -> None:
    """Put the template's symbol and the machine code in the cache."""
    nvrtc = cupy.cuda.nvrtc
    if code_cache.read(job.file(nvrtc)):
        return
    options = *job.options, *CUPY_OPTIONS, f"-arch=sm_{job.capability}"
    with compiled(nvrtc, job.code, options, [job.template] if job.template else []) as program:
        symbol = nvrtc.getLoweredName(program, job.template) if job.template else ""
        code_cache.write(job.file(nvrtc), f"{symbol}\n".encode() + nvrtc.getCUBIN(program))


@contextmanager
def compiled(
    nvrtc: Any, code: str, options: Sequence[str], templates: Sequence[str], headers: Mapping[str, str] | None = None
) -> Iterator[Any]:
    """NVRTC's program, with these instantiations. `headers` has each included file's text by its name."""
    headers = headers or {}
    texts = [text.encode() for text in headers.values()]
    names = [name.encode() for name in headers]
    program = nvrtc.createProgram(code, "gpusvm.cu", texts, names)
    try:
        for template in templates:
            nvrtc.addNameExpression(program, template)
        nvrtc.compileProgram(program, tuple(options))
        yield program
    except nvrtc.NVRTCError as error:
        raise DeviceError(f"A kernel can't be compiled with {options[-1]}: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def built(cupy: Any, job: Program, names: list[str]) -> list[Any] | None:
    """These kernels on the current device, or None."""
    if not (content := code_cache.read(job.file(cupy.cuda.nvrtc))):
        return None
    symbol, _, cubin = content.partition(b"\n")
    module = cupy.cuda.Module()
    try:
        module.load(cubin)
        return [module.get_function(symbol.decode() or name) for name in names]
    except cupy.cuda.driver.CUDADriverError:  # as from a driver that is older than the compiler was
        return None


def guard_cupys_cache() -> None:
    """CuPy fails if it can't write its own cache, and trusts whoever can. Only its first import can be told not to."""
    try:
        code_cache.prepared(Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")))
    except OSError as error:
        try:
            os.environ["CUPY_CACHE_DIR"] = str(code_cache.prepared(code_cache.writable_folder() / "cupy"))
        except OSError:
            if os.environ.get("CUPY_CACHE_IN_MEMORY") != "1":
                advice = "Set CUPY_CACHE_DIR to a folder that only you can write."
                code_cache.log.warning("CuPy can't keep its compiled code (%s). %s", error, advice)
            os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=str(Path(__file__).parent))  # It must exist.
