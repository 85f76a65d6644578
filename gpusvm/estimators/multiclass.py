"""What the classifiers share: classes into two-sided tasks, and functions back into classes and probabilities."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from gpusvm.backends.arrays import device_selected, on_device_of, to_host
from gpusvm.backends.protocol import Counts, Floats, Indices, Mask
from gpusvm.estimators import labels, probability
from gpusvm.estimators.fitting import Targets
from gpusvm.estimators.functions import Functions, Summary
from gpusvm.estimators.geometry import MarginGeometry
from gpusvm.estimators.model import FittedModel, fitted_of
from gpusvm.estimators.parameters import COMMON_CONSTRAINTS
from gpusvm.sklearn_private import Hidden, StrOptions
from gpusvm.solver.formulations import Fit, Task
from gpusvm.solver.spans import Spans
from gpusvm.solver.waves import Solver

MOST_PAIRED_CLASSES = 4096  # 8.4 million pairs
BUNDLED_CLASSES = 12  # from so many on, an object for each pair would cost more than solving it
PROTOTYPES = 8  # rows on each side of a function that time hasn't reached


class BaseSVC(ClassifierMixin, MarginGeometry):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **COMMON_CONSTRAINTS,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "multi_class": [StrOptions({"ovr", "ovo"})],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    probability: bool | str
    class_weight: Any
    multi_class: str
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def _wants_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"  # scikit-learn's default, which means False

    def _targets(self, y: Any, weight: Floats) -> Targets:
        y = labels.checked_targets(y, weight.size, self)
        self.probA_, self.probB_ = np.empty((2, 0))
        if y.ndim == 2:
            y, self.classes_ = labels.indicators(y), np.tile([0, 1], (y.shape[1], 1))
            self.class_weight_ = labels.label_weights(self.class_weight, y)
            return Targets(y, weight, weight, np.zeros(len(y), np.int32))
        self.classes_, label = labels.encode(y)
        self.class_weight_ = labels.class_weights(self.class_weight, self.classes_, y)
        if not self._against_rest() and (count := self.classes_.size) > MOST_PAIRED_CLASSES:
            raise ValueError(
                f"y has {count:,} classes, which would need a function for each of {count * (count - 1) // 2:,} pairs. "
                f"The limit is {MOST_PAIRED_CLASSES:,} classes. Use multi_class='ovr', which fits one for each class."
            )
        weighted = weight * self.class_weight_[label]
        if np.count_nonzero(np.bincount(label, weighted)) < 2:
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
        return Targets(label, weight, weighted, label)

    def _against_rest(self) -> bool:
        return self.multi_class == "ovr" and self.classes_.ndim == 1 and self.classes_.size > 2

    def _largest_problem(self, segment: Indices) -> int:
        return segment.size if self.multi_class == "ovr" else int(np.sort(np.bincount(segment))[-2:].sum())

    def _opponents(self) -> tuple[Counts, Counts]:
        """Each function's positive class, and its negative one or −1 for all the rest."""
        count = self.classes_.size
        first, second = (np.arange(count), np.full(count, -1)) if self._against_rest() else np.triu_indices(count, 1)
        return first, second

    def _members(self, label: Indices, rows: Indices) -> tuple[Indices, Counts]:
        """The rows class by class, and where each class starts."""
        rows = rows[np.argsort(label[rows], kind="stable")]
        return rows, np.searchsorted(label[rows], np.arange(self.classes_.size + 1))

    def _together(self, solver: Solver, targets: Targets) -> int:
        bundles = self._formulation().bundles and self.multi_class == "ovo" and targets.y.max() >= BUNDLED_CLASSES - 1
        return solver.bundle_size(self._largest_problem(targets.segment)) if bundles else 1

    def _tasks(self, targets: Targets, rows: Indices, which: Counts | None = None, together: int = 1) -> Iterator[Task]:
        if targets.columns > 1:
            for k in range(targets.columns) if which is None else which:
                has = targets.y[rows, k]
                yield Task(self._formulation(), rows, 2.0 * has - 1, targets.weight[rows] * self.class_weight_[k, has])
            return
        label, (rows, starts) = targets.y, self._members(targets.y, rows)
        pairs = np.stack(self._opponents(), axis=1)[slice(None) if which is None else which]
        if self._against_rest():
            for first, _ in pairs:
                yield Task(self._formulation(), rows, np.where(label[rows] == first, 1.0, -1.0), targets.weight[rows])
            return
        class_sizes = np.diff(starts)
        for first in range(0, len(pairs), together):
            classes = pairs[first : first + together]
            sizes, begins = class_sizes[classes], starts[classes]
            # For two weightless classes a held-out row stands in, and the function is 0.
            empty = sizes.sum(axis=1) == 0
            sizes[empty, 0], begins[empty, 0] = 1, 0
            spans, sizes = Spans(sizes.sum(axis=1)), sizes.reshape(-1)
            row = rows[(begins.reshape(-1) - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())]
            sign, weight = np.tile([1.0, -1.0], spans.count).repeat(sizes), targets.weight[row] * spans.spread(~empty)
            yield Task(self._formulation(), row, sign, weight, bundle=spans)

    def _opponents_of(self, targets: Targets) -> Counts:
        if targets.columns > 1:
            return super()._opponents_of(targets)
        return np.full((self.classes_.size, 2), -1) if self._against_rest() else np.stack(self._opponents(), axis=1)

    def _with_folds(self, targets: Targets) -> Targets:
        if targets.fold is not None or not self._wants_probabilities():
            return targets
        fold, used = np.zeros(targets.segment.size, np.int32), targets.weight > 0
        fold[used] = probability.draw_folds(targets.segment[used], check_random_state(self.random_state))
        return targets._replace(fold=fold)

    def _summaries(self, fits: Iterable[Fit], solver: Solver, targets: Targets) -> list[Summary]:
        if (fold := self._with_folds(targets).fold) is None:
            return super()._summaries(fits, solver, targets)
        results = probability.calibrated(fits, solver, fold, targets.sample_weight * (targets.weight > 0))
        return [Summary.of(fit, sigmoid) for fit, sigmoid in results]

    def _stand_ins(self, targets: Targets, earlier: Functions | None) -> Functions:
        """The earlier functions, or else the mean kernel value of a few rows of one side less that of the other's."""
        if targets.columns > 1:
            return super()._stand_ins(targets, earlier)
        (first, second), label, count = self._opponents(), targets.y, self.classes_.size
        if earlier:
            coef = earlier.coef.tocoo()
            own = label[coef.col]  # A row's label may have changed.
            coef.data *= self._against_rest() | (own == first[coef.row]) | (own == second[coef.row])
            coef.eliminate_zeros()
            return earlier._replace(coef=coef.tocsr())
        rows, starts = self._members(label, np.flatnonzero(targets.weight).astype(np.int32))
        rows = rows[np.arange(rows.size) - starts[label[rows]] < PROTOTYPES]
        share = 1 / np.bincount(label[rows])[label[rows]]
        means = sp.csr_array((share, (label[rows], rows)), (count, label.size))
        # One shared class stands for the rest. It takes the same from every score, so the nearest mean still wins.
        return Functions.unfitted(means[first] - means[np.where(second < 0, label[rows[0]], second)])

    def _finished(self, functions: Functions) -> Mask:
        uncalibrated = self._wants_probabilities() & (functions.sigmoid == probability.UNFITTED_SIGMOID).all(axis=1)
        return super()._finished(functions) & ~uncalibrated

    def _take_sigmoids(self, sigmoids: Floats) -> None:
        if self._wants_probabilities():
            self.probA_, self.probB_ = sigmoids.T.copy()

    def _sign(self) -> float:
        return -1.0 if self.classes_.size == 2 else 1.0  # scikit-learn makes two classes positive for the second

    def _sides(self, places: Indices) -> Floats:
        count, own = self.classes_.size, places[:, None]
        if fitted_of(self).against_rest:
            return np.where(own == np.arange(count), 1.0, -1.0)
        first, second = np.triu_indices(count, 1)
        return np.select([own == first, own == second], [1.0, -1.0], np.nan)

    def _publish(self, fitted: FittedModel) -> None:
        if fitted.targets > 1:
            return super()._publish(fitted)
        count, coef, segment = self.classes_.size, fitted.functions.coef, fitted.segment
        self.n_support_ = np.bincount(segment, minlength=count).astype(np.int32)
        self.n_iter_ = fitted.record.steps
        self.intercept_ = self._sign() * fitted.functions.intercept
        table = coef.toarray().T if fitted.against_rest else labels.pair_coefficients(coef, segment, count)
        self.dual_coef_ = self._like_vectors(self._sign() * table)

    def decision_function(self, X: Any) -> Any:
        """Shaped (rows,) for two classes, and positive for `classes_[1]`; otherwise see `decision_function_shape`.

        A multi-label model has a column for each label, positive where a row has it.
        """
        fitted = fitted_of(self)
        if fitted.targets > 1:
            return self._values(X)
        if self.classes_.size == 2:
            with device_selected(values := self._values(X)):
                return -values.reshape(-1)
        if fitted.against_rest == (self.decision_function_shape == "ovr"):
            return self._values(X)
        if fitted.against_rest:
            values, (first, second) = to_host(self._values(X)), np.triu_indices(self.classes_.size, 1)
            return on_device_of(values[:, first] - values[:, second], X)
        expansion, rows = self._ready_for(X)
        return on_device_of(expansion.class_scores(rows, self.classes_.size, self._precision()), X)

    def predict(self, X: Any) -> Any:
        """Each row's class or, for a multi-label model, a 0 or a 1 for each label."""
        fitted = fitted_of(self)
        if fitted.targets > 1:
            return on_device_of((to_host(self._values(X)) > 0).astype(int), X)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if fitted.against_rest:
            winner = to_host(self._values(X)).argmax(axis=1)
        elif self.break_ties and self.classes_.size > 2:
            winner = to_host(self.decision_function(X)).argmax(axis=1)
        elif fitted.tie_order is not None and self.classes_.size > 2:
            expansion, rows = self._ready_for(X)
            winner = fitted.most_voted(to_host(expansion.class_scores(rows, self.classes_.size)))
        else:
            expansion, rows = self._ready_for(X)
            winner = to_host(expansion.vote(rows, self.classes_.size))
        return on_device_of(self.classes_[winner], X)

    def _offers_probabilities(self) -> bool:
        if not self._wants_probabilities():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Shaped (rows, classes). Near a boundary its largest entry may differ from `predict`, which doesn't use it.

        A multi-label model gives each label's own probability.
        """
        expansion, rows = self._ready_for(X)
        if not self.probA_.size:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        if fitted_of(self).targets > 1:
            p = expit(-(self.probA_ * to_host(expansion.evaluate(rows, self._precision())) + self.probB_))
            return on_device_of(np.clip(p, probability.LEAST_PROBABILITY, 1 - probability.LEAST_PROBABILITY), X)
        count, step = rows.shape[0], max(1, probability.COUPLING_VALUES // self.classes_.size**2)
        result = np.zeros((count, self.classes_.size))
        # A weightless class has no support vectors, and takes no share.
        present = (self.n_support_ > 0) | (np.count_nonzero(self.n_support_) < 2)
        kept = present if fitted_of(self).against_rest else np.outer(present, present)[np.triu_indices(present.size, 1)]
        for first in range(0, count, step):
            values = to_host(
                expansion.evaluate(rows if count <= step else rows[first : first + step], self._precision())
            )
            p = expit(-(self.probA_ * values + self.probB_))[:, kept]
            if fitted_of(self).against_rest:
                p = np.maximum(p, probability.LEAST_PROBABILITY)
                result[first : first + step, present] = p / p.sum(axis=1, keepdims=True)
            else:
                result[first : first + step, present] = probability.couple(p, int(present.sum()))
        return on_device_of(result, X)

    @available_if(_offers_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return on_device_of(np.log(to_host(self.predict_proba(X))), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on X. A row with several labels counts only if all of them are right."""
        from sklearn.metrics import accuracy_score

        return accuracy_score(to_host(y), to_host(self.predict(X)), sample_weight=to_host(sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
