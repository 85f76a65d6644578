"""From the CUDA sources to kernels on a device. Each is compiled when a job first needs it, and kept on disk."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

import joblib

from gpusvm.backends import code_cache
from gpusvm.backends.cuda.device import ahead, failures
from gpusvm.backends.errors import DeviceError
from gpusvm.backends.threads import Workers

RawKernel: TypeAlias = Any  # cupy.RawKernel
Entry: TypeAlias = tuple[str, str]  # a kernel's file, and its name with any template arguments

COMPILE_OPTIONS = ("-std=c++17",)
# A wheel has the sources inside the package, and a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parents[3]
SOURCES = (_PACKAGE if (_PACKAGE / "kernels_cuda").is_dir() else _PACKAGE.parent) / "kernels_cuda"
SLOW_LOAD_SECONDS = 1.0
CACHING_CUPY = 14, 2  # An earlier CuPy ignores its disk cache for templates.

_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


class Unit(NamedTuple):
    """What one run of NVRTC compiles: one instantiation of a template, or else all of a file's `extern "C"` kernels."""

    source: str
    template: str | None

    @classmethod
    def of(cls, source: str, name: str) -> "Unit":
        return cls(source, name if "<" in name else None)


class Loader:
    """For one device, which `selected()` makes the calling thread's current one."""

    def __init__(
        self, cupy: Any, index: int, capability: int, selected: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._cupy = cupy
        self._index = index
        self._capability = capability
        self._selected = selected
        self._kernels = _kernel_table(cupy, index)

    def kernel(self, entry: Entry) -> RawKernel:
        if entry not in self._kernels:
            self.load([entry])
        return self._kernels[entry]

    def load(self, entries: Iterable[Entry]) -> None:
        """Those that are missing are compiled side by side, since NVRTC takes one core and releases the GIL."""
        missing: defaultdict[Unit, list[str]] = defaultdict(list)
        for entry in entries:
            if entry not in self._kernels:
                missing[Unit.of(*entry)].append(entry[1])
        if not missing:
            return
        start = monotonic()
        with closing(Workers(joblib.cpu_count())) as workers:  # None may still be at work when an error is raised.
            jobs = [workers.submit(self._load, unit, names) for unit, names in missing.items()]
        for job in jobs:
            job.result()
        if monotonic() - start > SLOW_LOAD_SECONDS:  # CuPy doesn't say whether its cache had a kernel.
            code_cache.announce_compiling("GPU")

    def _load(self, unit: Unit, names: list[str]) -> None:
        cupy = self._cupy
        job = ahead.Program(read_source(unit.source), unit.template, COMPILE_OPTIONS, self._capability)
        with self._selected():
            if unit.template and self._must_keep_templates():
                ahead.build(cupy, job)
            kernels = ahead.built(cupy, job, names) or self._compiled(job, unit, names)
        self._kernels.update({(unit.source, name): kernel for name, kernel in zip(names, kernels, strict=True)})

    def _must_keep_templates(self) -> bool:
        version = tuple(map(int, self._cupy.__version__.split(".")[:2]))
        return version < CACHING_CUPY and self._capability in self._cupy.cuda.nvrtc.getSupportedArchs()

    def _compiled(self, job: ahead.Program, unit: Unit, names: list[str]) -> list[RawKernel]:
        expressions = (unit.template,) if unit.template else None
        module = self._cupy.RawModule(code=job.code, options=job.options, name_expressions=expressions)
        try:
            return [module.get_function(name) for name in names]
        except failures.cuda_errors(self._cupy):  # from loading the code, not from compiling it
            raise
        except (self._cupy.cuda.compiler.CompileException, RuntimeError) as error:
            raise DeviceError(
                f"{names[0]} in {unit.source} can't be compiled for cuda:{self._index}: {error}"
            ) from error


def read_source(source: str) -> str:
    """A file of `kernels_cuda` with each header pasted in where it is first included.

    CuPy keys its disk cache on this text, and wouldn't notice a change to a header that the compiler fetched.
    It also writes the text to a file in the locale's encoding, so the comments' Greek letters must go.
    """
    seen = {source}

    def expand(file: str) -> str:
        lines = [f'#line 1 "{file}"']
        for number, line in enumerate(_read_file(file).splitlines(), 1):
            include = _INCLUDE.match(line)
            if include and include[1] not in seen:
                seen.add(include[1])
                lines += [expand(include[1]), f'#line {number + 1} "{file}"']
            else:
                lines.append("" if include or line.strip() == "#pragma once" else line)
        return "\n".join(lines)

    return expand(source).encode("ascii", "ignore").decode() + "\n"


def _read_file(file: str) -> str:
    return (SOURCES / file).read_text(encoding="utf-8")


@functools.cache
def _kernel_table(cupy: Any, index: int) -> dict[Entry, RawKernel]:
    """A device's compiled kernels. The module is part of the key because the tests replace it."""
    return {}
