"""Whether rows that should be new to an SVM hold its support vectors."""

from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.arrays import to_host
from gpusvm.evaluation.models import Parts, parts_of
from gpusvm.fitting.inputs import checked_matrix, dense
from gpusvm.fitting.model import fitted_of

STANDARD_ERRORS = 3


def holds_support_vectors(parts: Parts, X: Any) -> bool:
    """More of them than duplicates explain. New rows repeat a vector about as often as they repeat one another."""
    svm = parts.final
    if hasattr(svm, "calibrated_classifiers_"):
        return holds_support_vectors(parts_of(svm.calibrated_classifiers_[0].estimator), parts.transform(X))
    if not hasattr(svm, "shape_fit_"):
        return False
    rows = to_host(parts.transform(X))
    if callable(svm.kernel):
        return parts.is_ours and joblib.hash(rows) == joblib.hash(to_host(fitted_of(svm).training_data))
    rows = checked_matrix(rows)
    if svm.kernel == "precomputed":  # Only the training rows' own matrix is symmetric.
        square = dense(rows[svm.support_])[:, svm.support_] if rows.shape[0] >= rows.shape[1] else np.empty((0, 0))
        return len(square) > 2 and bool(np.allclose(square, square.T))
    digests, counts = np.unique(_digests(rows), return_counts=True)
    vectors = np.unique(_digests(svm.support_vectors_))
    repeated = min((counts[counts > 1].sum() + 2) / counts.sum(), 1)  # One more pair allows for the luck of few rows.
    expected = repeated * vectors.size
    return bool(np.isin(vectors, digests).sum() > expected + STANDARD_ERRORS * np.sqrt(expected * (1 - repeated)) + 1)


@np.errstate(over="ignore")
def _digests(rows: Any) -> NDArray[np.uint64]:
    """Equal for rows that are equal in float32, which hides a transformer's rounding. A zero adds nothing."""
    factors = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64) | np.uint64(1)
    if not sp.issparse(rows):
        return np.einsum("ij,j->i", (rows.astype(np.float32) + 0).view(np.uint32), factors)
    bits = (rows.data.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
    return sp.csr_array((bits, rows.indices, rows.indptr), rows.shape) @ factors
