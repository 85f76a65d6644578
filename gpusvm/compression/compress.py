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
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.pipeline import Pipeline

from gpusvm.backends.arrays import to_host
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Counts, Floats, Matrix
from gpusvm.compression.checks import Check, DividedRows, classes_of, divided
from gpusvm.compression.least_squares import best_first, solve
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.gram import kernel_matrix
from gpusvm.estimators.threshold import split_threshold
from gpusvm.fitting.functions import Record
from gpusvm.fitting.model import KernelModel, fitted_of, install, packed
from gpusvm.messages import argument
from gpusvm.sklearn_private import Interval, _num_samples, _safe_indexing, validate_params

MOST_VECTORS = 4096
MOST_ROWS = 40_000  # of X
MOST_VALUES = 1 << 26  # of the functions, on those rows
WORTHWHILE_SHARE = 0.8  # of the vectors. A model that needs more stays whole.
GROWTH = 1.2  # from one size that is tried to the next
MANY_FUNCTIONS = 100  # Beyond these a try takes so long that the sizes double instead.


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
    rows = divided(svm, X)
    checks = [Check(svm, threshold, test, rows) for test in rows.tests]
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


def _sizes(fewest: int, most: int, growth: float) -> list[int]:
    sizes = []
    while most >= fewest:
        sizes.append(most)
        most = int(most / growth)
    return sizes[::-1]


def _smaller_models(svm: BaseSVM, rows: DividedRows, sizes: list[int], bar: Any) -> Iterator[KernelModel]:
    """One of each size, until no vector adds anything. Each class orders its own vectors, and the gains merge them."""
    model = fitted_of(svm)
    vectors = model.vectors
    pairs, owner, winner = classes_of(model, rows.values)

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
    pairs, owner, winner = classes_of(model, values)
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
        progress=None,
    )
