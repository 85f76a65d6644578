"""A model with fewer support vectors.

Vectors are chosen greedily, and their coefficients are fitted by least squares to the model's own values. The *points*
of that fit are the support vectors and half of the distinct rows of X. The other half measure the error.
"""

import copy
import heapq
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import OutlierMixin, RegressorMixin, is_regressor
from sklearn.pipeline import Pipeline

from gpusvm.backends.arrays import to_host
from gpusvm.backends.kernel import Form, Kind
from gpusvm.backends.numpy_votes import winners
from gpusvm.backends.protocol import Counts, Floats, Matrix
from gpusvm.compression.least_squares import best_first, solve
from gpusvm.compression.stand_ins import first_twins, stand_ins
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.gram import kernel_matrix
from gpusvm.estimators.threshold import Threshold, split_threshold
from gpusvm.fitting import inputs
from gpusvm.fitting.functions import Record
from gpusvm.fitting.model import KernelModel, fitted_of, install, with_known_values
from gpusvm.fitting.packing import packed
from gpusvm.messages import argument
from gpusvm.sklearn_private import Interval, _num_samples, _safe_indexing, validate_params

# These bound the memory: the least squares hold a float64 for each point and chosen vector.
MOST_POINTS = 16_384
MOST_VECTOR_POINTS = MOST_POINTS * 4 // 5  # those that are support vectors
MOST_VECTORS = 4096
MOST_ROWS = 40_000  # of X
MOST_VALUES = 1 << 26  # of the functions, on those rows
WORTHWHILE_SHARE = 0.8  # of the vectors. A model that needs more stays whole.
GROWTH = 1.2  # from one size that is tried to the next
MANY_FUNCTIONS = 100  # Beyond these a try takes so long that the sizes double instead.
STANDARD_ERRORS = 3  # by which the measured error must be under `max_error`, so that it holds on new rows
CLASS_FACTOR = 10  # times `max_error`: the share of its own size that a class may lose and gain, however rare it is
# Noise that leaves scores a correlation of ρ takes an AUC of Φ(z) to Φ(ρz), which is about zφ(z)(1 − ρ) less.
AUC_PER_CORRELATION = 0.25  # the most that zφ(z) can be
COMMON_SHARE = 0.05  # of X. A row that is repeated so often will come again, so the fit may see it.
WITHOUT_PEAKS = Form.SUM, Form.POWER, Form.TANH, Form.ANGLE  # kernels that don't fall off with distance


@validate_params(
    {
        "max_error": [Interval(Real, 0, 1, closed="left")],
        "max_vectors": [Interval(Integral, 1, None, closed="left"), None],
    },
    prefer_skip_nested_validation=True,
)
def compress(model: Any, X: Any, max_error: float = 0.01, *, max_vectors: int | None = None) -> Any:
    """A model with fewer support vectors, which predicts sooner and nearly the same.

    Parameters
    ----------
    model : estimator, Pipeline or the result of `choose_threshold`
        Fitted. It isn't changed. If its SVM has `verbose=True`, a bar shows the progress.
    X : what the model predicts from
        Rows like those that it will meet, such as its training rows. They need no labels. Up to half of them are kept
        out of the refit, and measure the error.
    max_error : float, default=0.01
        The share of the labels that may change or, in a regression, the mean squared change as a share of the
        predictions' variance. With several targets it holds for each. No class may change by over ten times
        that share of its own rows, and the scores keep their order so well that an AUC falls by about
        `max_error` at most.
    max_vectors : int, optional
        A number of vectors, in place of `max_error`. The result has at most 4,096, unless it is whole.

    Returns
    -------
    A model of the same kind
        Its `compression_error_` is the smallest `max_error` that the measured rows meet. It isn't an optimum, so its
        `kkt_gap_` is NaN. Where too few vectors can go, it is the whole model, with a warning.

    Examples
    --------
    >>> import gpusvm
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(5000, noise=0.3, random_state=0)
    >>> model = gpusvm.SVC().fit(X, y)
    >>> small = gpusvm.compress(model, X)
    >>> small.support_.size < model.support_.size / 20, small.compression_error_ < 0.01
    (True, True)
    """
    from tqdm.auto import tqdm

    inner, threshold = split_threshold(model)
    svm, X = _svm_and_rows(inner, to_host(X))
    fitted = fitted_of(svm)
    fewest = max(np.unique(fitted.segment).size, 1)
    if max_vectors and max_vectors < fewest:
        raise ValueError(
            f"Each of the model's {fewest} classes needs a vector, so "
            + argument("max_vectors", max_vectors)
            + " is too few."
        )
    rows = _divided(svm, X)
    checks = [_Check(svm, threshold, test, rows) for test in rows.tests]
    most = min(max_vectors or int(WORTHWHILE_SHARE * fitted.support.size), MOST_VECTORS)
    cause: str = "no smaller one was shown to be within " + argument("max_error", float(max_error))
    sizes = _sizes(fewest, most, GROWTH if fitted.intercept.size <= MANY_FUNCTIONS else 2)
    if max_vectors:
        cause = "it has no more than " + argument("max_vectors", max_vectors)
        sizes = [most] if max_vectors < fitted.support.size else []
    elif not all(check.is_within(max_error, fitted) for check in checks):  # Even no change at all would prove nothing.
        cause += f". Of the rows of X, {rows.repeats.size:,} distinct ones measured the error, which is too few"
        cause += " in all or for the rarest class"
        sizes = []

    with tqdm(total=most, unit="vector", disable=not (svm.verbose and sizes)) as bar:
        for result in _smaller_models(svm, rows, sizes, bar):
            if max_vectors or all(check.is_within(max_error, result) for check in checks):
                error = max(max(check.errors(result, 0)) for check in checks)
                result = replace(result, kept_vectors=packed(result.kept_vectors), compression_error=error)
                bar.total = bar.n
                break
        else:
            message = f"The model is kept whole, with its {fitted.support.size:,} vectors: " + cause + "."
            warnings.warn(message, stacklevel=3)
            result = replace(fitted, compression_error=fitted.compression_error or 0.0)
    compressed = _holding(inner, result)
    return showing_error(threshold.applied_to(compressed) if threshold else compressed)


