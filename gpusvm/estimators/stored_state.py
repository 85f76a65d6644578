"""A fitted estimator as plain values and arrays, for model files and pickles. docs/file-formats.md describes them."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.fitting.functions import Record
from gpusvm.fitting.model import KernelModel, Packed, fitted_of, install, packed
from gpusvm.fitting.schemes import scheme_for

VERSION = 3
# Each stored name, and the estimator's attribute, where it has one.
ATTRIBUTES = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "classes": "classes_",
    "class_weight": "class_weight_",
    "prob_a": "probA_",
    "prob_b": "probB_",
}
SCHEME_FIELDS = "targets", "against_rest"  # stored among those, as are the model's optional fields
OPTIONAL_FIELDS = "tie_order", "libsvm_header", "positive", "anomaly_label", "weight_column", "compression_error"
# A model file leaves these out, but for `sample_rows`.
PICKLED_FIELDS = "training_data", "at_step_limit", "unfinished_job", "sample_rows", "progress", "borrowed_sigmoids"
ARRAYS = "shift", "coef", "intercept", "squared_norm"
# What `install` derives from those.
DERIVED = {"_fitted", "_known", "support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "offset_"}
DERIVED |= {"shape_fit_", "device_", "kkt_gap_", "fit_status_", "n_iter_", "dual_objective_", "primal_objective_"}


def of(svm: Any) -> dict[str, Any]:
    fitted = fitted_of(svm)
    attributes = {key: getattr(svm, held) for key, held in ATTRIBUTES.items() if hasattr(svm, held)}
    attributes |= {key: getattr(fitted.scheme, key) for key in SCHEME_FIELDS}
    attributes |= {key: value for key in OPTIONAL_FIELDS if (value := getattr(fitted, key)) is not None}
    kernel = fitted.kernel
    vectors = packed(fitted.kept_vectors)
    fit = fitted.record._asdict() | {"shape": svm.shape_fit_, "device": svm.device_, "status": svm.fit_status_}
    if fitted.sample_rows:  # Earlier releases pass over a key that they don't know here, unlike among the attributes.
        fit["sample_rows"] = fitted.sample_rows
    return {
        "attributes": attributes,
        "kernel": kernel._asdict() | {"kind": kernel.kind.name.lower()},
        **{key: getattr(fitted, key) for key in ARRAYS},
        "vectors": vectors._asdict() if isinstance(vectors, Packed) else vectors,
        "support": fitted.support,
        "support_class": fitted.segment,
        "fit": fit,
    }


def restored(svm: Any, state: dict[str, Any]) -> KernelModel:
    """The estimator takes its attributes, and is ready for `install`."""
    attributes = dict(state["attributes"])
    fields = {key: attributes.pop(key) for key in OPTIONAL_FIELDS if key in attributes}
    scheme = {key: attributes.pop(key) for key in SCHEME_FIELDS if key in attributes}
    for key, value in attributes.items():
        setattr(svm, ATTRIBUTES[key], value)
    kernel, fit = state["kernel"], state["fit"]
    kernel = Kernel(Kind[kernel["kind"].upper()], float(kernel["gamma"]), float(kernel["coef0"]), int(kernel["degree"]))
    vectors = state["vectors"]
    return KernelModel(
        kernel=kernel,
        kept_vectors=Packed(**vectors) if isinstance(vectors, dict) else packed(vectors),
        scheme=scheme_for(attributes.get("classes"), **scheme),
        record=Record._make(fit[key] for key in Record._fields),
        support=state["support"],
        segment=state["support_class"],
        shape=fit["shape"],
        device=fit["device"],
        status=fit["status"],
        sample_rows=fit.get("sample_rows"),
        **{key: state[key] for key in ARRAYS},
        **fields,
    )


def pickled(svm: Any) -> dict[str, Any]:
    """It names no class of gpusvm's. The parameters, and whatever a user or a subclass has set, go as they are."""
    if not hasattr(svm, "_fitted"):
        return {"version": VERSION, "own": dict(vars(svm))}
    own = {key: value for key, value in vars(svm).items() if key not in {*DERIVED, *ATTRIBUTES.values()}}
    model = {key: _parts(value) for key, value in of(svm).items()}
    extras = {key: getattr(fitted_of(svm), key) for key in PICKLED_FIELDS}
    extras["progress"] = _parts(extras["progress"])
    return {"version": VERSION, "own": own, "model": model, "extras": extras}


