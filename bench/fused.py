"""The fused pass alone: Σⱼ cⱼ·K(sourceⱼ, x) for every row x, in float32, with no cache and no skipping."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Any

import numpy as np

from bench.timing import synchronise
from gpusvm.backends.cpu.values.submatrices import submatrix
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product, new_partial_sums
from gpusvm.backends.devices import choose_backend
from gpusvm.backends.protocol import Indices
from gpusvm.estimators.classifiers import SVC
from gpusvm.fitting import inputs

WARM_UP_SOURCES = 256


@contextmanager
def fused_pass(backend: Any, rows: Any, sources: Indices) -> Iterator[tuple[Callable[[], None], Any]]:
    """A call that runs one pass with every c = 1, and the array of its sums. A GPU only queues the pass."""
    coef = np.ones(sources.size)
    if backend.name == "cpu":
        jobs = submatrix(sources, np.arange(rows.count, dtype=np.int32))
        sums = np.zeros(rows.count)
        with closing(rows.pool):
            yield lambda: rows.computed(np.float32).sum(jobs, coef, sums), sums
        return
    device = backend.device
    lists = Lists(sources.size, device.upload(sources), device.upload(coef)), Lists(rows.count)
    partial = new_partial_sums(device, rows.count)
    launch, _ = Product(rows, rows, np.float32).sums(Coverage(device), *lists, partial, 0, sources.size)
    yield launch, partial


def floor_seconds(model: Any, X: Any) -> float:
    """One pass over the n × n_SV kernel values of a model that was fitted on X."""
    X = inputs.checked_matrix(X)
    backend = choose_backend(model.device_, model.n_jobs, X, work=0)
    # The back ends would collapse the linear kernel to w, so it goes as a polynomial of degree 1.
    settings = SVC(kernel="poly", gamma=1.0, degree=1) if model.kernel == "linear" else model
    rows = backend.rows(X, *inputs.describe_kernel(X, settings))
    for sources in (model.support_[:WARM_UP_SOURCES], model.support_):
        with fused_pass(backend, rows, np.sort(sources).astype(np.int32)) as (run, _):
            synchronise(backend)
            start = perf_counter()
            run()
            synchronise(backend)
            seconds = perf_counter() - start
    return seconds
