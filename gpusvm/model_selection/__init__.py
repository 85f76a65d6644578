"""Cross-validation and search, run as batches of one solver, and fits on a cluster."""

from gpusvm.model_selection.budget import fit_slack_budget
from gpusvm.model_selection.distributed.one_fit import fit
from gpusvm.model_selection.permutations import permutation_test_score
from gpusvm.model_selection.search import GridSearchCV, HalvingGridSearchCV, HalvingRandomSearchCV, RandomizedSearchCV
from gpusvm.model_selection.validation import (
    cross_val_predict,
    cross_val_score,
    cross_validate,
    learning_curve,
    validation_curve,
)

__all__ = [
    "GridSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "RandomizedSearchCV",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "fit",
    "fit_slack_budget",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
]
