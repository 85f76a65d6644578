"""How y maps to decision functions. Each scheme states its functions as tasks, and reads their outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.arrays import device_selected, to_host
from gpusvm.backends.numpy_votes import pairs_of
from gpusvm.backends.protocol import Counts, Floats, Indices, Mask
from gpusvm.fitting import labels
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.outputs import Outputs
from gpusvm.fitting.probability import LEAST_PROBABILITY, couple
from gpusvm.solver.formulations import Formulation, Task
from gpusvm.solver.problem import Spans

PROTOTYPES = 8  # rows of each class that make the placeholder for a function that `max_time` left unfitted


class Targets(NamedTuple):
    """All but `class_weight` have an entry for each training row."""

    y: Any  # a number, or a class's place in `classes_`; with several targets, a line of numbers or of 0s and 1s
    sample_weight: Floats
    weight: Floats  # times its class's weight, if it has one class
    segment: Indices  # support vectors are listed segment by segment
    class_weight: Any = None  # a classifier's `class_weight_`
    fold: Indices | None = None  # for the probabilities, if they have been drawn
    groups: Indices | None = None  # Rows with the same number share one of those folds.

    @classmethod
    def in_one_segment(cls, y: Any, weight: Floats, class_weight: Any = None) -> "Targets":
        return cls(y, weight, weight, np.zeros(len(y), np.int32), class_weight)

    @classmethod
    def joined(cls, parts: Sequence["Targets"]) -> "Targets":
        names = parts[0]._columns()
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return parts[0]._replace(**columns)

    def on_rows(self, rows: Counts) -> "Targets":
        return self._replace(**{name: getattr(self, name)[rows] for name in self._columns()})

    def weighted_rows(self) -> Indices:
        return self.weight.nonzero()[0].astype(np.int32)

    def _columns(self) -> list[str]:
        """The fields that have an entry for each row."""
        return [name for name in self._fields if name != "class_weight" and getattr(self, name) is not None]


@dataclass(frozen=True)
class Scheme:
    """A function for each column of y, over all the rows, as a regression or a one-class model has."""

    targets: int = field(default=1, kw_only=True)  # columns of y

    against_rest: ClassVar[bool] = False
    bundles: ClassVar[bool] = False  # whether a task should hold many functions

    @property
    def functions(self) -> int:
        return self.targets

    @property
    def sign(self) -> float:
        """Of the public decision values and coefficients, against the model's."""
        return 1.0

    def tasks(
        self, formulation: Formulation, targets: Targets, rows: Indices, which: Counts, bundle_size: int
    ) -> Iterator[Task]:
        """The functions with these numbers, on these rows."""
        for column in targets.y[rows].reshape(rows.size, -1).T[which]:
            yield Task(formulation, rows, np.ascontiguousarray(column), targets.weight[rows])

    def segments(self) -> Counts:
        """Each function's two segments, shaped (functions, 2), or −1 where it has all the rows."""
        return np.full((self.functions, 2), -1)

    def most_rows(self, segment: Indices) -> int:
        """In one function's task."""
        return segment.size

    def placeholders(self, targets: Targets, earlier: Functions | None) -> Functions:
        """For the functions that `max_time` leaves unfitted."""
        return earlier or Functions.unfitted(sp.csr_array((self.functions, targets.segment.size)))

    def support_counts(self, segment: Indices) -> Indices:
        """`n_support_`, from the support vectors' segments."""
        return np.array([segment.size], np.int32)

    def coefficient_table(self, coef: sp.csr_array, segment: Indices) -> Floats:
        """`dual_coef_`, but for its sign."""
        return coef.toarray().T

    def attribute(self, figures: NDArray[Any]) -> Any:
        """A figure for each function, in the form that scikit-learn gives it."""
        return figures.item() if self.targets == 1 else figures

    def shaped(self, values: Any) -> Any:
        """Values shaped (rows, functions), without the second axis where there is one function."""
        return values.reshape(-1) if self.functions == 1 else values


@dataclass(frozen=True)
class ClassScheme(Scheme):
    """A classifier's. Each function is positive on one side of its boundary, and negative on the other."""

    def attribute(self, figures: NDArray[Any]) -> Any:
        return figures

    def class_weights_in(self, task: Task, targets: Targets) -> Floats:
        """Of the task's rows that have weight."""
        raise NotImplementedError

    def sides(self, y: Any, rows: int, svm: Any) -> Floats:
        """The side, ±1, of each function that each row belongs on, or NaN if it has no part in the function."""
        raise NotImplementedError

    def decisions(self, outputs: Outputs, by_pair: bool) -> Any:
        raise NotImplementedError

    def predictions(self, outputs: Outputs, svm: Any, tie_order: Indices | None) -> NDArray[Any]:
        raise NotImplementedError

    def probabilities(self, positive: Floats, n_support: Indices) -> Floats:
        """From each function's probability of its positive side."""
        raise NotImplementedError


