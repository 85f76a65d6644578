"""gpusvm's estimators in place of scikit-learn's, for code that makes its own.

Usage: python -m gpusvm.accel SCRIPT [ARGUMENT ...]
       python -m gpusvm.accel -m MODULE [ARGUMENT ...]
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import gpusvm

NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"


def patch_sklearn() -> None:
    """Make `sklearn.svm.SVC`, `NuSVC`, `SVR`, `NuSVR` and `OneClassSVM` gpusvm's classes, in this process.

    Call it before the imports that are to get them. scikit-learn's fitted models and their pickles stay its own.

    Examples
    --------
    >>> import gpusvm
    >>> gpusvm.patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is gpusvm.SVC
    True
    >>> gpusvm.unpatch_sklearn()
    """
    from sklearn import svm

    if "skl2onnx" in sys.modules:
        _register_converters()
    elif _OnnxWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _OnnxWatcher)
    for name in NAMES:
        _replaced.setdefault(name, getattr(svm, name))
        setattr(svm, name, getattr(gpusvm, name))


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Names that were imported meanwhile keep gpusvm's classes."""
    if _OnnxWatcher in sys.meta_path:
        sys.meta_path.remove(_OnnxWatcher)
    while _replaced:
        setattr(sys.modules["sklearn.svm"], *_replaced.popitem())


_replaced: dict[str, type] = {}


class _OnnxWatcher:
    """skl2onnx ties its converters to `sklearn.svm`'s classes as it is imported. So that happens unpatched."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "skl2onnx" else None
        if spec:
            spec.loader.exec_module = partial(_import_unpatched, spec.loader.exec_module)
        return spec


def _import_unpatched(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    unpatch_sklearn()
    try:
        execute(module)
    except BaseException:
        del sys.modules[module.__name__]  # It has no converters to add to.
        raise
    finally:
        patch_sklearn()


def _register_converters() -> None:
    """Unless it is their own module that is importing skl2onnx. Whoever imports that registers them."""
    converters = import_module("gpusvm.io.onnx.converters")
    if hasattr(converters, "register"):
        converters.register()


def main() -> None:
    as_module = sys.argv[1:2] == ["-m"]
    words = sys.argv[1 + as_module :]
    if not words or words[0].startswith("-"):
        asked = words[:1] in (["-h"], ["--help"])
        print(__doc__, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    if not (as_module or Path(words[0]).exists()):
        sys.exit(f"error: There is no file {words[0]}.")
    gpusvm.patch_sklearn()  # not this module's, which is __main__
    sys.argv[:] = words
    if as_module:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = str(Path(words[0]).resolve().parent)  # as Python would have set it
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    main()