class _ShowsError:
    """For a Pipeline. The error is read from its SVM, so it goes when that is fitted again."""

    @property
    def compression_error_(self) -> float:
        return _steps_of(self)[-1].compression_error_

    def __reduce__(self) -> tuple[Any, ...]:
        return showing_error, (type(self).__bases__[1]([]),), self.__getstate__()


@cache
def compressed_class(kind: type) -> type:
    """The class of a compressed Pipeline, whichever library's that is."""
    return type(kind.__name__, (_ShowsError, kind), {"__module__": kind.__module__})


def showing_error(model: Any) -> Any:
    """Give what wraps a compressed SVM its `compression_error_`."""
    inner, threshold = split_threshold(model)
    if threshold:  # It holds a frozen model.
        model.compression_error_ = _steps_of(inner)[-1].compression_error_
    elif isinstance(model, Pipeline) and not isinstance(model, _ShowsError):
        model.__class__ = compressed_class(model.__class__)
    return model


def _steps_of(model: Any) -> list[Any]:
    """Those that a prediction passes through, in order. A sampler acts only in `fit`."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in _steps_of(step)]
    return [] if model in (None, "passthrough") or hasattr(model, "fit_resample") else [model]


def _svm_and_rows(model: Any, X: Any) -> tuple[BaseSVM, Any]:
    """The SVM that ends a model, and a shuffled sample of X as it arrives there."""
    steps = _steps_of(model)
    if not isinstance(svm := steps.pop(), BaseSVM):
        hint = " Pass its best_estimator_." * hasattr(svm, "best_estimator_")
        hint += " That is scikit-learn's: convert it with from_sklearn." * hasattr(svm, "support_vectors_")
        raise TypeError(
            f"compress takes one of gpusvm's estimators, or a Pipeline that ends in one, not {svm!r}.{hint}"
        )
    if (count := _num_samples(X)) < 2:
        raise ValueError("compress needs at least two rows of X, and a few thousand to measure a small error.")
    most = min(MOST_ROWS, max(MOST_VALUES // fitted_of(svm).intercept.size, 2))
    X = _safe_indexing(X.tocsr() if sp.issparse(X) else X, np.random.default_rng(0).permutation(count)[:most])
    for step in steps:
        X = step.transform(X)
    return svm, X


def _holding(model: Any, result: KernelModel) -> Any:
    """A copy of an estimator or a Pipeline, whose SVM has this model."""
    twin = copy.copy(model)
    if isinstance(model, Pipeline):
        *head, (name, last) = model.steps
        twin.steps = [*copy.deepcopy(head), (name, _holding(last, result))]
    else:
        install(twin, result)
    return twin


class _Rows(NamedTuple):
    """For a precomputed or callable kernel, a row holds its values against the vectors."""

    points: Matrix
    values: Floats  # the model's, at the points
    tests: list[Matrix]  # forms of the same rows, of which the worst counts
    repeats: Counts  # how often each of those is in X


def _divided(svm: BaseSVM, X: Any) -> _Rows:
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
    return _Rows(points, _values(svm, model, points), tests, repeats[halves[0]])


def _values(svm: BaseSVM, model: KernelModel, rows: Matrix) -> Floats:
    """Of the estimator's own model, or of one that has some of its vectors."""
    if model.kernel.kind == Kind.PRECOMPUTED:
        return rows[:, np.isin(fitted_of(svm).support, model.support)] @ model.coef + model.intercept
    return model.on(svm._prediction_backend(rows)).evaluate(rows)


