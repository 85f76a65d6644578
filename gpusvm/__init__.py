"""Exact kernel support vector machines, on NVIDIA GPUs and on CPUs."""

# scikit-learn needs these, and they can't be imported by a thread that outlives the main script.
import concurrent.futures.process
import concurrent.futures.thread
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # With `as`, a type checker takes the names for public.
    from gpusvm.accel import patch_sklearn as patch_sklearn
    from gpusvm.accel import unpatch_sklearn as unpatch_sklearn
    from gpusvm.backends.errors import DeviceError as DeviceError
    from gpusvm.backends.errors import DeviceWarning as DeviceWarning
    from gpusvm.compression.compress import compress as compress
    from gpusvm.estimators.classifiers import SVC as SVC
    from gpusvm.estimators.classifiers import NuSVC as NuSVC
    from gpusvm.estimators.gram import kernel_matrix as kernel_matrix
    from gpusvm.estimators.novelty import OneClassSVM as OneClassSVM
    from gpusvm.estimators.regressors import SVR as SVR
    from gpusvm.estimators.regressors import NuSVR as NuSVR
    from gpusvm.io.models.model_file import load as load
    from gpusvm.io.models.model_file import save as save

__version__ = "0.4.0"

# Loaded on first use: scikit-learn and Numba take about a second to import.
_HOMES = {
    "SVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "DeviceError": "backends.errors",
    "DeviceWarning": "backends.errors",
    "NuSVC": "estimators.classifiers",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.novelty",
    "compress": "compression.compress",
    "kernel_matrix": "estimators.gram",
    "load": "io.models.model_file",
    "patch_sklearn": "accel",
    "save": "io.models.model_file",
    "unpatch_sklearn": "accel",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("evaluation", "io", "model_selection"):
        return import_module(f"gpusvm.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusvm' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gpusvm.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
