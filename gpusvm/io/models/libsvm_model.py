"""LIBSVM's model files: a header of `key value...` lines, then `SV` and a line for each support vector."""

import io
import os
import re
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.kernel import TABLE, Kernel, Kind
from gpusvm.backends.protocol import Counts, Floats
from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.novelty import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.fitting import labels
from gpusvm.fitting.functions import Record
from gpusvm.fitting.inputs import MOST_INDICES
from gpusvm.fitting.model import KernelModel, fitted_of, install, packed
from gpusvm.fitting.schemes import Scheme, scheme_for
from gpusvm.storage.archive import reporting_damage
from gpusvm.storage.atomic import atomic_write

TYPES = {"c_svc": SVC, "nu_svc": NuSVC, "one_class": OneClassSVM, "epsilon_svr": SVR, "nu_svr": NuSVR}
# Each kernel's name in a file, and the header lines that it has.
KERNELS = {kind: (row.libsvm_name, row.parameters) for kind, row in TABLE.items() if row.libsvm_name}
# A regression's error scale and a one-class model's density marks, which `predict -b 1` uses, and how many there are.
CARRIED_KEYS = {"probA": 1, "prob_density_marks": 10}
KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label", "probB", "nr_sv"}
START = re.compile(rb"(\xef\xbb\xbf)?(\s|#[^\r\n]*+)*+svm_type")
START_BYTES = 1 << 16  # Comments may come first.
WRITTEN_ROWS = 1024  # at a time


