"""The rows that a smaller model is fitted on, and those that measure how far it is from the whole one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from sklearn.base import is_regressor
from sklearn.neighbors import NearestNeighbors

from gpusvm.backends.kernel import Form, Kind
from gpusvm.backends.numpy_votes import winners
from gpusvm.backends.protocol import Counts, Floats, Matrix
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.threshold import Threshold
from gpusvm.fitting import inputs
from gpusvm.fitting.model import KernelModel, fitted_of, with_known_values

# These bound the memory: the least squares hold a float64 for each point and chosen vector.
MOST_POINTS = 16_384
MOST_VECTOR_POINTS = MOST_POINTS * 4 // 5  # those that are support vectors
STANDARD_ERRORS = 3  # by which the measured error must be under `max_error`, so that it holds on new rows
CLASS_FACTOR = 10  # times `max_error`: the share of its own size that a class may lose and gain, however rare it is
# Noise that leaves scores a correlation of ρ takes an AUC of Φ(z) to Φ(ρz), which is about zφ(z)(1 − ρ) less.
AUC_PER_CORRELATION = 0.25  # the most that zφ(z) can be
COMMON_SHARE = 0.05  # of X. A row that is repeated so often will come again, so the fit may see it.
WITHOUT_PEAKS = Form.SUM, Form.POWER, Form.TANH, Form.ANGLE  # kernels that don't fall off with distance
NEIGHBOURS = 3  # of a row, from which those two are drawn
STEP = 0.5**0.5  # of their difference, which has twice the variance of one of them
SEARCHED = 4096  # rows among which neighbours are sought, so that the time stays linear
DIRECTIONS = 6  # onto which rows are projected, to find twins
PROBES = 100  # rows that show the usual distance to the next. They are so few that most have no twin among them.
TWIN_SHARE = 0.15  # of that distance. Rounding, or measuring the same subject again, moves a row by less.


class DividedRows(NamedTuple):
    """For a precomputed or callable kernel, a row holds its values against the vectors."""

    points: Matrix
    values: Floats  # the model's, at the points
    tests: list[Matrix]  # forms of the same rows, of which the worst counts
    repeats: Counts  # how often each of those is in X


def divided(svm: BaseSVM, X: Any) -> DividedRows:
    """A row and its twins count as one, or the fit would have seen the rows that measure it."""
    model = fitted_of(svm)
    if model.kernel.kind == Kind.PRECOMPUTED:
        X, own = (
            (inputs.checked_matrix(X, svm), model) if model.training_data is None else svm._against_vectors(X, model)
        )
        X = X[:, own.vectors]
        vectors = X[:0]
    else:
        like_vectors: Any = sp.csr_array if model.is_sparse else inputs.dense
        vectors, X = (like_vectors(own).astype(np.float64) for own in (model.vectors, inputs.checked_matrix(X, svm)))
    of_vector, of_row = np.split(first_twins(inputs.stacked([vectors, X])), [vectors.shape[0]])
    _, distinct, repeats = np.unique(of_row, return_index=True, return_counts=True)
    random = np.random.default_rng(0)
    halves = np.array_split(random.permutation(distinct.size), 2)
    test, rest = (distinct[half] for half in halves)
    is_vector = of_row < vectors.shape[0]
    tests = [X[test]]
    others = X[rest]
    if model.kernel.description.form in WITHOUT_PEAKS:
        # The largest errors are at the outermost rows, which only a row that the fit hasn't seen can show.
        is_rare = repeats[halves[0]] < COMMON_SHARE * of_row.size
        vectors = vectors[~np.isin(of_vector, of_row[test[is_rare]])]
        if is_regressor(svm) and model.kernel.kind == Kind.POLY:  # Some new rows lie beyond all of X.
            tests.append(2 * X[test] if model.is_sparse else 2 * X[test] - X.mean(axis=0))
    elif is_vector.any() and rest.size:  # These may be the training rows.
        tests.append(stand_ins(X[test]))
        others = inputs.stacked([others[~is_vector[rest]], stand_ins(others)])
        others = others[random.permutation(others.shape[0])]
    some_vectors = vectors[random.permutation(vectors.shape[0])[:MOST_VECTOR_POINTS]]
    points = inputs.stacked([some_vectors, others])[:MOST_POINTS]
    points = points if points.shape[0] else X[test]
    return DividedRows(points, _values(svm, model, points), tests, repeats[halves[0]])


def _values(svm: BaseSVM, model: KernelModel, rows: Matrix) -> Floats:
    """Of the estimator's own model, or of one that has some of its vectors."""
    if model.kernel.kind == Kind.PRECOMPUTED:
        return rows[:, np.isin(fitted_of(svm).support, model.support)] @ model.coef + model.intercept
    return model.on(svm._prediction_backend(rows)).evaluate(rows)


