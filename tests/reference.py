"""Data and float64 NumPy references that share no code with gpusvm."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.metrics import pairwise_kernels

KERNELS = ["linear", "poly", "rbf", "sigmoid", "exponential"]


def blobs(rows, classes=2, columns=6, seed=0):
    """Overlapping classes with a little label noise, so that a fit has free and bounded support vectors."""
    shape = {"n_informative": min(columns, 5), "n_redundant": 0, "n_clusters_per_class": 1, "n_classes": classes}
    return make_classification(rows, columns, **shape, flip_y=0.05, random_state=seed)


def wave(rows, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] / 2 + rng.normal(0, 0.2, rows)


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def gram(A, B, kernel="rbf", gamma=1.0, coef0=0.0, degree=3, **_):
    A, B = dense(A).astype(float), dense(B).astype(float)
    if kernel == "tanimoto":
        union = np.square(A).sum(axis=1)[:, None] + np.square(B).sum(axis=1) - A @ B.T
        return np.divide(A @ B.T, union, out=np.ones(union.shape), where=union > 0)
    if kernel == "intersection":
        return np.minimum(A[:, None], B).sum(axis=2)
    if kernel in ("cosine", "laplacian", "chi2"):
        return pairwise_kernels(A, B, kernel, filter_params=True, gamma=gamma)
    if kernel in ("rbf", "exponential"):
        return np.exp(-gamma * cdist(A, B, "sqeuclidean" if kernel == "rbf" else "euclidean"))
    affine = gamma * (A @ B.T) + coef0
    return A @ B.T if kernel == "linear" else affine**degree if kernel == "poly" else np.tanh(affine)
