"""gpusvm's own model files. docs/model-files.md describes the format."""

import copy
import os
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.model import FittedModel, KernelModel, Record, fitted_of, install
from gpusvm.estimators.novelty import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.io.libsvm_model import is_libsvm_model
from gpusvm.io.preparation import Preparation
from gpusvm.storage.archive import read_archive, reporting_damage, write_archive

FORMAT, VERSION = "gpusvm model", 1
SVMS = {cls.__name__: cls for cls in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)}
SCALERS = {cls.__name__: cls for cls in (StandardScaler, MinMaxScaler, MaxAbsScaler)}
# Each name in the file, and the estimator's attribute, where it has one.
ATTRIBUTES = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "classes": "classes_",
    "class_weight": "class_weight_",
    "prob_a": "probA_",
    "prob_b": "probB_",
}
OPTIONAL_FIELDS = "targets", "against_rest", "tie_order", "libsvm_header"  # of the `FittedModel`, stored among those
LOCAL_PARAMETERS = "device", "n_jobs", "cache_size", "checkpoint"  # they belong to a machine, and aren't stored


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file, atomically and with no pickle.

    Parameters
    ----------
    model : estimator or Pipeline
        One of gpusvm's estimators, without a callable kernel. In a Pipeline it may follow `gpusvm.io.Preparation`
        and scikit-learn's StandardScaler, MinMaxScaler and MaxAbsScaler.
    path : str or path
    """
    steps = model.steps if isinstance(model, Pipeline) else [(None, model)]
    content = [{"name": name, **_state(step)} for name, step in steps if step not in (None, "passthrough")]
    if not content or content[-1]["class"] not in SVMS:
        raise TypeError("The Pipeline must end in one of gpusvm's estimators.")
    write_archive(path, FORMAT, VERSION, {"steps": content})


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Any:
    """Read a file that `save` wrote. It runs no code from the file.

    Parameters
    ----------
    path : str or path
    device : str, default="auto"
        Where the model is to predict, wherever it was fitted.

    Returns
    -------
    estimator or Pipeline

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, of another kind or from a newer gpusvm.
    """
    if is_libsvm_model(path):
        raise ValueError(f"{path} is in LIBSVM's format. Read it with gpusvm.io.read_libsvm_model.")
    content = read_archive(path, FORMAT, VERSION)
    with reporting_damage(path, FORMAT):
        steps = [(state["name"], _restored(state)) for state in content["steps"]]
        name, svm = steps[-1]
        svm.set_params(device=device)
    return svm if name is None else Pipeline(steps)


def widened(estimator: Any, n_features: int) -> Any:
    """A copy that takes rows of this many columns. The support vectors are 0 in the new ones."""
    model, extra = fitted_of(estimator).functions, n_features - estimator.n_features_in_
    if extra <= 0:
        return estimator
    wider = copy.copy(estimator)
    wider.n_features_in_ = n_features
    if model.kernel.kind != Kind.PRECOMPUTED:
        vectors, shift = model.vectors, None
        if sp.issparse(vectors):
            vectors = type(vectors)((vectors.data, vectors.indices, vectors.indptr), (vectors.shape[0], n_features))
        else:
            vectors, shift = np.pad(vectors, [(0, 0), (0, extra)]), np.pad(np.asarray(model.shift), (0, extra))
        model = replace(model, vectors=vectors, shift=shift, _ready=None)
        install(wider, replace(fitted_of(estimator), functions=model))
    return wider


def _state(step: Any) -> dict[str, Any]:
    name = type(step).__name__
    if type(step) not in (*SVMS.values(), *SCALERS.values(), Preparation):
        hint = " Save its best_estimator_." if hasattr(step, "best_estimator_") else " Use pickle or joblib for it."
        raise TypeError(f"A model file can't hold {type(step).__module__}.{name}.{hint}")
    check_is_fitted(step)
    if name == "Preparation":
        return {"class": name, "state": step._get_state()}
    if name in SCALERS:
        fitted = {key: value for key, value in vars(step).items() if key.endswith("_") and key[0] != "_"}
        output = getattr(step, "_sklearn_output_config", {}).get("transform")
        return {"class": name, "parameters": step.get_params(), "attributes": fitted, "output": output}
    fitted_model = fitted_of(step)
    if fitted_model.training_data is not None:
        raise TypeError(
            "A callable kernel is code, which a model file can't hold. Use kernel='precomputed', or pickle."
        )
    model = fitted_model.functions
    parameters = {key: value for key, value in step.get_params().items() if key not in LOCAL_PARAMETERS}
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    if parameters["prediction_precision"] == "float64":  # so that the first release can still read the file
        del parameters["prediction_precision"]
    attributes = {key: getattr(step, held) for key, held in ATTRIBUTES.items() if hasattr(step, held)}
    fields = {key: getattr(fitted_model, key) for key in OPTIONAL_FIELDS}
    attributes |= {key: value for key, value in fields.items() if value is not None}
    if fitted_model.targets == 1:
        del attributes["targets"]
    return {
        "class": name,
        "parameters": parameters,
        "attributes": attributes,
        "kernel": model.kernel._asdict() | {"kind": model.kernel.kind.name.lower()},
        **{key: getattr(model, key) for key in ("shift", "vectors", "coef", "intercept", "squared_norm")},
        "support": step.support_,
        "support_class": fitted_model.segment,
        "fit": fitted_model.record._asdict()
        | {"shape": step.shape_fit_, "device": step.device_, "status": step.fit_status_},
    }


def _restored(state: dict[str, Any]) -> Any:
    if state["class"] == "Preparation":
        return Preparation._from_state(state["state"])
    if state["class"] in SCALERS:
        scaler = SCALERS[state["class"]](**state["parameters"])
        vars(scaler).update((key, value) for key, value in state["attributes"].items() if key[0] != "_")
        return scaler.set_output(transform=state["output"])
    svm: BaseSVM = SVMS[state["class"]](**state["parameters"])
    svm._validate_params()
    attributes = dict(state["attributes"])
    fields = {key: attributes.pop(key) for key in OPTIONAL_FIELDS if key in attributes}
    for key, value in attributes.items():
        setattr(svm, ATTRIBUTES[key], value)
    kernel, fit = state["kernel"], state["fit"]
    kernel = Kernel(Kind[kernel["kind"].upper()], float(kernel["gamma"]), float(kernel["coef0"]), int(kernel["degree"]))
    model = KernelModel(kernel, *(state[key] for key in ("shift", "vectors", "coef", "intercept", "squared_norm")))
    parts = model, Record._make(fit[key] for key in Record._fields), state["support"], state["support_class"]
    fitted = FittedModel(*parts, fit["shape"], fit["device"], fit["status"], **fields)
    _check_consistency(svm, fitted)
    install(svm, fitted)
    return svm


def _check_consistency(svm: Any, fitted: FittedModel) -> None:
    """Compiled code trusts these shapes and types."""
    model, support, segment = fitted.functions, fitted.support, fitted.segment
    count, width, classes = support.size, svm.n_features_in_, len(getattr(svm, "classes_", "01"))
    functions = (
        fitted.targets if fitted.targets > 1 else classes if fitted.against_rest else classes * (classes - 1) // 2
    )
    vectors, floats = model.vectors, [model.coef, model.intercept]
    shapes = [(count, functions), (functions,)]
    if model.kernel.kind == Kind.PRECOMPUTED:
        sound = vectors.shape == (count,) and vectors.dtype.kind == "i" and ((vectors >= 0) & (vectors < width)).all()
    elif sp.issparse(vectors):
        sound, floats, shapes = vectors.has_canonical_format, [*floats, vectors], [*shapes, (count, width)]
    else:
        sound, floats, shapes = True, [*floats, vectors, model.shift], [*shapes, (count, width), (width,)]
    typed = all(table.dtype == np.float64 and table.shape == shape for table, shape in zip(floats, shapes, strict=True))
    if not (sound and typed and segment.shape == (count,) and segment.max(initial=0) < classes):
        raise ValueError("its arrays don't fit each other")