def classes_of(model: KernelModel, values: Floats) -> tuple[Counts, Counts, Counts]:
    """Each function's two classes, each vector's class and each row's. All are 0 unless several pairs vote.

    A pair matters only at its own classes' rows, and LIBSVM's layout gives it only their vectors.
    """
    pairs = model.scheme.segments()
    if len(pairs) > 1 and pairs.max() > 0:
        return pairs, model.segment.astype(int), winners(values, pairs.max() + 1).astype(int)
    return np.zeros_like(pairs), np.zeros(model.segment.size, int), np.zeros(len(values), int)


class Check:
    """How far a smaller model is from the estimator's own, on rows that its fit hasn't seen."""

    def __init__(self, svm: BaseSVM, threshold: Threshold | None, test: Matrix, rows: DividedRows) -> None:
        self.svm = svm
        self.threshold = threshold
        self.test = test
        self.repeats = rows.repeats
        self.values = _values(svm, fitted_of(svm), test)
        self.answers = self._answers(self.values)
        self.all_answers = np.vstack([self.answers, self._answers(rows.values)])
        self.pairs, _, self.winner = classes_of(fitted_of(svm), self.values)

    def _answers(self, values: Floats) -> Any:
        model = with_known_values(self.svm, values, values)
        return (self.threshold.applied_to(model) if self.threshold else model).predict(values).reshape(len(values), -1)

    def is_within(self, max_error: float, small: KernelModel) -> bool:
        return all(error <= max_error for error in self.errors(small, STANDARD_ERRORS))

    def errors(self, small: KernelModel, margin: float) -> Iterator[float]:
        """All that `max_error` bounds, each with a margin of so many standard errors."""
        is_own = small is fitted_of(self.svm)
        values = self.values if is_own else _values(self.svm, small, self.test)
        for new, old, known in zip(self._answers(values).T, self.answers.T, self.all_answers.T, strict=True):
            if is_regressor(self.svm):
                yield _mean(_squared_change(new, old), self.repeats, margin)
                continue
            # No change in n rows leaves room for a rate of 3/n, with a margin of 3.
            yield _mean(new != old, self.repeats, margin) + margin / len(old)
            for label in np.unique(known):
                changes = np.sum((new == label) != (old == label))
                yield float(changes + margin * (changes**0.5 + 1)) / max(np.sum(old == label), 1) / CLASS_FACTOR
        if is_own or is_regressor(self.svm):
            return
        for k, (first, second) in enumerate(self.pairs):
            if (own := (self.winner == first) | (self.winner == second)).any():
                # The mean is 1 − ρ, for Spearman's rank correlation ρ.
                losses = _squared_change(_ranks(values[own, k]), _ranks(self.values[own, k])) / 2
                yield _mean(losses, self.repeats[own], margin) * AUC_PER_CORRELATION


def _ranks(values: Floats) -> Floats:
    return np.sort(values).searchsorted(values).astype(float)


def _squared_change(new: Floats, old: Floats) -> Floats:
    return np.square(new - old) / max(old.var(), np.finfo(float).tiny)


def _mean(losses: Floats, repeats: Counts, margin: float) -> float:
    """With a margin of so many standard errors. A row's repeats share their loss, so they don't narrow that."""
    shares = repeats / repeats.sum()
    mean = shares @ losses
    return float(mean + margin * np.linalg.norm(shares * (losses - mean)))


def stand_ins(rows: Matrix) -> Matrix:
    """Each row, moved by the difference of two neighbours, within the range of the values.

    Agreement at a training row says nothing about new rows: under a narrow kernel each vector sits on a peak of its
    own, and under a large C the rows keep out of the margin. A stand-in is about as far from them as a new row is.
    A mean of neighbours would drift inwards, where every fit is good.
    """
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, rows.shape[0]), algorithm="brute").fit(rows[:SEARCHED])
    nearest = search.kneighbors(rows, return_distance=False)[:, -NEIGHBOURS:]
    nearest = np.random.default_rng(0).permuted(nearest, axis=1)
    moved = rows + STEP * (rows[nearest[:, 0]] - rows[nearest[:, -1]])
    values = moved.data if sp.issparse(moved) else moved
    np.clip(values, rows.min(), rows.max(), out=values)
    return moved


def first_twins(rows: Matrix) -> Counts:
    """For each row, the first one that is nearly the same. That may be itself."""
    random = np.random.default_rng(0)
    places = rows @ random.normal(size=(rows.shape[1], DIRECTIONS))
    probes = random.permutation(places)[:PROBES]
    usual = np.median(KDTree(probes).query(probes, k=2)[0][:, 1])
    reach = TWIN_SHARE * usual + 1e-12 * np.abs(places).max()
    tree = KDTree(places)
    first = np.arange(len(places))
    for row in np.flatnonzero(np.isfinite(tree.query(places, k=2, distance_upper_bound=reach)[0][:, 1])):
        if first[row] == row:
            near = tree.query_ball_point(places[row], reach)
            first[near] = np.minimum(first[near], row)
    return first