def _classes_of(model: KernelModel, values: Floats) -> tuple[Counts, Counts, Counts]:
    """Each function's two classes, each vector's class and each row's. All are 0 unless several pairs vote.

    A pair matters only at its own classes' rows, and LIBSVM's layout gives it only their vectors.
    """
    pairs = model.scheme.segments()
    if len(pairs) > 1 and pairs.max() > 0:
        return pairs, model.segment.astype(int), winners(values, pairs.max() + 1).astype(int)
    return np.zeros_like(pairs), np.zeros(model.segment.size, int), np.zeros(len(values), int)


class _Check:
    """How far a smaller model is from the estimator's own, on rows that its fit hasn't seen."""

    def __init__(self, svm: BaseSVM, threshold: Threshold | None, test: Matrix, rows: _Rows) -> None:
        self.svm = svm
        self.threshold = threshold
        self.test = test
        self.repeats = rows.repeats
        self.values = _values(svm, fitted_of(svm), test)
        self.answers = self._answers(self.values)
        self.all_answers = np.vstack([self.answers, self._answers(rows.values)])
        self.pairs, _, self.winner = _classes_of(fitted_of(svm), self.values)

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


def _sizes(fewest: int, most: int, growth: float) -> list[int]:
    sizes = []
    while most >= fewest:
        sizes.append(most)
        most = int(most / growth)
    return sizes[::-1]


def _smaller_models(svm: BaseSVM, rows: _Rows, sizes: list[int], bar: Any) -> Iterator[KernelModel]:
    """One of each size, until no vector adds anything. Each class orders its own vectors, and the gains merge them."""
    model = fitted_of(svm)
    vectors = model.vectors
    pairs, owner, winner = _classes_of(model, rows.values)

    def columns(which: Counts, points: Matrix) -> Floats:
        if model.kernel.kind == Kind.PRECOMPUTED:
            return points[:, which].T.astype(np.float64)
        kernel = model.kernel._asdict()
        name = kernel.pop("kind").name.lower()
        return kernel_matrix(vectors[which], points, kernel=name, **kernel, device=svm.device, n_jobs=svm.n_jobs)

    chosen = np.unique(model.segment, return_index=True)[1]  # A class without a vector would count as absent.
    orders = []
    for label in np.unique(winner) if sizes else []:
        own = winner == label
        targets = rows.values[np.ix_(own, (pairs == label).any(axis=1))]
        candidates = np.setdiff1d(np.flatnonzero(owner == label), chosen)
        columns_of = partial(columns, points=rows.points[own])
        orders.append(best_first(columns_of, candidates, targets, _weights(svm, targets), sizes[-1]))
    order = heapq.merge(*orders, reverse=True)
    for size in sizes:
        for _, vector in islice(order, size - chosen.size):
            chosen = np.insert(chosen, chosen.searchsorted(vector), vector)
            bar.update(chosen.size - bar.n)
        yield _refitted(svm, chosen, columns(chosen, rows.points), rows.values)
        if chosen.size < size:
            return


def _weights(svm: BaseSVM, values: Floats) -> Floats:
    """A label changes only near a boundary, so the points that are further from one weigh less."""
    if isinstance(svm, RegressorMixin):
        return np.ones(len(values))
    distance = np.abs(values).min(axis=1)
    return 1 / np.hypot(1, distance / (np.median(distance) or 1))


def _refitted(svm: BaseSVM, chosen: Counts, columns: Floats, values: Floats) -> KernelModel:
    """The model with these vectors that is nearest to the values."""
    model = fitted_of(svm)
    pairs, owner, winner = _classes_of(model, values)
    owner = owner[chosen]
    intercept = model.intercept.copy()
    blocks = []
    for functions in np.arange(len(pairs)).reshape(len(pairs) if pairs.any() else 1, -1):
        first, second = pairs[functions[0]]
        used = np.flatnonzero((owner == first) | (owner == second))
        own = np.flatnonzero((winner == first) | (winner == second))
        targets = values[own[:, None], functions]
        coef = np.zeros((used.size, functions.size))
        if own.size:
            weight = _weights(svm, targets)
            design = np.vstack([columns[used[:, None], own], np.ones(own.size)])
            design *= weight
            # Far from all vectors only the intercept is left, and a row there must stay an outlier.
            design[-1] *= not isinstance(svm, OutlierMixin)
            table = solve(design, (targets - intercept[functions]) * weight[:, None])
            coef = table[:-1]
            intercept[functions] += table[-1]
        blocks.append((coef.ravel(), used.repeat(functions.size), np.tile(functions, used.size)))
    coef, vector, function = map(np.concatenate, zip(*blocks, strict=True))
    return replace(
        model,
        kept_vectors=model.vectors[chosen],
        coef=sp.csr_array((coef, (vector, function)), (chosen.size, intercept.size)),
        intercept=intercept,
        record=Record.unknown(intercept.size)._replace(epsilon=model.record.epsilon),
        support=model.support[chosen],
        segment=model.segment[chosen],
        squared_norm=None,
        unfinished_job=None,
        sample_rows=None,
        progress=None,
    )
