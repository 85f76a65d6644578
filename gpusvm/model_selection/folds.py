"""Folds as problems over one data set, so that they can be solved as one wave.

Where the folds see the same rows, a *held-out* row is a variable fixed at 0. Where each has rows of its own, as after a
scaler, those are *stacked*. A fold's own gamma then becomes a stretch of its rows, so that one kernel serves them all.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.arrays import is_device_array, taken, to_host
from gpusvm.backends.kernel import BY_NAME, Form, Term
from gpusvm.backends.protocol import Counts, Indices, Matrix
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting import inputs, labels
from gpusvm.fitting.planning import basis_of
from gpusvm.fitting.request import Training, checked
from gpusvm.fitting.schemes import Targets

WIDE_ROW = 100  # values. From here on, a fold's kernel values are worth keeping, and a stack would crowd them out.
STACKED_VALUES = 1 << 24
STACKED_FOLDS = 16
STACKED_FUNCTIONS = 3  # A fold with more makes a wave by itself.


class Split(NamedTuple):
    """Leave-one-out would need n² numbers for its training rows, so "all the others" isn't stored."""

    rows: int
    test: Counts
    listed_train: Counts | None

    @classmethod
    def of(cls, count: int, train: Any, test: Any) -> "Split":
        rows = np.arange(count)
        train = rows[to_host(train)]
        split = cls(count, rows[to_host(test)], None)
        return split if np.array_equal(train, split.train) else split._replace(listed_train=train)

    @property
    def train(self) -> Counts:
        return np.delete(np.arange(self.rows), self.test) if self.listed_train is None else self.listed_train

    @property
    def is_in_order(self) -> bool:
        return self.listed_train is None or bool((np.diff(self.listed_train) > 0).all())


class Fold(NamedTuple):
    number: int
    seen: BaseSVM  # It knows the fold's columns.
    split: Split  # of the data set's rows
    variables: Indices  # the rows that its problems have
    gamma: float | None = None  # what "scale" comes to in the solver's rows ...
    own_gamma: float | None = None  # ... and in the fold's own
    stretch: float = 1.0  # of the first against the second


class Folds(NamedTuple):
    training: Training
    y: Any
    source: Counts  # each row's number in the search's X
    X: Matrix  # the solver's
    segment: Indices  # the solver's
    each: list[Fold]


class CheckedData(NamedTuple):
    """Checked input, and the estimator that has seen it."""

    seen: Any
    training: Training
    y: Any

    @classmethod
    def of(cls, svm: BaseSVM, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CheckedData":
        seen = copy.copy(svm)
        if hasattr(seen, "class_weight"):  # Each candidate has its own.
            seen.class_weight = None
        return cls(seen, checked(seen, X, y, sample_weight, groups), labels.as_array(y))

    @property
    def is_wide(self) -> bool:
        return bool(self.training.X.size >= WIDE_ROW * self.training.X.shape[0])

    def keeps_classes(self, split: Split) -> bool:
        """A fold that lacks a class is a different model, with other pairs."""
        segment = self.training.request.targets.segment
        return bool(np.count_nonzero(np.bincount(segment[split.train])) == segment.max() + 1)


def learns_gamma(svm: Any) -> bool:
    return svm.gamma == "scale" and not callable(svm.kernel) and "gamma" in BY_NAME[svm.kernel].parameters


def stretch_for(kernel: str, gamma_ratio: float) -> float:
    """Multiplying the rows by it has the effect of multiplying gamma by the ratio."""
    row = BY_NAME[kernel]
    return float(gamma_ratio ** (0.5 if row.term == Term.PRODUCT and row.form != Form.ROOT_DECAY else 1.0))


def held_out(rows: CheckedData, splits: dict[int, Split]) -> Folds:
    X = rows.training.X
    every = np.arange(rows.training.X.shape[0], dtype=np.int32)
    each = []
    for number, split in splits.items():
        gamma = None
        if learns_gamma(rows.seen) and not np.array_equal(split.train, every):
            gamma = basis_of(rows.seen, taken(X, split.train), rows.training.weight[split.train]).kernel.gamma
        each.append(Fold(number, rows.seen, split, every, gamma, gamma))
    return Folds(rows.training, rows.y, every.astype(np.int64), X, rows.training.request.targets.segment, each)


def can_stack(others: Sequence[CheckedData], rows: CheckedData) -> bool:
    def form(one: CheckedData) -> tuple[Any, ...]:
        X = one.training.X
        return type(X), X.dtype, X.shape[1], np.asarray(getattr(one.seen, "classes_", [])).tolist()

    X = rows.training.X
    svm = rows.seen
    if callable(svm.kernel) or svm.kernel == "precomputed" or is_device_array(X) or rows.is_wide:
        return False
    few = rows.training.request.scheme.functions <= STACKED_FUNCTIONS
    return few and len(others) < min(STACKED_FOLDS, STACKED_VALUES // max(X.size, 1)) and form(rows) == form(others[0])


def stacked(parts: dict[int, CheckedData], splits: dict[int, Split]) -> Folds:
    """Each part holds the training rows of the split with its number."""
    source = np.concatenate([splits[number].train for number in parts])
    rows = list(parts.values())
    none = np.empty(0, np.int64)
    if len(rows) == 1:
        folds = held_out(rows[0], dict.fromkeys(parts, Split(source.size, none, None)))
        return folds._replace(source=source)
    svm = rows[0].seen
    matrices = [part.training.X for part in rows]
    gammas = [
        basis_of(svm, part.training.X, part.training.weight).kernel.gamma if learns_gamma(svm) else None
        for part in rows
    ]
    ends = np.cumsum([0, *(X.shape[0] for X in matrices)])
    each = []
    for k, (number, part) in enumerate(parts.items()):
        own = np.arange(ends[k], ends[k + 1])
        stretch = stretch_for(svm.kernel, (gammas[k] or 1) / (gammas[0] or 1))
        each.append(
            Fold(number, part.seen, Split(source.size, none, own), own.astype(np.int32), gammas[0], gammas[k], stretch)
        )
    X = solved = inputs.stacked(matrices)
    if any(fold.stretch != 1 for fold in each):
        solved = inputs.stacked(
            [own.astype(np.float64) * fold.stretch for own, fold in zip(matrices, each, strict=True)]
        )
    targets = Targets.joined([part.training.request.targets for part in rows])
    segment = targets.segment + (targets.segment.max() + 1) * np.arange(len(rows), dtype=np.int32).repeat(np.diff(ends))
    y = None if rows[0].y is None else np.concatenate([part.y for part in rows])
    return Folds(
        Training(X, rows[0].training.request._replace(targets=targets), None), y, source, solved, segment, each
    )