@dataclass(frozen=True)
class Labels(ClassScheme):
    """A function for each label, which is positive where a row has it."""

    def tasks(
        self, formulation: Formulation, targets: Targets, rows: Indices, which: Counts, bundle_size: int
    ) -> Iterator[Task]:
        for k in which:
            has = targets.y[rows, k]
            yield Task(formulation, rows, 2.0 * has - 1, targets.weight[rows] * targets.class_weight[k, has])

    def class_weights_in(self, task: Task, targets: Targets) -> Floats:
        used = task.weight > 0
        return task.weight[used] / targets.weight[task.row[used]]

    def sides(self, y: Any, rows: int, svm: Any) -> Floats:
        return 2.0 * labels.indicators(labels.of_shape(y, (rows, self.targets), svm)) - 1

    def decisions(self, outputs: Outputs, by_pair: bool) -> Any:
        return outputs.values()

    def predictions(self, outputs: Outputs, svm: Any, tie_order: Indices | None) -> NDArray[Any]:
        return (to_host(outputs.values()) > 0).astype(int)

    def probabilities(self, positive: Floats, n_support: Indices) -> Floats:
        return np.clip(positive, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)


@dataclass(frozen=True)
class ExclusiveClasses(ClassScheme):
    """Each row belongs to one of the classes, and that class is its segment."""

    classes: int

    def opponents(self) -> tuple[Counts, Counts]:
        """Each function's positive class, and its negative one or −1 for all the rest."""
        raise NotImplementedError

    def class_weights_in(self, task: Task, targets: Targets) -> Floats:
        return targets.class_weight[targets.y[task.row[task.weight > 0]]]

    def sides(self, y: Any, rows: int, svm: Any) -> Floats:
        own = labels.places(labels.checked_column(y, rows, svm), svm.classes_)[:, None]
        first, second = self.opponents()
        return np.select([own == first, (own == second) | (second < 0)], [1.0, -1.0], np.nan)

    def support_counts(self, segment: Indices) -> Indices:
        return np.bincount(segment, minlength=self.classes).astype(np.int32)

    def placeholders(self, targets: Targets, earlier: Functions | None) -> Functions:
        """The earlier functions, or else the mean kernel value of a few rows of one side less that of the other's."""
        first, second = self.opponents()
        label = targets.y
        if earlier:
            coef = earlier.coef.tocoo()
            own = label[coef.col]  # A row's label may have changed.
            coef.data *= self.against_rest | (own == first[coef.row]) | (own == second[coef.row])
            coef.eliminate_zeros()
            return earlier._replace(coef=coef.tocsr())
        rows, starts = self._by_class(label, targets.weighted_rows())
        rows = rows[np.arange(rows.size) - starts[label[rows]] < PROTOTYPES]
        share = 1 / np.bincount(label[rows])[label[rows]]
        means = sp.csr_array((share, (label[rows], rows)), (self.classes, label.size))
        # One shared class stands for the rest. It takes the same from every score, so the nearest mean still wins.
        return Functions.unfitted(means[first] - means[np.where(second < 0, label[rows[0]], second)])

    def _by_class(self, label: Indices, rows: Indices) -> tuple[Indices, Counts]:
        """The rows class by class, and where each class starts."""
        rows = rows[label[rows].argsort(kind="stable")]
        return rows, label[rows].searchsorted(np.arange(self.classes + 1))


