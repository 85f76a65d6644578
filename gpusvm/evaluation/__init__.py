"""Reports, thresholds and plots for fitted models. The plots need matplotlib, which the ``plot`` extra installs."""

from gpusvm.evaluation.measure import evaluate
from gpusvm.evaluation.model_plots import plot_boundary, plot_calibration
from gpusvm.evaluation.report import Report
from gpusvm.evaluation.report_plots import (
    plot_confusion_matrix,
    plot_importance,
    plot_precision_recall,
    plot_predictions,
    plot_residuals,
    plot_roc,
    plot_scores,
)
from gpusvm.evaluation.search_plots import plot_heat_map, plot_parameter
from gpusvm.evaluation.thresholds import choose_threshold

__all__ = [
    "Report",
    "choose_threshold",
    "evaluate",
    "plot_boundary",
    "plot_calibration",
    "plot_confusion_matrix",
    "plot_heat_map",
    "plot_importance",
    "plot_parameter",
    "plot_precision_recall",
    "plot_predictions",
    "plot_residuals",
    "plot_roc",
    "plot_scores",
]