def unpickle(svm: Any, state: dict[str, Any]) -> None:
    if "own" not in state:
        return vars(svm).update(_from_first_release(state))
    require_known(state["version"])
    vars(svm).update(state["own"])
    if "model" in state:
        model = state["model"] | {key: _matrix(state["model"][key]) for key in (*ARRAYS, "vectors")}
        extras = state["extras"] | {"progress": _matrix(state["extras"].get("progress"))}
        install(svm, replace(restored(svm, model), **extras))


def require_known(version: int) -> None:
    if version > VERSION:
        raise ValueError(f"The pickle has version {version}, and this gpusvm reads up to {VERSION}. Upgrade gpusvm.")


def _parts(matrix: Any) -> Any:
    """SciPy's own pickles name its private modules. Anything but a sparse matrix stays as it is."""
    if not sp.issparse(matrix):
        return matrix
    return isinstance(matrix, sp.spmatrix), (matrix.data, matrix.indices, matrix.indptr), matrix.shape


def _matrix(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    is_matrix, arrays, shape = value
    return sp.csr_matrix(arrays, shape) if is_matrix else sp.csr_array(arrays, shape)


def _from_first_release(state: dict[str, Any]) -> dict[str, Any]:
    """It pickled an estimator's attributes. Its `KernelModel` held only the kernel and the arrays."""
    if "_model" not in state:
        return state
    state = dict(state)
    old = state.pop("_model")
    extras = {name: state.pop(f"_{name}") for name in (*OPTIONAL_FIELDS, *PICKLED_FIELDS) if f"_{name}" in state}
    state["_fitted"] = KernelModel(
        kernel=old.kernel,
        kept_vectors=packed(vars(old)["vectors"]),
        scheme=scheme_for(state.get("classes_"), against_rest=state.pop("_against_rest", False)),
        record=state.pop("_record"),
        support=state["support_"],
        segment=state.pop("_segment"),
        shape=state["shape_fit_"],
        device=state["device_"],
        status=state["fit_status_"],
        **{key: getattr(old, key) for key in ARRAYS},
        **extras,
    )
    return state


def check_consistency(svm: Any, model: KernelModel) -> None:
    """Compiled code trusts these shapes and types."""
    count = model.support.size
    width = svm.n_features_in_
    classes = len(getattr(svm, "classes_", "01"))
    functions = model.scheme.functions
    vectors, segment = model.vectors, model.segment
    floats = [model.coef, model.intercept]
    shapes = [(count, functions), (functions,)]
    if model.kernel.kind == Kind.PRECOMPUTED:
        sound = vectors.shape == (count,) and vectors.dtype.kind == "i" and ((vectors >= 0) & (vectors < width)).all()
    elif sp.issparse(vectors):
        sound = vectors.has_canonical_format
        floats = [*floats, vectors]
        shapes = [*shapes, (count, width)]
    else:
        sound = vectors.dtype in (np.float32, np.float64) and vectors.shape == (count, width)
        floats = [*floats, model.shift]
        shapes = [*shapes, (width,)]
    sound = sound and model.positive in (None, *range(classes))
    typed = all(table.dtype == np.float64 and table.shape == shape for table, shape in zip(floats, shapes, strict=True))
    if not (sound and typed and segment.shape == (count,) and segment.max(initial=0) < classes):
        raise ValueError("its arrays don't fit each other")
