"""The private names of scikit-learn that gpusvm uses, for want of public ones.

Each is imported when it is first asked for, since some of their modules are slow to load. `estimators/conversion.py`
holds the private attributes of scikit-learn's fitted models, and `model_selection/search.py` the searches' methods.
CI runs the oldest supported release too.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "utils": ["_safe_indexing"],
    "utils._param_validation": [
        "Hidden",
        "Interval",
        "StrOptions",
        "validate_parameter_constraints",
        "validate_params",
    ],
    "utils.metaestimators": ["_safe_split"],
    "utils.validation": ["_check_method_params", "_check_sample_weight", "_num_samples"],
    "metrics._scorer": ["_MultimetricScorer"],
    "model_selection._search": ["BaseSearchCV"],
    "model_selection._search_successive_halving": ["HalvingGridSearchCV", "HalvingRandomSearchCV"],
    "model_selection._validation": [
        "_enforce_prediction_order",
        "_insert_error_scores",
        "_score",
        "_shuffle",
        "_translate_train_sizes",
        "_warn_or_raise_about_fit_failures",
    ],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"sklearn.{module}"), name)
    raise AttributeError(name)
