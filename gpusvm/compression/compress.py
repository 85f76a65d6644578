"""A model with fewer support vectors.

Vectors are chosen greedily, and their coefficients are fitted by least squares to the model's own values. The *points*
of that fit are the support vectors and some rows of X. The other rows of X measure the error. Some are vectors too:

- Under a kernel without peaks, those are left out of the points. Its largest errors are at the outermost rows, which
  only a row that the fit hasn't seen can show.
- Under a kernel with peaks, the fit needs them, and they get stand-ins. Those drift away from the boundary, which
  flatters a broad kernel, so the rows are also tried as they are, and the worse result counts.
"""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_outlier_detector, is_regressor
from sklearn.pipeline import Pipeline

from gpusvm.backends.arrays import to_host
from gpusvm.backends.kernel import Form, Kind
from gpusvm.backends.numpy_votes import winners
from gpusvm.backends.protocol import Counts, Floats, Matrix
from gpusvm.compression.least_squares import LeastSquares, extend
from gpusvm.compression.stand_ins import are_among, stacked, without_vectors
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.gram import kernel_matrix
from gpusvm.estimators.threshold import split_threshold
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
MOST_TEST_ROWS = 20_000
MOST_VALUES = 1 << 25  # of the functions, on the test rows
WORTHWHILE_SHARE = 0.8  # of the vectors. A model that needs more stays whole.
# A round adds this share of the vectors so far, within these ends, from a random pool of so many times as many.
ROUND_SHARE = 0.15
ROUND_SIZES = 4, 128
POOL_FACTOR = 4
SMALLEST_POOL = 128
STANDARD_ERRORS = 3  # by which the measured error must be under `max_error`, so that it holds on new rows
CLASS_FACTOR = 10  # times `max_error`: the share of its own size that a class may lose and gain, however rare it is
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
        Fitted. It isn't changed.
    X : what the model predicts from
        Rows like those that it will meet, such as its training rows. They need no labels. Up to half of them are kept
        out of the refit, and measure the error.
    max_error : float, default=0.01
        The share of the labels that may change or, in a regression, the mean squared change as a share of the
        predictions' variance. With several targets it holds for each. No class may change by over ten times
        that share of its own rows.
    max_vectors : int, optional
        A number of vectors, in place of `max_error`. The result has at most 4,096, unless it is whole.

    Returns
    -------
    A model of the same kind
        Its `compression_error_` is the measured error. It isn't an optimum, so its `kkt_gap_` is NaN. Where too few
        vectors can go, it is the whole model, with a warning.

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
    inner, threshold = split_threshold(model)
    heads = []
    svm = inner
    while isinstance(svm, Pipeline):
        heads += [svm[:-1]] if len(svm) > 1 else []
        svm = svm[-1]
    if not isinstance(svm, BaseSVM):
        hint = " Pass its best_estimator_." * hasattr(svm, "best_estimator_")
        hint += " That is scikit-learn's: convert it with from_sklearn." * hasattr(svm, "support_vectors_")
        raise TypeError(
            f"compress takes one of gpusvm's estimators, or a Pipeline that ends in one, not {svm!r}.{hint}"
        )
    fitted = fitted_of(svm)
    if max_vectors and max_vectors < (classes := np.unique(fitted.segment).size):
        raise ValueError(
            f"Each of the model's {classes} classes needs a vector, so "
            + argument("max_vectors", max_vectors)
            + " is too few."
        )
    if (count := _num_samples(X := to_host(X))) < 2:
        raise ValueError("compress needs at least two rows of X, and a few thousand to measure a small error.")
    order = np.random.default_rng(0).permutation(count)
    tested = min(count // 2, MOST_TEST_ROWS, max(MOST_VALUES // fitted.intercept.size, 1))
    X = X.tocsr() if sp.issparse(X) else X
    test, rest = (_safe_indexing(X, rows) for rows in (order[:tested], order[tested : tested + MOST_POINTS]))
    for head in heads:
        test, rest = head.transform(test), head.transform(rest)

    rows = _rows(svm, test, rest)

    def predictions(own: KernelModel, test: Matrix) -> Any:
        answering = with_known_values(svm, test, _values(svm, own, test))
        return (threshold.applied_to(answering) if threshold else answering).predict(test).reshape(tested, -1)

    measured = [(test, predictions(fitted, test)) for test in rows.tests]
    checked = list(measured)
    if is_regressor(svm) and fitted.kernel.kind == Kind.POLY:
        checked.append((far := _stretched(rows.tests[0]), predictions(fitted, far)))

    def is_close(own: KernelModel) -> bool:
        return all(_is_within(max_error, predictions(own, test), old, is_regressor(svm)) for test, old in checked)

    has_enough_rows = is_regressor(svm) or max_error * tested >= STANDARD_ERRORS
    result = None
    if max_vectors and max_vectors < fitted.support.size:
        result = max(_growing(svm, rows, max_vectors), key=lambda own: own.support.size, default=None)
    elif not max_vectors and has_enough_rows:
        sizes = _growing(svm, rows, int(WORTHWHILE_SHARE * fitted.support.size))
        result = next(filter(is_close, sizes), None)
    if result is None:
        cause: str = "it has no more than " + argument("max_vectors", max_vectors)
        if not max_vectors:
            cause = "no smaller one was shown to be within " + argument("max_error", float(max_error))
            cause += f". Of the rows of X, {tested:,} measured the error" + ", which is too few" * (not has_enough_rows)
        warnings.warn(
            f"The model is kept whole, with its {fitted.support.size:,} vectors: " + cause + ".", stacklevel=3
        )
        result = replace(fitted, compression_error=fitted.compression_error or 0.0)
    else:
        losses = (_losses(predictions(result, test), old, is_regressor(svm)) for test, old in measured)
        error = max(own.mean(axis=0).max() for own in losses)
        result = replace(result, kept_vectors=packed(result.kept_vectors), compression_error=float(error))
    compressed = _holding(inner, result)
    if threshold:
        compressed = threshold.applied_to(compressed)
    if not isinstance(compressed, BaseSVM):
        compressed.compression_error_ = result.compression_error
    return compressed


def _holding(model: Any, result: KernelModel) -> Any:
    """A copy of an estimator or a Pipeline, whose SVM has this model."""
    twin = copy.copy(model)
    if isinstance(model, Pipeline):
        *head, (name, last) = model.steps
        twin.steps = [*copy.deepcopy(head), (name, _holding(last, result))]
    else:
        install(twin, result)
    return twin


def _stretched(rows: Matrix) -> Matrix:
    """Twice as far from their middle. Some new rows lie beyond all of X, and there a polynomial's error grows fast."""
    return 2 * rows if sp.issparse(rows) else 2 * rows - rows.mean(axis=0)


def _losses(found: Any, expected: Any, is_regression: bool) -> Floats:
    """For each row and target."""
    if is_regression:
        return np.square(found - expected) / np.maximum(expected.var(axis=0), np.finfo(float).tiny)
    return (found != expected).astype(float)


def _is_within(max_error: float, found: Any, expected: Any, is_regression: bool) -> bool:
    """Whether new rows would be too."""
    losses = _losses(found, expected, is_regression)
    bound = (losses.mean(axis=0) + STANDARD_ERRORS * losses.std(axis=0) / np.sqrt(len(losses))).max()
    if is_regression:
        return bool(bound <= max_error)
    unseen = STANDARD_ERRORS / len(losses)  # No change in n rows leaves room for a rate of 3/n.
    return bool(bound + unseen <= max_error) and _keeps_classes(found, expected, max_error)


def _keeps_classes(found: Any, expected: Any, max_error: float) -> bool:
    """Dropping a rare class altogether would change few labels. One row of any class may change."""
    for new, old in zip(found.T, expected.T, strict=True):
        labels, places = np.unique(np.stack([new, old]), return_inverse=True)
        places = places.reshape(2, -1)
        changes = np.bincount(places[:, new != old].ravel(), minlength=labels.size)
        sizes = np.bincount(places[1], minlength=labels.size)
        if (changes > np.maximum(CLASS_FACTOR * max_error * sizes, 1)).any():
            return False
    return True


class _Rows(NamedTuple):
    """For a precomputed or callable kernel, a row holds its values against the vectors."""

    tests: list[Matrix]  # equally many rows in each
    points: Matrix
    of_vector: Counts  # each vector's place among the points, or −1


def _rows(svm: BaseSVM, test: Any, rest: Any) -> _Rows:
    model = fitted_of(svm)
    vectors = model.vectors
    of_vector = np.full(vectors.shape[0], -1)
    if model.training_data is not None:
        against = (svm._against_vectors(rows, model) for rows in (test, rest))
        test, rest = (values[:, own.vectors] for values, own in against)
        return _Rows([test], rest, of_vector)
    test, rest = (inputs.checked_matrix(rows, svm) for rows in (test, rest))
    if model.kernel.kind == Kind.PRECOMPUTED:
        return _Rows([test[:, vectors]], rest[:, vectors], of_vector)
    random = np.random.default_rng(0)
    like_vectors: Any = sp.csr_array if model.is_sparse else inputs.dense
    vectors, test, rest = (like_vectors(rows).astype(np.float64) for rows in (vectors, test, rest))
    tests = [test]
    is_point = np.ones(of_vector.size, bool)
    if model.kernel.description.form in WITHOUT_PEAKS:
        is_point = ~are_among(vectors, test, random)
    else:
        rest = without_vectors(rest[: MOST_POINTS - min(of_vector.size, MOST_VECTOR_POINTS)], vectors, random)
        if (second := without_vectors(test, vectors, random)) is not test:
            tests.append(second)
    some = random.permutation(np.flatnonzero(is_point))[:MOST_VECTOR_POINTS]
    of_vector[some] = np.arange(some.size)
    return _Rows(tests, stacked(vectors[some], rest[: MOST_POINTS - some.size]), of_vector)


def _values(svm: BaseSVM, model: KernelModel, rows: Matrix) -> Floats:
    """Of the estimator's own model, or of one that has some of its vectors."""
    if model.kernel.kind == Kind.PRECOMPUTED:
        return rows[:, np.isin(fitted_of(svm).support, model.support)] @ model.coef + model.intercept
    return model.on(svm._prediction_backend(rows)).evaluate(rows)


def _fits(svm: BaseSVM, rows: _Rows, most: int) -> Iterator[LeastSquares]:
    """One for all the functions, or one for each pair of classes.

    A pair may use only its own classes' vectors, or the formats of LIBSVM and ONNX couldn't hold it.
    """
    model = fitted_of(svm)
    values = _values(svm, model, rows.points)
    pairs = model.scheme.segments()
    groups = [(np.arange(len(pairs)), np.arange(len(values)), np.ones(model.segment.size, bool))]
    if len(pairs) > 1 and pairs.max() > 0:
        winner = winners(values, pairs.max() + 1)
        groups = []
        for k, pair in enumerate(pairs):
            usable = np.isin(model.segment, pair)
            own = np.union1d(np.flatnonzero(np.isin(winner, pair)), rows.of_vector[usable])
            groups.append((np.array([k]), own[own >= 0] if own.max(initial=-1) >= 0 else np.zeros(1, np.int64), usable))
    for functions, own, usable in groups:
        targets = values[np.ix_(own, functions)]
        # A label changes only near a boundary, so the points that are further from one weigh less.
        distance = np.abs(targets).min(axis=1) * (not is_regressor(svm))
        weight = 1 / np.hypot(1, distance / (np.median(distance) or 1))
        # Far from all vectors only the intercept is left, and a row there must stay an outlier.
        intercept = model.intercept if is_outlier_detector(svm) else None
        yield LeastSquares(functions, own, targets, weight, usable, min(most, int(usable.sum())), intercept)


def _growing(svm: BaseSVM, rows: _Rows, most: int) -> Iterator[KernelModel]:
    """Models with ever more of the vectors."""
    model = fitted_of(svm)
    vectors = model.vectors
    most = min(most, MOST_VECTORS)
    chosen = np.unique(model.segment, return_index=True)[1]  # A class without a vector would count as absent.
    if not 0 < chosen.size <= most:
        return
    random = np.random.default_rng(0)
    fits = list(_fits(svm, rows, most))

    def columns(which: Counts) -> Floats:
        if model.kernel.kind == Kind.PRECOMPUTED:
            return rows.points[:, which].T.astype(np.float64)
        kernel = model.kernel._asdict()
        name = kernel.pop("kind").name.lower()
        return kernel_matrix(vectors[which], rows.points, kernel=name, **kernel, device=svm.device, n_jobs=svm.n_jobs)

    extend(fits, chosen, columns(chosen), chosen.size)
    while True:
        chosen = np.sort(chosen)
        yield _with_vectors(model, vectors, chosen, fits)
        errors = np.zeros(rows.points.shape[0] + 1)  # The last stands for a vector that isn't a point.
        for fit in fits:
            errors[fit.points] += np.square(fit.residual).sum(axis=1)
        size = min(int(np.clip(ROUND_SHARE * chosen.size, *ROUND_SIZES)), most - chosen.size)
        others = np.setdiff1d(np.arange(model.support.size), chosen)
        # Half of the odds go to the vectors at which the fit is the worst.
        odds = errors[rows.of_vector[others]] + errors.mean()
        pool = others[np.argsort(-odds / random.exponential(size=odds.size))[: max(POOL_FACTOR * size, SMALLEST_POOL)]]
        if not (size and pool.size and (new := extend(fits, pool, columns(pool), size)).size):
            return
        chosen = np.concatenate([chosen, new])


def _with_vectors(model: KernelModel, vectors: Matrix, chosen: Counts, fits: list[LeastSquares]) -> KernelModel:
    intercept, coef, vector, function = map(np.concatenate, zip(*(fit.solution() for fit in fits), strict=True))
    return replace(
        model,
        kept_vectors=vectors[chosen],
        coef=sp.csr_array((coef, (chosen.searchsorted(vector), function)), (chosen.size, intercept.size)),
        intercept=intercept,
        record=Record.unknown(intercept.size)._replace(epsilon=model.record.epsilon),
        support=model.support[chosen],
        segment=model.segment[chosen],
        squared_norm=None,
        unfinished_job=None,
        sample_rows=None,
        progress=None,
    )