@dataclass(frozen=True)
class Pairs(ExclusiveClasses):
    """A function for each pair of classes, which is positive for the first of the two."""

    bundles = True  # An object for each pair would cost more than solving a small one.

    @property
    def functions(self) -> int:
        return self.classes * (self.classes - 1) // 2

    @property
    def sign(self) -> float:
        return -1.0 if self.classes == 2 else 1.0  # scikit-learn makes two classes positive for the second

    def opponents(self) -> tuple[Counts, Counts]:
        return pairs_of(self.classes)

    def segments(self) -> Counts:
        return np.array(self.opponents()).T

    def most_rows(self, segment: Indices) -> int:
        return int(np.sort(np.bincount(segment))[-2:].sum())

    def tasks(
        self, formulation: Formulation, targets: Targets, rows: Indices, which: Counts, bundle_size: int
    ) -> Iterator[Task]:
        rows, starts = self._by_class(targets.y, rows)
        pairs = self.segments()[which]
        class_sizes = np.diff(starts)
        for first in range(0, len(pairs), bundle_size):
            classes = pairs[first : first + bundle_size]
            sizes, begins = class_sizes[classes], starts[classes]
            # For two weightless classes the task has one held-out row, and the function is 0.
            empty = sizes.sum(axis=1) == 0
            sizes[empty, 0] = 1
            begins[empty, 0] = 0
            spans = Spans(sizes.sum(axis=1))
            sizes = sizes.reshape(-1)
            row = rows[(begins.reshape(-1) - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())]
            sign = np.array([1.0, -1.0] * spans.count).repeat(sizes)
            yield Task(formulation, row, sign, targets.weight[row] * spans.spread(~empty), bundle=spans)

    def coefficient_table(self, coef: sp.csr_array, segment: Indices) -> Floats:
        return labels.pair_coefficients(coef, segment, self.classes)

    def decisions(self, outputs: Outputs, by_pair: bool) -> Any:
        if self.classes == 2:
            with device_selected(values := outputs.values()):
                return -values.reshape(-1)
        return outputs.values() if by_pair else outputs.class_scores(self.classes)

    def predictions(self, outputs: Outputs, svm: Any, tie_order: Indices | None) -> NDArray[Any]:
        if self.classes > 2 and svm.break_ties:
            winners = to_host(outputs.class_scores(self.classes)).argmax(axis=1)
        elif self.classes > 2 and tie_order is not None:
            scores = outputs._replace(precision=np.float64).class_scores(self.classes)
            winners = most_voted(to_host(scores), tie_order)
        else:
            winners = outputs.winners(self.classes)
        return svm.classes_[winners]

    def probabilities(self, positive: Floats, n_support: Indices) -> Floats:
        if n_support.all():
            return couple(positive, self.classes)
        present = present_classes(n_support)
        first, second = self.opponents()
        result = np.zeros((len(positive), self.classes))
        result[:, present] = couple(positive[:, present[first] & present[second]], int(present.sum()))
        return result


@dataclass(frozen=True)
class AgainstRest(ExclusiveClasses):
    """A function for each of three or more classes, which is positive for that class."""

    against_rest = True

    @property
    def functions(self) -> int:
        return self.classes

    def opponents(self) -> tuple[Counts, Counts]:
        return np.arange(self.classes), np.full(self.classes, -1)

    def tasks(
        self, formulation: Formulation, targets: Targets, rows: Indices, which: Counts, bundle_size: int
    ) -> Iterator[Task]:
        rows, _ = self._by_class(targets.y, rows)
        for k in which:
            yield Task(formulation, rows, np.where(targets.y[rows] == k, 1.0, -1.0), targets.weight[rows])

    def decisions(self, outputs: Outputs, by_pair: bool) -> Any:
        if not by_pair:
            return outputs.values()
        values = to_host(outputs.values())
        first, second = pairs_of(self.classes)
        return values[:, first] - values[:, second]

    def predictions(self, outputs: Outputs, svm: Any, tie_order: Indices | None) -> NDArray[Any]:
        return svm.classes_[to_host(outputs.values()).argmax(axis=1)]

    def probabilities(self, positive: Floats, n_support: Indices) -> Floats:
        present = present_classes(n_support)
        kept = np.maximum(positive[:, present], LEAST_PROBABILITY)
        result = np.zeros(positive.shape)
        result[:, present] = kept / kept.sum(axis=1, keepdims=True)
        return result


def scheme_for(classes: NDArray[Any] | None, targets: int = 1, against_rest: bool = False) -> Scheme:
    """`classes` is a classifier's `classes_`, and `targets` the number of columns of y."""
    if classes is None:
        return Scheme(targets=targets)
    if targets > 1:
        return Labels(targets=targets)
    return AgainstRest(classes.size) if against_rest and classes.size > 2 else Pairs(classes.size)


def present_classes(n_support: Indices) -> Mask:
    """A weightless class has no support vectors, and takes no share of the probability."""
    return (n_support > 0) | (np.count_nonzero(n_support) < 2)


def most_voted(class_scores: Floats, tie_order: Indices | None) -> Indices:
    """A class's score is its votes, plus a tie-breaker of less than a third."""
    order = np.arange(class_scores.shape[1]) if tie_order is None else tie_order
    return order[np.rint(class_scores)[:, order].argmax(axis=1)]
