"""What a model said about each row, beside the truth, and the figures that a report draws from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.metrics import precision_recall_curve, roc_curve

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.novelty import as_signs
from gpusvm.estimators.threshold import LEVEL, Threshold
from gpusvm.evaluation.models import Parts, place_of
from gpusvm.fitting.inputs import checked_weights
from gpusvm.fitting.labels import checked_column, indicators, of_shape

BY_ROW = "truth", "predicted", "weight", "scores", "leads", "probabilities"


@dataclass(eq=False)
class Outcomes:
    """For classes, `truth` and `predicted` are places in `labels`. Rows without weight are left out."""

    truth: Any  # None for a one-class model without labels
    predicted: Any
    weight: Floats
    scores: Any = None  # a column for each class that the model knows
    labels: list[Any] = field(default_factory=list)  # those classes, then any others in y
    cut: float = 0.0  # on the second class's score
    positive: int = 1
    epsilon: float = np.nan
    method: str | None = "decision_function"  # that gave the scores; None if they are NaN
    leads: Any = None  # see `Decisions`
    chosen: int | None = None  # the class that matters, if the user or the model has named one
    probabilities: Any = None  # a column for each class that the model knows

    @classmethod
    def pooled(cls, each: list["Outcomes"]) -> "Outcomes":
        joined: dict[str, Any] = {}
        for name in BY_ROW:
            parts = [getattr(seen, name) for seen in each]
            joined[name] = None if any(part is None for part in parts) else np.concatenate(parts)
        return replace(each[0], **joined, epsilon=np.nan)

    def of_rows(self, rows: Any) -> "Outcomes":
        return replace(self, **{name: own[rows] for name in BY_ROW if (own := getattr(self, name)) is not None})

    def cut_at(self, threshold: Threshold) -> "Outcomes":
        """With the predictions of that threshold, between two classes."""
        place = self.labels.index(threshold.pos_label)
        predicted = np.where(self.scores[:, place] >= threshold.threshold, place, 1 - place)
        cut = threshold.threshold if place else 2 * LEVEL[threshold.response_method] - threshold.threshold
        return replace(self, predicted=predicted, cut=cut, positive=place, chosen=place)

    @property
    def known(self) -> list[Any]:
        return self.labels[: self.scores.shape[1]]

    @property
    def focus(self) -> int | None:
        """The class that matters: the chosen one, or else the rarer of two."""
        if self.chosen is not None or len(self.known) != 2:
            return self.chosen
        first, second = (self.weight[self.truth == place].sum() for place in (0, 1))
        return int(second <= first)

    def can_rank(self, place: int) -> bool:
        scored = self.method is not None and place < len(self.known)
        return scored and 0 < int(np.count_nonzero(self.truth == place)) < self.truth.size

    def require_scores(self) -> None:
        if self.method is None:
            raise ValueError("This needs a score for each class, from decision_function or predict_proba.")

    def cut_for(self, place: int) -> float:
        """The threshold on this class's score, of two."""
        return self.cut if place else 2 * LEVEL[self.method or ""] - self.cut

    def place(self, label: Any) -> int:
        """The class to set against the rest. By default it is the chosen one, or the second of two."""
        if self.truth is None or self.scores is None:
            raise ValueError("This needs a classifier or a one-class model, evaluated with labels y.")
        self.require_scores()
        if label is None and self.chosen is not None:
            label = self.known[self.chosen]
        if label is None and len(self.known) > 2:
            raise ValueError(f"The model has {len(self.known)} classes: say which with pos_label.")
        place = self.positive if label is None else place_of(label, self.known)
        if not self.can_rank(place):
            raise ValueError(f"y must have rows of class {self.labels[place]!r} and rows of another class.")
        return place

    def ranked(self, metric: Any, place: int, **options: Any) -> Any:
        """One of scikit-learn's ranking metrics, for a class against the rest."""
        return metric(self.truth == place, self.scores[:, place], sample_weight=self.weight, **options)

    def confusion(self) -> Any:
        weight = None if (self.weight == 1).all() else self.weight
        places = np.arange(len(self.labels))
        return metrics.confusion_matrix(self.truth, self.predicted, labels=places, sample_weight=weight)


