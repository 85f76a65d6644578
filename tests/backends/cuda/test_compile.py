"""NVRTC compiles the CUDA sources, which takes no GPU and no driver."""

import re

import pytest

from gpusvm.backends.cuda.device import ahead, kernels, loader

nvrtc = pytest.importorskip("cupy.cuda", reason="NVRTC is reached through CuPy.", exc_type=ImportError).nvrtc
try:
    SUPPORTED = nvrtc.getSupportedArchs()
except (OSError, RuntimeError) as error:
    pytest.skip(f"NVRTC can't be loaded: {error}", allow_module_level=True)

FILES = {
    file.name: file.read_text(encoding="utf-8")
    for file in loader.SOURCES.iterdir()
    if file.name.endswith((".cu", ".cuh"))
}
SOURCES = sorted(name for name in FILES if name.endswith(".cu"))
HOT = ("gram.cu", "subsolve.cu", "sums.cu")
TILED = ("gram.cu", "sums.cu")
# The tiles take most of the time, and only sm_90 gets every instantiation. sm_120 gets the 8 × 8 tiles, whose source
# differs there. The others get one for each layout from the file that is named here, and a dense one from the other.
SAMPLED = {75: "sums.cu", 80: "gram.cu"}


def compile_log(code, options, names=(), headers=None):
    """What NVRTC says while it compiles these name expressions. An error raises it instead."""
    with ahead.compiled(nvrtc, code, (*loader.COMPILE_OPTIONS, *options), names, headers) as program:
        return nvrtc.getProgramLog(program)


def instantiations(source):
    return sorted({name for file, name in kernels.catalogue().values() if file == source})


def instantiations_for(source, arch):
    names = instantiations(source)
    if source not in TILED or arch == 90:
        return names
    if arch == 120:
        return [name for name in names if name.split(", ")[2] == "8"]
    by_layout = {name.split(", ")[1]: name for name in names}  # The last is the largest float32 tile, if there is one.
    return list(by_layout.values()) if source == SAMPLED[arch] else [by_layout["Dense"]]


@pytest.mark.parametrize("arch", [75, 80, 90, 120])
@pytest.mark.parametrize("source", SOURCES)
def test_the_kernels_compile_and_hot_ones_stay_in_registers(source, arch):
    if arch not in SUPPORTED:
        pytest.skip(f"This NVRTC doesn't know sm_{arch}.")
    names = instantiations_for(source, arch)
    options = (*ahead.CUPY_OPTIONS, f"-arch=sm_{arch}", "--ptxas-options=-v")
    log = compile_log(loader.read_source(source), options, names)
    assert "warning" not in log, log
    # Spills, and arrays that are indexed at run time, both go to the stack.
    stacks = re.findall(r"(\d+) bytes stack frame", log)
    assert len(stacks) == len(names) > 0, log
    assert source not in HOT or set(stacks) == {"0"}, log


@pytest.mark.parametrize("source", SOURCES)
def test_a_file_compiles_on_its_own(source):
    """As it is written, with the compiler following its includes, and without CuPy's leniency about __device__."""
    headers = {name: text for name, text in FILES.items() if name.endswith(".cuh")}
    log = compile_log(FILES[source], (f"-arch=compute_{min(SUPPORTED)}",), headers=headers)
    assert "warning" not in log, log


@pytest.mark.parametrize("source", SOURCES)
def test_the_catalogue_lists_every_kernel(source):
    written = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", FILES[source])
    assert set(written) == {name.partition("<")[0] for name in instantiations(source)}
