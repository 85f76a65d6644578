"""Fitted models to and from scikit-learn's classes. This is the one place that touches their private attributes."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.fitting import inputs, labels
from gpusvm.fitting.functions import Record
from gpusvm.fitting.model import KernelModel, fitted_of, install, packed
from gpusvm.fitting.schemes import scheme_for

SHARED_ATTRIBUTES = "classes_", "class_weight_", "n_features_in_", "feature_names_in_"
CALLED_KERNEL_DATA = "_BaseLibSVM__Xfit"


def to_sklearn(ours: Any) -> Any:
    from sklearn.svm import _classes as svm  # which `patch_sklearn` leaves alone

    model = fitted_of(ours)
    if not model.kernel.description.libsvm_name:
        raise ValueError(
            f"scikit-learn has no {model.kernel.kind.name.lower()} kernel, so this model can't be converted."
        )
    if model.scheme.targets > 1:
        raise ValueError("scikit-learn's SVMs hold one target, so a model with several can't be converted.")
    if model.scheme.against_rest:
        raise ValueError("scikit-learn's classifiers hold pairs of classes, so multi_class='ovr' can't be converted.")
    theirs = getattr(svm, ours._sklearn_name)()
    params = {name: value for name, value in ours.get_params().items() if name in theirs.get_params()}
    calibrated = bool(np.size(getattr(ours, "probA_", [])))
    if calibrated and "probability" not in params:  # scikit-learn 1.11 has removed it.
        calibrated = False
        warnings.warn(
            "This scikit-learn's SVMs have no probabilities, so the converted model has no predict_proba. To keep them "
            "without gpusvm, use gpusvm.io.write_onnx_model or write_libsvm_model.",
            stacklevel=3,
        )
    params.pop("probability", None)  # Any value but its default is deprecated, and warns in a later fit.
    params |= {"probability": True} if calibrated else {}
    if model.training_data is None:  # the parameters may have been changed since the fit
        params |= {"kernel": model.kernel.kind.name.lower()}
    if "coef0" in model.kernel.description.parameters:
        params |= {"degree": model.kernel.degree, "coef0": model.kernel.coef0}
    theirs.set_params(**params | {"cache_size": ours.cache_size or theirs.cache_size})
    _copy_attributes(ours, theirs, *SHARED_ATTRIBUTES, "support_", "intercept_", "offset_", "shape_fit_", "fit_status_")

    sparse = model.is_sparse
    table = inputs.dense(ours.dual_coef_)
    theirs._sparse = sparse
    theirs._gamma = model.kernel.gamma
    theirs._effective_probability = calibrated
    vectors = np.empty((0, 0)) if model.kernel.kind == Kind.PRECOMPUTED else model.float64_vectors()
    theirs.support_vectors_ = _with_32_bit_indices(vectors) if sparse else vectors.copy()
    theirs.dual_coef_, theirs._dual_coef_ = (_table(sign * table, sparse) for sign in (1, model.scheme.sign))
    theirs._intercept_ = model.intercept.copy()
    theirs._n_support = np.resize(ours.n_support_, max(2, ours.n_support_.size))
    theirs._probA, theirs._probB = (
        np.array(getattr(ours, name) if calibrated else []) for name in ("probA_", "probB_")
    )
    theirs._num_iter = np.minimum(model.record.steps, 2**31 - 1).astype(np.int32)
    theirs.n_iter_ = theirs._num_iter if hasattr(ours, "classes_") else ours.n_iter_
    if model.training_data is not None:
        setattr(theirs, CALLED_KERNEL_DATA, model.training_data)
    return theirs


def from_sklearn(cls: Any, theirs: Any) -> Any:
    from sklearn.svm import _classes as svm  # which `patch_sklearn` leaves alone

    if not isinstance(theirs, getattr(svm, cls._sklearn_name)):
        raise TypeError(f"Expected scikit-learn's {cls._sklearn_name}, not {type(theirs).__qualname__}.")
    check_is_fitted(theirs)
    ours = cls(**theirs.get_params())
    _copy_attributes(theirs, ours, *SHARED_ATTRIBUTES)
    training_data = getattr(theirs, CALLED_KERNEL_DATA) if callable(theirs.kernel) else None
    kind = Kind.PRECOMPUTED if callable(theirs.kernel) else Kind[theirs.kernel.upper()]
    kernel = Kernel(kind, float(theirs._gamma), float(theirs.coef0), int(theirs.degree))
    support = theirs.support_.astype(np.int32)
    table = inputs.dense(theirs._dual_coef_)
    segment = np.zeros(support.size, np.int32)
    classes = 2
    if hasattr(theirs, "classes_"):
        classes = theirs.classes_.size
        if theirs.n_support_.size != classes:
            raise ValueError("This model was fitted with a weightless class, which scikit-learn records wrongly.")
        segment = np.repeat(np.arange(classes, dtype=np.int32), theirs.n_support_)
        ours.probA_, ours.probB_ = (np.array(getattr(theirs, name, [])) for name in ("_probA", "_probB"))
        ours.probability = bool(ours.probA_.size)
    coef = labels.coefficients_by_pair(table.reshape(classes - 1, support.size), segment, classes)
    vectors = support if kind == Kind.PRECOMPUTED else theirs.support_vectors_.copy()
    record = Record.unknown(coef.shape[1], theirs.epsilon if cls._sklearn_name == "SVR" else np.nan)
    record.steps[:] = theirs.n_iter_
    model = KernelModel(
        kernel=kernel,
        shift=inputs.shift_for(vectors, kernel),
        kept_vectors=packed(vectors),
        coef=coef,
        intercept=theirs._intercept_.copy(),
        scheme=scheme_for(getattr(theirs, "classes_", None)),
        record=record,
        support=support,
        segment=segment,
        shape=theirs.shape_fit_,
        status=theirs.fit_status_,
        training_data=training_data,
    )
    install(ours, model)
    return ours


def _copy_attributes(source: Any, target: Any, *names: str) -> None:
    for name in names:
        if hasattr(source, name):
            value = getattr(source, name)
            setattr(target, name, value.copy() if isinstance(value, np.ndarray) else value)


def _with_32_bit_indices(matrix: Any) -> Any:
    matrix = matrix.copy()
    matrix.indices, matrix.indptr = sp.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def _table(values: np.ndarray, sparse: bool) -> Any:
    """scikit-learn reads a sparse table's `data` as a dense one, so its zeros are stored too."""
    if not sparse:
        return np.ascontiguousarray(values)
    table = sp.csr_array(np.ones(values.shape))
    table.data = values.flatten()
    return table
