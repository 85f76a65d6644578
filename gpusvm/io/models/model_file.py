"""gpusvm's own model files. docs/file-formats.md describes the format."""

import copy
import os
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends.kernel import Kind
from gpusvm.estimators import stored_state
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.novelty import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.estimators.stored_state import VERSION
from gpusvm.estimators.threshold import Threshold, split_threshold, steps_of
from gpusvm.fitting.model import fitted_of, install
from gpusvm.io.models.libsvm_model import is_libsvm_model
from gpusvm.io.preparation import Preparation
from gpusvm.storage.archive import kind_of, read_archive, reporting_damage, write_archive

FORMAT = "gpusvm model"
SVMS = {cls.__name__: cls for cls in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)}
SCALERS = {cls.__name__: cls for cls in (StandardScaler, MinMaxScaler, MaxAbsScaler, Normalizer)}
LOCAL_PARAMETERS = "device", "n_jobs", "cache_size", "checkpoint"  # they belong to a machine, and aren't stored


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file, atomically and with no pickle.

    Parameters
    ----------
    model : estimator or Pipeline
        One of gpusvm's estimators, without a callable kernel. In a Pipeline it may follow `gpusvm.io.Preparation`
        and scikit-learn's StandardScaler, MinMaxScaler, MaxAbsScaler and Normalizer. What `choose_threshold`
        makes of such a model can be saved too.
    path : str or path
    """
    model, threshold = split_threshold(model)
    states = [{"name": name, **_state(step)} for name, step in steps_of(model)]
    if not states or states[-1]["class"] not in SVMS:
        raise TypeError("The Pipeline must end in one of gpusvm's estimators.")
    try:
        for state in states:
            _restored(state)
    except ValueError as error:  # as after `set_params` with a value that `fit` would refuse
        raise ValueError(f"The model isn't saved, since it couldn't be loaded again: {error}") from error
    content = {"steps": states, **({"threshold": threshold._asdict()} if threshold else {})}
    write_archive(path, FORMAT, VERSION, content)


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Any:
    """Read a file that `save` wrote. It runs no code from the file.

    Parameters
    ----------
    path : str or path
    device : str, default="auto"
        Where the model is to predict, wherever it was fitted.

    Returns
    -------
    estimator, Pipeline or FixedThresholdClassifier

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
        model = svm if name is None else Pipeline(steps)
        if "threshold" in content:
            model = Threshold(**content["threshold"]).applied_to(model)
    if model is not svm and hasattr(svm, "compression_error_"):
        from gpusvm.compression.compress import showing_error

        showing_error(model)
    return model


def is_model_file(path: str | os.PathLike[str]) -> bool:
    return kind_of(path) == FORMAT


def with_width(estimator: Any, n_features: int) -> Any:
    """A copy that takes rows of this many columns. The support vectors are 0 in those that come or go."""
    model = fitted_of(estimator)
    extra = max(n_features - estimator.n_features_in_, 0)
    if n_features == estimator.n_features_in_:
        return estimator
    twin = copy.copy(estimator)
    twin.n_features_in_ = n_features
    if model.kernel.kind != Kind.PRECOMPUTED:
        vectors = model.vectors
        shift = None
        if sp.issparse(vectors):
            vectors = type(vectors)((vectors.data, vectors.indices, vectors.indptr), (vectors.shape[0], n_features))
        else:
            vectors = np.pad(vectors[:, :n_features], [(0, 0), (0, extra)])
            shift = np.pad(np.asarray(model.shift)[:n_features], (0, extra))
        install(twin, replace(model, kept_vectors=vectors, shift=shift))
    return twin


def _state(step: Any) -> dict[str, Any]:
    name = type(step).__name__
    if type(step) not in (*SVMS.values(), *SCALERS.values(), Preparation):
        hint = " Save its best_estimator_." if hasattr(step, "best_estimator_") else " Use skops.io or joblib for it."
        if name == "CalibratedClassifierCV":
            hint = " Fit gpusvm's SVC with probability=True instead, which gpusvm keeps and can save."
            hint += " Or store this one with gpusvm.io.write_onnx_model, skops.io or joblib."
        raise TypeError(f"A model file can't hold {type(step).__module__}.{name}.{hint}")
    check_is_fitted(step)
    output = getattr(step, "_sklearn_output_config", {}).get("transform")
    if name == "Preparation":
        return {"class": name, "state": step._get_state(), "output": output}
    if name in SCALERS:
        fitted = {key: value for key, value in vars(step).items() if key.endswith("_") and key[0] != "_"}
        return {"class": name, "parameters": step.get_params(), "attributes": fitted, "output": output}
    if fitted_of(step).training_data is not None:
        raise TypeError(
            "A callable kernel is code, which a model file can't hold. Use kernel='precomputed', or pickle."
        )
    parameters = {key: value for key, value in step.get_params().items() if key not in LOCAL_PARAMETERS}
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    return {"class": name, "parameters": parameters, **stored_state.of(step)}


def _restored(state: dict[str, Any]) -> Any:
    if state["class"] == "Preparation":
        return Preparation._from_state(state["state"]).set_output(transform=state.get("output"))
    if state["class"] in SCALERS:
        scaler = SCALERS[state["class"]](**state["parameters"])
        vars(scaler).update((key, value) for key, value in state["attributes"].items() if key[0] != "_")
        return scaler.set_output(transform=state["output"])
    svm: BaseSVM = SVMS[state["class"]](**state["parameters"])
    svm._validate_params()
    fitted = stored_state.restored(svm, state)
    stored_state.check_consistency(svm, fitted)
    install(svm, fitted)
    return svm
