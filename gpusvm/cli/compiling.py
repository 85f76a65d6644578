"""The work of `gpusvm compile`. Numba compiles a function when it is called, so small jobs must reach them all."""

import time
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm import SVC, SVR, kernel_matrix
from gpusvm.backends import code_cache, devices
from gpusvm.backends.errors import DeviceError
from gpusvm.backends.kernel import BY_NAME
from gpusvm.cli import console
from gpusvm.cli.options import Running
from gpusvm.model_selection import GridSearchCV


def everything(capabilities: list[int] | None) -> dict[str, Any]:
    start = time.perf_counter()
    advice = "Set NUMBA_CACHE_DIR to a folder that only you can write."
    try:
        folder = code_cache.writable_folder()
    except OSError as error:
        raise ValueError(f"There is nowhere to keep compiled code ({error}). {advice}") from error
    console.hear_library(Running())
    built = []
    for capability in sorted(set(capabilities or _present())):
        try:
            devices.compile_for_gpu(capability)
            built.append(capability)
        except ValueError as error:
            if capabilities:
                raise
            console.tell("warning", f"{error} That GPU's kernels are compiled when they are first used.")
    with warnings.catch_warnings(action="ignore"):
        for_cpu()
    if code_cache.unkept:
        raise ValueError(f"{len(code_cache.unkept)} compiled functions couldn't be written to {folder}. {advice}")
    targets = ["cpu", *(f"sm_{capability}" for capability in built)]
    return {"folder": folder, "compiled_for": targets, "seconds": round(time.perf_counter() - start, 1)}


def _present() -> list[int]:
    try:
        return devices.gpu_capabilities()
    except DeviceError as error:
        console.tell("warning", f"Nothing is compiled for the GPU. {error}")
        return []


def for_cpu() -> None:
    devices.use_compiled_code()
    random = np.random.default_rng(0)
    X = random.random((1200, 140))
    classes = np.arange(1200) % 3
    cpu: dict[str, Any] = {"device": "cpu", "max_iter": 3000}
    for rows in X, X.astype(np.float32):
        for kernel in {row.term: name for name, row in BY_NAME.items()}.values():
            for few in rows[:9], sp.csr_array(rows[:9]):
                kernel_matrix(few, kernel=kernel, device="cpu")
            SVR(kernel=kernel, **cpu).fit(rows[:9, :2], classes[:9]).predict(rows[:1, :2])
        # Cells and repeated rows, a given kernel in both of the solver's precisions, and the cache.
        SVC(gamma=1e3, **cpu).fit(np.tile(rows.reshape(-1, 2)[:4000], (2, 1))[:5000], np.arange(5000) % 2)
        for count in 100, 1200:
            SVC(kernel="precomputed", **cpu).fit(kernel_matrix(rows[:count], device="cpu"), classes[:count])
        SVR(epsilon=0, C=100, gamma=1, **cpu).fit(rows, rows[:, 0] + classes)
    # A search over several kernels looks up its sums over the columns.
    GridSearchCV(SVC(device="cpu"), {"gamma": [0.01, 0.02]}, cv=3, refit=False).fit(X, classes)
    for model in SVC(**cpu), SVC(kernel="linear", **cpu):
        # Many small classes get the whole matrix, and mostly zeros are held as sparse rows.
        for rows, count in (X, 3), (sp.csr_array(X), 3), (X * (X > 0.9), 3), (X[:120], 20), (X[:600], 20):
            model.fit(rows, np.arange(rows.shape[0]) % count).decision_function(rows)
            model.predict(rows)
