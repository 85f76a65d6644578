"""Seeded data of any size, for benchmarks that need no download."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import normalize, scale

from bench.datasets import Data

LATENT = 8  # like real data, the rows lie near a space of few dimensions


def _total(rows: int) -> int:
    """The training rows and the test rows."""
    return rows + min(rows, 10_000)


def _split(X: Any, y: np.ndarray, rows: int) -> Data:
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


def clusters(rows: int, columns: int, classes: int = 2, per_class: int = 50) -> Data:
    """Overlapping Gaussian clusters, `per_class` of them a class. Distances don't grow with `columns`."""
    random = np.random.default_rng(0)
    count = _total(rows)
    latent = min(LATENT, columns)
    centres = random.normal(size=(classes * per_class, latent))
    basis = np.linalg.qr(random.normal(size=(columns, latent)))[0]
    cluster = random.integers(len(centres), size=count)
    X = random.normal(centres[cluster], 0.5) @ basis.T
    X += random.normal(scale=0.3 / np.sqrt(columns), size=X.shape)
    return _split(X, cluster % classes, rows)


def documents(rows: int, columns: int, classes: int = 2, words: int = 60) -> Data:
    """Sparse word counts of unit length, by Zipf's law. A tenth of a row's words are typical of its class."""
    random = np.random.default_rng(0)
    count = _total(rows)
    y = random.integers(classes, size=count)
    rank = (columns ** random.random((count, words))).astype(np.int64)
    typical = random.random(rank.shape) < 0.1
    word = (rank + typical * (y[:, None] + 1) * (columns // (classes + 1))) % columns
    counts = sp.csr_matrix((np.ones(word.size), (np.arange(word.size) // words, word.ravel())), (count, columns))
    return _split(normalize(counts.log1p()), y, rows)


def collisions(rows: int) -> Data:
    """Shaped like SUSY or HIGGS: 28 related columns, and labels so noisy that many rows are support vectors."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(rows, 10))
    derived = np.tanh(causes @ random.normal(size=(10, 18)) / 3) + 0.3 * random.normal(size=(rows, 18))
    a, b, c, d, e = causes.T[:5]
    signal = a + b * c + 0.7 * (d**2 - 1) + np.sin(2 * e) + 1.5 * random.normal(size=rows)
    return Data(scale(np.hstack([causes, derived])), np.where(signal > 0, 1, -1))


def surface(rows: int, columns: int) -> Data:
    """Friedman's first regression problem, with noise, standardised."""
    X, y = make_friedman1(_total(rows), columns, noise=1.0, random_state=0)
    return _split(scale(X), scale(y), rows)
