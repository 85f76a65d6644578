"""Real data sets: how they are read and prepared."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_svmlight_files, load_wine
from sklearn.preprocessing import StandardScaler, minmax_scale, normalize, scale

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")  # from the package dataset-fashion-mnist
FASHION_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
TEST_ROWS = 20_000  # larger test sets are sampled, or predicting would take some peers longer than fitting
DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".xz": lzma.decompress,
    ".bz2": bz2.decompress,
    ".gz": gzip.decompress,
}


class Folders(NamedTuple):
    libsvm: Path | None = None
    fashion: Path | None = None  # by default `libsvm` if the files are there, else Debian's


@dataclass(frozen=True)
class Data:
    X: Any
    y: np.ndarray
    X_test: Any = None
    y_test: np.ndarray | None = None

    def map(self, prepare: Callable[[Any], Any]) -> "Data":
        """The same preparation for the training and the test rows."""
        return replace(self, X=prepare(self.X), X_test=None if self.X_test is None else prepare(self.X_test))

    def sample(self, rows: int) -> "Data":
        """At most so many training rows and test rows, drawn at random since some files are sorted by class."""
        test = () if self.y_test is None else _sample(self.X_test, self.y_test, rows)
        return Data(*_sample(self.X, self.y, rows), *test)


def _sample(X: Any, y: np.ndarray, rows: int) -> tuple[Any, np.ndarray]:
    kept = np.sort(np.random.default_rng(0).permutation(len(y))[:rows])
    return X[kept], y[kept]


def files(folders: Folders, source: str) -> list[Path]:
    """Of Fashion-MNIST, or else the LIBSVM file `source` and its test set `source`.t if that is there."""
    if source == "fashion":
        gathered = folders.libsvm if folders.libsvm and _find(folders.libsvm, FASHION_FILES[0]) else None
        return [_required(folders.fashion or gathered or DEBIAN_FASHION, name) for name in FASHION_FILES]
    if folders.libsvm is None:
        raise FileNotFoundError(f"Give --data, a folder that holds the file {source}. See `python -m bench cases`.")
    return list(filter(None, [_required(folders.libsvm, source), _find(folders.libsvm, f"{source}.t")]))


def _find(folder: Path, name: str) -> Path | None:
    return next(filter(Path.is_file, (folder / (name + suffix) for suffix in ("", *DECOMPRESS))), None)


def _required(folder: Path, name: str) -> Path:
    if (path := _find(folder, name)) is None:
        raise FileNotFoundError(f"{folder} has no file {name}, plain or compressed. See `python -m bench cases`.")
    return path


def _contents(path: Path) -> bytes:
    return DECOMPRESS.get(path.suffix, bytes)(path.read_bytes())


@lru_cache(maxsize=1)  # cases that share a file follow one another
def sparse(folders: Folders, name: str) -> Data:
    X, y, *test = load_svmlight_files([BytesIO(_contents(path)) for path in files(folders, name)], zero_based=False)
    return Data(X, y, *(_sample(test[0], test[1], TEST_ROWS) if test else ())).map(_with_short_indices)


def _with_short_indices(X: Any) -> Any:
    """scikit-learn's SVMs refuse the 64-bit indices that its reader gives."""
    return type(X)((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)


def dense(folders: Folders, name: str) -> Data:
    return sparse(folders, name).map(lambda X: X.toarray())


def joined(folders: Folders, *names: str) -> tuple[np.ndarray, np.ndarray]:
    """All rows of these files, dense."""
    parts = load_svmlight_files(
        [BytesIO(_contents(_required(folders.libsvm or Path(), name))) for name in names], zero_based=False
    )
    return np.vstack([X.toarray() for X in parts[::2]]), np.concatenate(parts[1::2])


def standardised(folders: Folders, name: str) -> Data:
    data = dense(folders, name)
    return data.map(StandardScaler().fit(data.X).transform)


def scaled_sample(folders: Folders, load: Callable[[Folders], Data], rows: int) -> Data:
    """At most so many training rows in random order, standardised by themselves."""
    data = load(folders)
    picks = np.random.default_rng(0).permutation(len(data.y))[:rows]
    X = data.X[picks]
    return Data(StandardScaler().fit_transform(X), data.y[picks])


def regression(folders: Folders, name: str) -> Data:
    """The targets are standardised too."""
    data = standardised(folders, name)
    return Data(data.X, scale(data.y))


def news20(folders: Folders) -> Data:
    return sparse(folders, "news20").map(lambda counts: normalize(counts.log1p()))


def covtype(folders: Folders, rows: int) -> Data:
    """Class 2 against the rest, with the whole file's columns scaled to [0, 1]. Unused rows are the test set."""
    whole = dense(folders, "covtype")
    X = minmax_scale(whole.X)
    y = np.where(whole.y == 2, 1, -1)
    train, test, _ = np.split(np.random.default_rng(0).permutation(len(y)), [rows, rows + TEST_ROWS])
    return Data(X[train], y[train], X[test], y[test]) if test.size else Data(X[train], y[train])


def _images(folders: Folders) -> Data:
    # An idx file's header is a 4-byte type, then 4 bytes a dimension.
    contents = zip(map(_contents, files(folders, "fashion")), (16, 8, 16, 8), strict=True)
    X, y, X_test, y_test = (np.frombuffer(content, np.uint8, offset=header) for content, header in contents)
    return Data(X.reshape(y.size, -1), y.astype(np.int64), X_test.reshape(y_test.size, -1), y_test.astype(np.int64))


def fashion(folders: Folders, rows: int) -> Data:
    data = _images(folders)
    return replace(data, X=data.X[:rows], y=data.y[:rows]).map(lambda pixels: pixels / 255)


def garments(folders: Folders, classes: tuple[int, int], rows: int) -> Data:
    """Two classes of Fashion-MNIST."""
    data = _images(folders)
    assert data.y_test is not None
    train = np.flatnonzero(np.isin(data.y, classes))[:rows]
    test = np.isin(data.y_test, classes)
    return Data(data.X[train], data.y[train], data.X_test[test], data.y_test[test]).map(lambda pixels: pixels / 255)


def embeddings(folders: Folders, rows: int, columns: int = 768, targets: int = 1) -> Data:
    """Shaped like a network's output: float32 random features of each image's top half, scaled to length 1.

    The target is the mean brightness of the bottom half. Several targets each take a part of that half.
    """
    top, bottom = np.hsplit(_images(folders).X[:rows] / 255, 2)
    features = np.maximum((top - top.mean(axis=0)) @ np.random.default_rng(0).normal(size=(top.shape[1], columns)), 0)
    y = np.column_stack([part.mean(axis=1) for part in np.array_split(bottom, targets, axis=1)])
    return Data(normalize(features).astype(np.float32), scale(y).squeeze())


def bundled(name: str, rows: int | None = None) -> Data:
    """One of scikit-learn's own sets, unscaled. `rows` are drawn from it, with noise of 0.3 of each column's spread."""
    if name == "wine":  # its first column, from the others
        table = load_wine().data
        X = table[:, 1:]
        y = table[:, 0]
    else:
        X, y = load_breast_cancer(return_X_y=True) if name == "cancer" else load_diabetes(return_X_y=True, scaled=False)
    if rows is None:
        return Data(X, y)
    rng = np.random.default_rng(0)
    picks = rng.integers(y.size, size=rows)
    return Data(X[picks] + 0.3 * X.std(axis=0) * rng.normal(size=(rows, X.shape[1])), y[picks])
