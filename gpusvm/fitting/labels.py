"""Targets, and the layout of coefficients by class."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_array, column_or_1d

from gpusvm.backends.numpy_votes import pairs_of
from gpusvm.backends.protocol import Floats, Indices
from gpusvm.messages import argument

# With more rows than this, classes that average under two rows are taken for a regression target.
FEW_ROWS = 100
USE_SVR = "To predict a quantity, use " + argument("estimator", text="SVR") + "."


def checked_column(y: Any, count: int, estimator: Any) -> NDArray[Any]:
    name = type(estimator).__name__
    if y is None:
        raise ValueError(f"This {name} estimator requires y to be passed, but the target y is None.")
    is_vector = type(y) is np.ndarray and y.ndim == 1
    # scikit-learn's checks take a tenth of a small fit's time.
    if not (is_vector and (y.dtype.kind in "biuU" or (y.dtype.kind == "f" and np.isfinite(y).all()))):
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, estimator_name=name, input_name="y")
    return _of_length(y, count)


def _of_length(y: NDArray[Any], count: int) -> NDArray[Any]:
    if len(y) != count:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: X has {count}, y has {len(y)}.")
    return y


def as_array(y: Any) -> Any:
    if y is None:
        return None
    return y.toarray() if sp.issparse(y) else np.asarray(y)


def checked_targets(y: Any, count: int, estimator: Any) -> NDArray[Any]:
    """One target as a vector, or several as a table of numbers."""
    table = as_array(y)
    if table is None or table.ndim != 2 or table.shape[1] < 2:
        return checked_column(table if sp.issparse(y) else y, count, estimator)
    return check_array(_of_length(table, count), dtype=np.float64, order="C", estimator=estimator, input_name="y")


def column_count(y: NDArray[Any]) -> int:
    return y.shape[1] if y.ndim == 2 else 1


def of_shape(y: Any, shape: tuple[int, ...], estimator: Any) -> NDArray[Any]:
    """y, which must have the shape of a model's values."""
    y = (checked_column if len(shape) == 1 else checked_targets)(y, shape[0], estimator)
    if y.shape != shape:
        raise ValueError(f"The model has {shape[1]} targets, but y has shape {y.shape}.")
    return y


def indicators(table: Floats) -> Indices:
    if (other := table[(table != 0) & (table != 1)]).size:
        raise ValueError(
            f"A classifier takes several columns of y only if they hold 0 and 1, a column for each label, but y has "
            f"{other[0]:g}. For several columns of classes, use scikit-learn's MultiOutputClassifier."
        )
    return table.astype(np.int32)


def encode(y: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """The sorted classes, and each row's place among them."""
    if y.dtype.kind == "f" and (y != np.floor(y)).any():
        raise ValueError("Unknown label type: continuous. A classifier needs discrete classes. " + USE_SVR)
    if y.dtype.kind not in "biufU":
        check_classification_targets(y)
    classes, label = np.unique(y, return_inverse=True)
    if classes.size < 2:
        raise ValueError(f"The number of classes has to be greater than one; got {classes.size} class")
    if y.size > FEW_ROWS and 2 * classes.size > y.size:
        raise ValueError(f"y has {classes.size} distinct labels in {y.size} rows, like a regression target. " + USE_SVR)
    return classes, label.astype(np.int32)


def places(y: NDArray[Any], classes: NDArray[Any]) -> Indices:
    """Each label's place among a model's classes."""
    seen, inverse = np.unique(y, return_inverse=True)
    known = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in seen.tolist() if label not in known]:
        raise ValueError(f"y has labels that the model wasn't trained on, such as {unknown[0]!r}.")
    return np.array([known[label] for label in seen.tolist()], np.int32)[inverse]


def class_weights(class_weight: Any, classes: NDArray[Any], label: Indices, weight: Floats) -> Floats:
    """Balanced classes have equal sums of their rows' weights. A class with no weight has no part in that."""
    if class_weight is None:
        return np.ones(classes.size)
    if class_weight == "balanced":
        sums = np.bincount(label, weight, classes.size)
        return np.divide(sums.sum(), np.count_nonzero(sums) * sums, out=np.ones(sums.size), where=sums > 0)
    weights = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, but it is {class_weight!r}.")
    return weights


def pair_coefficients(coef: sp.csr_array, label: Indices, n_classes: int) -> Floats:
    """LIBSVM's layout, (classes − 1, vectors): each vector's coefficients against the other classes, in their order."""
    if n_classes == 2:
        return coef.toarray().T
    first, second = (side.astype(np.int32)[coef.indices] for side in pairs_of(n_classes))
    vector = np.arange(label.size, dtype=np.int32).repeat(np.diff(coef.indptr))
    line = np.where(label[vector] == first, second - 1, first)
    table = np.zeros((n_classes - 1, label.size))
    table[line, vector] = coef.data
    return table


def coefficients_by_pair(table: Floats, label: Indices, n_classes: int) -> sp.csr_array:
    """The inverse of `pair_coefficients`."""
    line, vector = np.nonzero(table)
    own = label[vector].astype(np.int64)
    other = line + (line >= own)
    first, second = np.minimum(own, other), np.maximum(own, other)
    pair = first * (2 * n_classes - first - 1) // 2 + second - first - 1
    return sp.csr_array((table[line, vector], (vector, pair)), shape=(label.size, n_classes * (n_classes - 1) // 2))
