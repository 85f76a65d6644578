"""Kernels that were compiled ahead of time. That takes NVRTC but no GPU, which the build of a container lacks."""

import os
from pathlib import Path
from typing import Any

from gpusvm.backends import code_cache
from gpusvm.backends.errors import DeviceError

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # what CuPy adds to ours


def build(cupy: Any, code: str, name: str, options: tuple[str, ...], capability: int) -> None:
    """Put a kernel's symbol and machine code in the cache."""
    if code_cache.read(file := _file(code, name, options, capability)):
        return
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(code, "gpusvm.cu", [], [])
    try:
        nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, (*options, *CUPY_OPTIONS, f"-arch=sm_{capability}"))
        code_cache.write(file, f"{nvrtc.getLoweredName(program, name)}\n".encode() + nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise DeviceError(f"{name} can't be compiled for sm_{capability}: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def built(cupy: Any, code: str, name: str, options: tuple[str, ...], capability: int) -> Any:
    """The kernel on the current device, or None."""
    if not (content := code_cache.read(_file(code, name, options, capability))):
        return None
    (symbol, _, cubin), module = content.partition(b"\n"), cupy.cuda.Module()
    try:
        module.load(cubin)
        return module.get_function(symbol.decode())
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


def _file(code: str, name: str, options: tuple[str, ...], capability: int) -> str:
    return f"sm_{capability}-{code_cache.digest(code, name, options)}"
