"""What is said about a fitted estimator."""

from typing import Any

from gpusvm.cli.options import ESTIMATORS
from gpusvm.estimators.model import fitted_of


def described(svm: Any) -> dict[str, Any]:
    kernel = fitted_of(svm).kernel
    parameters = svm.get_params()
    fields = {"type": {name: word for word, name in ESTIMATORS.items()}[type(svm).__name__], "kernel": svm.kernel}
    fields |= {
        name: getattr(kernel, name) for name in ("gamma", "degree", "coef0") if name in kernel.description.parameters
    }
    fields |= {name: parameters[name] for name in ("C", "nu", "epsilon") if name in parameters}
    if fitted_of(svm).scheme.targets > 1:
        fields["targets"] = fitted_of(svm).scheme.targets
    elif hasattr(svm, "classes_"):
        fields |= {"classes": svm.classes_, "probabilities": bool(svm.probA_.size)}
    if fitted_of(svm).libsvm_header:
        fields |= {"probabilities": True}
    return fields | {
        "rows": svm.shape_fit_[0],
        "features": svm.n_features_in_,
        "support_vectors": svm.support_.size,
        "kkt_gap": svm.kkt_gap_,
        "device": svm.device_,
    }
