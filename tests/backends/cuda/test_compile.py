"""NVRTC compiles the CUDA sources, which takes no GPU and no driver."""

import re
from argparse import Namespace

import pytest

from bench.commands import audit
from bench.commands.audit import CUPY_OPTIONS, compile_log
from gpusvm.backends.cuda.device import kernels, loader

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


def instantiations(source):
    return sorted({name for file, name in kernels.catalogue().values() if file == source})


@pytest.mark.parametrize("arch", [75, 80, 90, 120])
@pytest.mark.parametrize("source", SOURCES)
def test_every_instantiation_compiles_and_hot_kernels_stay_in_registers(source, arch):
    if arch not in SUPPORTED:
        pytest.skip(f"This NVRTC doesn't know sm_{arch}.")
    names = instantiations(source)
    options = (*CUPY_OPTIONS, f"-arch=sm_{arch}", "--ptxas-options=-v")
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


def test_the_audit_reports_what_ptxas_says(capsys):
    audit.run(Namespace(only="sums<float, Dense"))
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:] if line]
    assert len(rows) == 2
    for _, threads, registers, spilled, shared, blocks, occupancy in rows:
        assert (threads, spilled, blocks, occupancy) == ("256", "0", "2", "25%")
        assert 64 < int(registers) <= 128 and int(shared.replace(",", "")) > 16384


@pytest.mark.parametrize(
    ("registers", "shared", "threads", "blocks"), [(129, 0, 256, 1), (32, 48 << 10, 256, 4), (16, 0, 32, 32)]
)
def test_the_scarcest_resource_bounds_the_resident_blocks(registers, shared, threads, blocks):
    assert audit.Usage(registers, 0, shared).resident_blocks(threads) == blocks
