"""The throughput benchmarks. Kernel values are float32."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, TypeAlias
from unittest.mock import patch

import numpy as np
import pytest

from bench import synthetic
from bench.fused import fused_pass
from bench.solvers import OURS, SOLVERS
from bench.timing import synchronise
from gpusvm.estimators.classifiers import SVC
from gpusvm.fitting.inputs import describe_kernel
from gpusvm.solver.problem import Problem, pack

Rate: TypeAlias = Callable[..., None]
Scaled: TypeAlias = Callable[[int], int]

GRAM_COLUMNS = 128
SOURCES = 1024
MODELS: dict[str, tuple[str, Callable[[int], Any], int]] = {
    "binary": ("SVC", lambda rows: synthetic.clusters(rows, 128), 8000),
    "10 classes": ("SVC", lambda rows: synthetic.clusters(rows, 32, 10, 5), 8000),
    "sparse": ("SVC", lambda rows: synthetic.documents(rows, 20_000), 4000),
    "regression": ("SVR", lambda rows: synthetic.surface(rows, 8), 8000),
}


def _rows(backend: Any, X: Any, kernel: str = "rbf") -> Any:
    """On the device, so that results stay there."""
    X = X if backend.name == "cpu" else backend.device.upload(X)
    return backend.rows(X, *describe_kernel(X, SVC(kernel=kernel, coef0=1.0)))


def _noise(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, columns), np.float32)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "exponential"])
def test_gram(rate: Rate, backend: Any, scaled: Scaled, kernel: str) -> None:
    rows = _rows(backend, _noise(scaled(2048), GRAM_COLUMNS), kernel)
    name = f"Gram, {kernel}, {GRAM_COLUMNS} columns"
    rate(name, lambda: backend.gram(rows, rows, np.float32), rows.count**2, "values", GRAM_COLUMNS)


@pytest.mark.parametrize("columns", [8, 32, 128, 784])
def test_fused_update(rate: Rate, backend: Any, scaled: Scaled, columns: int) -> None:
    rows = _rows(backend, _noise(scaled(32_768), columns))
    sources = np.arange(min(SOURCES, rows.count), dtype=np.int32)
    with fused_pass(backend, rows, sources) as (run, _):
        rate(f"fused update, {columns} columns", run, sources.size * rows.count, "values", columns)


@pytest.mark.parametrize("problems", [1, 45])
def test_subsolver(rate: Rate, backend: Any, scaled: Scaled, problems: int) -> None:
    """The first working set of each problem."""
    data = synthetic.clusters(scaled(8000), 16)
    rows = _rows(backend, data.X)
    y = 2.0 * data.y - 1
    index = np.arange(data.y.size, dtype=np.int32)
    batch = pack([Problem(index, y, np.minimum(0, 100 * y), np.maximum(0, 100 * y))] * problems)
    wave: Any = None

    def setup() -> None:
        nonlocal wave
        stack.close()
        wave = stack.enter_context(closing(backend.wave(rows, batch, np.zeros_like(index), 0)))
        wave.resume(np.ones(problems, bool), np.full(problems, 1e-3), np.full(problems, 2**40), np.float32)
        wave.select()
        wave.block()
        synchronise(backend)

    # With room for all the blocks, the CPU solves none of them before the clock starts.
    with ExitStack() as stack, patch("gpusvm.backends.cpu.tuning.BLOCK_VALUES", 2**40):
        name = f"sub-solver, {problems} at once"
        rate(name, lambda: wave.subsolve(), lambda: int(wave.poll().steps.sum()), "steps", setup=setup)


@pytest.mark.parametrize("stage", ["fit", "predict"])
@pytest.mark.parametrize("name", MODELS)
def test_model(rate: Rate, backend: Any, scaled: Scaled, name: str, stage: str) -> None:
    estimator, make, rows = MODELS[name]
    data = make(scaled(rows))
    model = SOLVERS[OURS].build(estimator, {"device": backend.name})
    if stage == "fit":
        rate(f"fit {data.y.size:,} rows, {name}", lambda: model.fit(data.X, data.y), data.y.size, "rows")
    else:
        model.fit(data.X, data.y)
        label = f"predict, {name}, {model.support_.size:,} vectors"
        rate(label, lambda: model.predict(data.X_test), data.y_test.size, "rows")
