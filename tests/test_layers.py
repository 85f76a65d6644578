"""Imports run one way, as docs/architecture.md draws them."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests.bare import ROOT

LAYERS = [
    "storage",
    "backends",
    "solver",
    "fitting",
    "estimators",
    "compression",
    "model_selection",
    "io",
    "evaluation",
    "cli",
]
BACK_ENDS = "gpusvm.backends.cpu", "gpusvm.backends.cuda", "gpusvm.backends.plain"


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_in(folder, top_level=False):
    """Pairs of a module and what it imports. `from a import b` gives a.b, whether or not that is a module."""
    for path in (ROOT / folder).rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in tree.body if top_level else ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module_of(path), prefix + alias.name) for alias in node.names)


def offenders(folder, forbidden):
    pairs = list(imports_in(folder))
    assert pairs
    prefixes = tuple(f"{name}." for name in forbidden)
    return [(module, imported) for module, imported in pairs if f"{imported}.".startswith(prefixes)]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_no_layer_imports_a_higher_one(layer):
    assert not offenders(f"gpusvm/{layer}", [f"gpusvm.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]])


@pytest.mark.parametrize("layer", LAYERS[2:])
def test_code_above_the_back_ends_imports_none_of_them(layer):
    assert not offenders(f"gpusvm/{layer}", [*BACK_ENDS, "numba", "cupy"])


@pytest.mark.parametrize("own", BACK_ENDS)
def test_no_back_end_imports_another(own):
    assert not offenders(own.replace(".", "/"), set(BACK_ENDS) - {own})


def test_the_cpus_folders_rest_on_each_other_in_order():
    steps, values = "gpusvm.backends.cpu.steps", "gpusvm.backends.cpu.values"
    assert not offenders("gpusvm/backends/cpu/runtime", [steps, values])
    assert not offenders("gpusvm/backends/cpu/values", [steps])


def test_no_modules_import_each_other_in_a_circle():
    modules, order = {module_of(path) for path in (ROOT / "gpusvm").rglob("*.py")}, TopologicalSorter()
    for module, imported in imports_in("gpusvm", top_level=True):
        order.add(module, imported if imported in modules else imported.rpartition(".")[0])
    assert modules & set(order.static_order())


def test_the_benchmarks_harness_imports_no_command():
    assert {module for module, _ in offenders("bench", ["bench.commands"]) if "commands" not in module} == {
        "bench.__main__"
    }


def test_tests_share_code_only_through_support_modules():
    assert not [pair for pair in imports_in("tests") if pair[1].startswith("tests.test_")]
