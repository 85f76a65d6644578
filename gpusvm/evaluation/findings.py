"""A report's figures and curves, which its tables, plots and page read."""

from collections.abc import Sequence
from typing import Any

from sklearn.metrics import precision_recall_curve, roc_curve

from gpusvm.evaluation.outcomes import Outcomes


class Findings:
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