def observe(
    parts: Parts,
    X: Any,
    y: Any,
    sample_weight: Any,
    pos_label: Any = None,
    calibration: bool = False,
    classes: Any = None,
) -> Outcomes:
    """For a one-class model, `pos_label` marks the anomalies in y. `calibration` asks for the probabilities too.

    `classes` are those of all the data, where the model is that of a fold which may have lacked some.
    """
    if y is None and parts.task != "novelty":
        raise ValueError(f"y is needed to evaluate {type(parts.final).__name__}. Only a one-class model does without.")
    rows = parts.transform(X)
    if parts.task == "regression":
        predicted = parts.predict(rows).astype(np.float64)
        weight = checked_weights(to_host(sample_weight), predicted.size)
        truth = checked_column(to_host(y), predicted.size, parts.final).astype(np.float64)
        used = weight > 0
        epsilon = parts.final.epsilon_ if parts.is_ours else np.nan
        return Outcomes(truth[used], predicted[used], weight[used], epsilon=epsilon)
    predicted, scores, leads = parts.decide(rows)
    weight = checked_weights(to_host(sample_weight), predicted.size)
    used = weight > 0
    method = parts.method if np.isfinite(scores[used]).all() else None
    table = None
    if calibration and (table := scores if method == "predict_proba" else parts.probabilities(rows)) is not None:
        table = table if table.shape == scores.shape and np.isfinite(table).all() else None
    classes = classes or parts.classes
    if classes != parts.classes:
        columns = np.array([classes.index(label) for label in parts.classes])
        predicted = columns[predicted]
        scores = _widened(scores, columns, len(classes), scores.min())
        table = None if table is None else _widened(table, columns, len(classes), 0.0)
        leads = None
    places, labels = (None, classes) if y is None else encode(parts, y, used, pos_label, classes)
    chosen = parts.chosen if pos_label is None or parts.task == "novelty" else place_of(pos_label, classes)
    seen = Outcomes(None, predicted, weight, scores, labels, parts.cut, parts.positive).of_rows(used)
    leads, table = (None if own is None else own[used] for own in (leads, table))
    return replace(seen, truth=places, method=method, leads=leads, chosen=chosen, probabilities=table)


def _widened(table: Floats, columns: Any, count: int, filler: float) -> Floats:
    wide = np.full((len(table), count), filler)
    wide[:, columns] = table
    return wide


def observe_each(parts: Parts, X: Any, y: Any, sample_weight: Any) -> Iterator[Outcomes]:
    """For each target of one of our models that has several."""
    svm = parts.final
    rows = parts.transform(X)
    values = to_host(svm.predict(rows) if parts.task == "regression" else svm.decision_function(rows))
    truth = of_shape(to_host(y), values.shape, svm)
    weight = checked_weights(to_host(sample_weight), len(values))
    used = weight > 0
    probabilities = parts.probabilities(rows)
    for k, (true, said) in enumerate(zip(truth[used].T, values[used].T, strict=True)):
        if parts.task == "regression":
            yield Outcomes(true, said, weight[used], epsilon=svm.epsilon_[k])
        else:
            scores = np.column_stack([-said, said])
            seen = Outcomes(indicators(true), (said > 0).astype(int), weight[used], scores, [0, 1], chosen=1)
            if probabilities is not None:
                seen.probabilities = np.column_stack([1 - probabilities[used, k], probabilities[used, k]])
            yield seen


def encode(parts: Parts, y: Any, used: Any, anomaly: Any = None, classes: Any = None) -> tuple[Any, list[Any]]:
    """Each used row's place in a list of labels, which begins with the model's."""
    y = checked_column(to_host(y), used.size, parts.final)
    values = (as_signs(y, anomaly) if parts.task == "novelty" else y)[used].tolist()
    classes = classes or parts.classes
    seen = set(values)
    unknown = sorted(seen.difference(classes), key=str)
    if any(isinstance(label, float) and not label.is_integer() for label in unknown):
        raise ValueError("y is continuous, but a classifier needs discrete classes.")
    if len(unknown) == len(seen):
        raise ValueError(f"y has none of the model's classes: it has {unknown[:3]}, and the model {classes[:3]}.")
    places = {label: place for place, label in enumerate(classes + unknown)}
    return np.array([places[value] for value in values]), list(places)


class Findings:
    """A report's figures and curves, which its tables, plots and page read."""

    per_target: Sequence[dict[str, float]] = ()
    pos_label: Any = None
    importance: Sequence[dict[str, Any]] = ()
    importance_metric: str | None = None

    def __init__(self, task: str, estimator: str, outcomes: Outcomes) -> None:
        self.task = task
        self.estimator = estimator
        self.n_samples = outcomes.weight.size
        self.metrics: dict[str, float] = {}
        self.intervals: dict[str, tuple[float, float]] = {}
        self.guessing: dict[str, float] = {}
        self.labels: list[Any] = []
        self.per_class: dict[Any, dict[str, float]] = {}
        self.averages: dict[str, dict[str, float]] = {}
        self.confusion_matrix: Any = None
        self.notes: list[str] = []
        self._outcomes = outcomes

    def roc_curve(self, pos_label: Any = None) -> tuple[Any, Any, Any]:
        """False positive rates, true positive rates and thresholds, for one class against the rest."""
        return self._outcomes.ranked(roc_curve, self._outcomes.place(pos_label))

    def precision_recall_curve(self, pos_label: Any = None) -> tuple[Any, Any, Any]:
        """Precisions, recalls and thresholds, for one class against the rest."""
        return self._outcomes.ranked(precision_recall_curve, self._outcomes.place(pos_label))
