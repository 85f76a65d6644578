"""Support vector classifiers."""

from typing import Any, ClassVar

import numpy as np

from gpusvm.estimators.multiclass import BaseSVC
from gpusvm.fitting.parameters import NU, PENALTY, documented, with_constructor
from gpusvm.sklearn_private import StrOptions
from gpusvm.solver.formulations import Formulation, HardMargin, Hinge, NuHinge, SquaredHinge

PARAMETERS = """probability : bool, default=False
        Whether to fit Platt's sigmoids, on five stratified folds, for `predict_proba`. It doesn't change `predict`.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of a class's rows. "balanced" is n_rows / (n_classes · the class's rows), where a row
        counts as often as its `sample_weight` says.
    multi_class : {"ovo", "ovr"}, default="ovo"
        How more than two classes are trained: a function for each pair, or for each class against the rest.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair. It doesn't change the training.
    break_ties : bool, default=False
        Whether a tied vote goes to the class with the larger decision value, rather than to the first.
    random_state : int, RandomState or None, default=None
        Draws the folds for `probability`."""

ATTRIBUTES = """classes_ : ndarray of shape (n_classes,)
        The labels, sorted. After a multi-label fit it is [0, 1] for each column of y, `class_weight_` has the same
        shape, and the functions are the columns.
    class_weight_ : ndarray of shape (n_classes,)
        What `class_weight` came to.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes − 1, n_SV)
        In scikit-learn's layout. With multi_class="ovr" and more than two classes it has a row for each class.
    intercept_, n_iter_ : ndarray of shape (n_functions,)
        The functions are the pairs (0, 1), (0, 2), ... or, with multi_class="ovr", the classes.
    margin_width_ : ndarray of shape (n_functions,)
        2/‖w‖.
    n_support_ : ndarray of shape (n_classes,)
        Each class's number of support vectors.
    probA_, probB_ : ndarray of shape (n_functions,)
        The sigmoids' parameters. Empty without `probability`."""


@documented(classes=PARAMETERS, fitted=ATTRIBUTES)
@with_constructor
class SVC(BaseSVC):
    """C-support vector classification: minimise ½‖w‖² + C Σ ξᵢ.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on slack. ``float("inf")`` is the maximal margin classifier, and raises if the classes overlap.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether C multiplies Σ ξᵢ or Σ ξᵢ².
    <<classes>>
    <<parameters>>

    Attributes
    ----------
    <<fitted>>
    <<attributes>>

    Examples
    --------
    >>> from gpusvm import SVC
    >>> model = SVC(kernel="linear", C=float("inf")).fit([[0.0], [1.0], [4.0]], ["low", "low", "high"])
    >>> model.predict([[2.0], [3.0]]).tolist(), model.margin_width_.round(3).tolist()
    (['low', 'high'], [3.0])
    """

    _sklearn_name = "SVC"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSVC._parameter_constraints,
        "C": PENALTY,
        "loss": [StrOptions({"hinge", "squared_hinge"})],
    }
    C: float = 1.0
    loss: str = "hinge"

    def _formulation(self) -> Formulation:
        if np.isinf(self.C):
            return HardMargin()
        return Hinge(self.C) if self.loss == "hinge" else SquaredHinge(self.C)


@documented(classes=PARAMETERS, fitted=ATTRIBUTES)
@with_constructor
class NuSVC(BaseSVC):
    """ν-support vector classification. Its objectives are those of the `SVC` that has the same solution.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of a function's rows violate the margin, and at least this share are support vectors.
        With class weights, the first holds for the lightest class; the others' rows may carry more.
    <<classes>>
    <<parameters>>

    Attributes
    ----------
    <<fitted>>
    <<attributes>>

    Examples
    --------
    >>> from gpusvm import NuSVC
    >>> NuSVC().fit([[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]).predict([[0.5]])
    array([0])
    """

    _sklearn_name = "NuSVC"
    _parameter_constraints: ClassVar[dict[str, Any]] = {**BaseSVC._parameter_constraints, "nu": NU}
    nu: float = 0.5

    def _formulation(self) -> Formulation:
        return NuHinge(self.nu)