def is_libsvm_model(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return bool(START.match(file.read(START_BYTES)))


def write_libsvm_model(model: Any, path: str | os.PathLike[str], *, zero_based: bool = False) -> None:
    """Write a fitted estimator in LIBSVM's format, atomically.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR or OneClassSVM
    path : str or path
    zero_based : bool, default=False
        Whether X's first column has index 0 in the data files that LIBSVM will be given, rather than 1.

    Raises
    ------
    ValueError
        For what the format can't hold: a Pipeline, a kernel that LIBSVM lacks, multi_class="ovr", or labels
        that aren't integers.
    """
    svm_type = _exportable_type(model)
    fitted = fitted_of(model)
    kernel = fitted.kernel
    segment: Any = fitted.segment
    coef = fitted.coef
    intercept = fitted.intercept
    classes = 2
    tail: dict[str, Any] = dict(fitted.libsvm_header or {})
    if hasattr(model, "classes_"):
        classes = model.classes_.size
        order = np.arange(classes) if fitted.tie_order is None else fitted.tie_order
        pair, sign = _reordered_pairs(order)
        coef = sp.csr_array(coef[:, pair] * sign)
        intercept = sign * intercept[pair]
        segment = order.argsort()[segment]
        tail = {"label": _integer_labels(model.classes_)[order]}
        if model.probA_.size:
            tail |= {"probA": model.probA_[pair], "probB": sign * model.probB_[pair]}
        tail["nr_sv"] = model.n_support_[order]
    name, keys = KERNELS[kernel.kind]
    header: dict[str, Any] = {"svm_type": [svm_type], "kernel_type": [name]}
    header |= {key: [getattr(kernel, key)] for key in keys}
    header |= {"nr_class": [classes], "total_sv": [segment.size], "rho": -intercept, **tail, "SV": []}
    table = labels.pair_coefficients(coef, segment, classes).T
    by_class = np.argsort(segment, kind="stable")
    vectors = fitted.vectors
    with atomic_write(path) as file:
        file.write("".join(" ".join([key, *map(str, values)]) + "\n" for key, values in header.items()).encode())
        for first in range(0, segment.size, WRITTEN_ROWS):
            rows = by_class[first : first + WRITTEN_ROWS]
            _write_vectors(file, table[rows], vectors[rows], 0 if zero_based else 1)


def read_libsvm_model(path: str | os.PathLike[str], *, zero_based: bool = False, n_features: int | None = None) -> Any:
    """Read a model that `svm-train` wrote.

    The file doesn't say its C, ν or ε, so those parameters are defaults, and `kkt_gap_` and `epsilon_` are NaN.

    Parameters
    ----------
    path : str or path
    zero_based : bool, default=False
        Whether index 0 is X's first column, rather than index 1.
    n_features : int, optional
        X's number of columns. The file only shows the last one that a support vector uses.

    Returns
    -------
    SVC, NuSVC, SVR, NuSVR or OneClassSVM
        It takes dense or sparse rows. `classes_` is sorted, but a tied vote follows the file's order, as in LIBSVM.
    """
    if not is_libsvm_model(path):
        raise ValueError(f"{path} is not a LIBSVM model file: it doesn't start with svm_type.")
    with open(path, encoding="utf-8-sig") as file, reporting_damage(path, "LIBSVM model"):
        header = _read_header(file)
        kinds = {name: kind for kind, (name, _) in KERNELS.items()}
        kind = kinds[header["kernel_type"][0]]
        values: dict[str, Any] = {key: (int if key == "degree" else float)(header[key][0]) for key in KERNELS[kind][1]}
        svm = TYPES[header["svm_type"][0]](kernel=kind.name.lower(), **values)
        svm._validate_params()
        classes = int(header["nr_class"][0])
        table, vectors = _read_vectors(file.read(), int(header["total_sv"][0]), classes - 1)
        intercept = -_numbers(header, "rho", classes * (classes - 1) // 2 if "label" in header else 1)
        segment: Any = np.zeros(len(table), np.int32)
        if isinstance(svm, SVC | NuSVC):
            segment = np.repeat(np.arange(classes, dtype=np.int32), _numbers(header, "nr_sv", classes).astype(int))
            if segment.size != len(table):
                raise ValueError("nr_sv doesn't add up to total_sv")
        coef = labels.coefficients_by_pair(table.T, segment, classes)
        tie_order = carried = None
        if isinstance(svm, SVC | NuSVC):
            order, pair, sign = _adopt_classes(svm, header, classes)
            coef = coef[:, pair] * sign
            intercept = sign * intercept[pair]
            segment = order.argsort()[segment]
            tie_order = None if np.array_equal(order, np.arange(classes)) else order.argsort()
        else:
            carried = {key: header[key] for key in CARRIED_KEYS if key in header}
            for key in carried:
                _numbers(header, key, CARRIED_KEYS[key])
            coef = sp.csr_array(table.reshape(-1, intercept.size))
    by_class = np.argsort(segment, kind="stable")
    support, vectors, width = _placed(vectors[by_class], kind, zero_based, n_features, path)
    svm.n_features_in_ = width
    model = KernelModel(
        kernel=Kernel(kind)._replace(**values),
        shift=None,
        kept_vectors=packed(vectors),
        coef=sp.csr_array(coef)[by_class],
        intercept=intercept,
        scheme=scheme_for(getattr(svm, "classes_", None)),
        record=Record.unknown(intercept.size),
        support=support,
        segment=segment[by_class],
        shape=(support.size, width),
        tie_order=tie_order,
        libsvm_header=carried,
    )
    install(svm, model)
    return svm


def check_exportable(kind: Kind, scheme: Scheme, classes: np.ndarray | None) -> None:
    """Raises ValueError unless the format can hold such a model."""
    if kind not in KERNELS:
        raise _lacking(f"{kind.name.lower()} kernel")
    if scheme.targets > 1:
        raise _lacking("models with several targets")
    if scheme.against_rest:
        raise _lacking("one-against-the-rest models")
    if classes is not None:
        _integer_labels(classes)


def _exportable_type(svm: Any) -> str:
    names = [name for name, cls in TYPES.items() if isinstance(svm, cls)]
    if not names:
        raise _lacking(f"place for a {type(svm).__name__}, nor for any preparation of the data")
    model = fitted_of(svm)
    if model.training_data is not None:
        raise _lacking("callable kernel")
    check_exportable(model.kernel.kind, model.scheme, getattr(svm, "classes_", None))
    return names[0]


def _lacking(feature: str) -> ValueError:
    return ValueError(f"This model can't be put in LIBSVM's format, which has no {feature}.")


def _integer_labels(classes: np.ndarray) -> Counts:
    for label in classes.tolist():
        text = str(int(label)) if isinstance(label, float) else str(label)
        if not (text.removeprefix("-").isdecimal() and text == str(int(text)) and abs(int(text)) < 2**31):
            raise ValueError(
                f"This model can't be put in LIBSVM's format, whose labels are integers, unlike {label!r}."
            )
    return np.array([int(label) for label in classes])


def _reordered_pairs(order: Counts) -> tuple[Counts, Floats]:
    """With class k taken from class order[k]: where each pair comes from, and −1 if its classes have swapped."""
    number = np.zeros((order.size, order.size), np.int64)
    first, second = np.triu_indices(order.size, 1)
    number[first, second] = number[second, first] = np.arange(first.size)
    return number[order[first], order[second]], np.where(order[first] < order[second], 1.0, -1.0)


def _write_vectors(file: BinaryIO, table: Floats, vectors: Any, base: int) -> None:
    if vectors.ndim == 1:  # a precomputed kernel's row numbers
        texts = [f"0:{row + 1}" for row in vectors.tolist()]
    else:
        rows = sp.csr_array(vectors, dtype=np.float64)
        terms = list(map("{}:{!r}".format, (rows.indices + base).tolist(), rows.data.tolist()))
        texts = [" ".join(terms[start:end]) for start, end in zip(rows.indptr[:-1], rows.indptr[1:], strict=True)]
    for coef, text in zip(table.tolist(), texts, strict=True):
        file.write(f"{' '.join(map(repr, coef))} {text}\n".encode())


def _read_header(file: Any) -> dict[str, list[str]]:
    header: dict[str, list[str]] = {}
    for key, *values in filter(None, map(str.split, iter(file.readline, ""))):
        if key == "SV":
            return header
        if key.startswith("#"):
            continue
        if key not in KEYS and key not in CARRIED_KEYS:
            raise ValueError(f"its header has the unknown key {key[:40]!r}")
        header[key] = values
    raise ValueError("it ends before the line SV")


def _numbers(header: dict[str, list[str]], key: str, count: int) -> Floats:
    values = np.array(header[key], np.float64)
    if values.size != count or not np.isfinite(values).all():
        raise ValueError(f"{key} should have {count} finite values")
    return values


def _read_vectors(text: str, count: int, coefficients: int) -> tuple[Floats, sp.csr_array]:
    """The coefficients, and the vectors with a column for each index from 0."""
    from sklearn.datasets import load_svmlight_file

    lines = [line.split(None, coefficients) for line in text.splitlines() if line.strip()]
    if len(lines) != count:
        raise ValueError(f"it should end with {count} lines of support vectors")
    table = np.array([line[:coefficients] for line in lines], np.float64).reshape(count, coefficients)
    terms = "".join(f"0 {''.join(line[coefficients:])}\n" for line in lines).encode()
    vectors = sp.csr_array(load_svmlight_file(io.BytesIO(terms), zero_based=True)[0])
    if not (np.isfinite(table).all() and np.isfinite(vectors.data).all()):
        raise ValueError("a support vector has a value that isn't finite")
    return table, vectors


def _adopt_classes(svm: Any, header: dict[str, list[str]], classes: int) -> tuple[Counts, Counts, Floats]:
    """Sort the file's classes. Returns their order, and that of the pairs with their signs."""
    listed = _numbers(header, "label", classes).astype(np.int64)
    order = np.argsort(listed)
    pair, sign = _reordered_pairs(order)
    svm.classes_ = listed[order]
    svm.class_weight_ = np.ones(classes)
    svm.probability = "probA" in header
    (svm.probA_, svm.probB_) = np.empty((2, 0))
    if svm.probability:
        svm.probA_ = _numbers(header, "probA", pair.size)[pair]
        svm.probB_ = sign * _numbers(header, "probB", pair.size)[pair]
    return order, pair, sign


def _placed(vectors: Any, kind: Kind, zero_based: bool, n_features: int | None, path: Any) -> tuple[Any, Any, int]:
    """The support vectors' row numbers, the vectors in X's columns, and the number of those."""
    precomputed = kind == Kind.PRECOMPUTED
    base = 0 if zero_based else 1
    columns = vectors[:, [0]].toarray().ravel() - 1 if precomputed else vectors.indices - base
    if columns.min(initial=0) < 0:
        cause = "a row id below 1" if precomputed else "the index 0: pass zero_based=True"
        raise ValueError(f"{path} has {cause}.")
    used = int(columns.max(initial=0)) + 1
    width = used if n_features is None else n_features
    if not used <= width <= MOST_INDICES:
        raise ValueError(f"{path} uses {used:,} columns, but X is to have {min(width, MOST_INDICES):,} at most.")
    if precomputed:
        return columns.astype(np.int32), columns.astype(np.int32), width
    rows = sp.csr_array((vectors.data, columns, vectors.indptr), shape=(vectors.shape[0], width))
    return np.arange(rows.shape[0], dtype=np.int32), rows, width
