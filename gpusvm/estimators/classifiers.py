"""Support vector classifiers."""

from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from gpusvm.backends.arrays import on_device_of, to_host
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting import labels
from gpusvm.fitting.assembly import warn_unless_converged
from gpusvm.fitting.fit import fit
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.parameters import COMMON_CONSTRAINTS, NU, PENALTY, documented, with_constructor
from gpusvm.fitting.probability import COUPLING_VALUES
from gpusvm.fitting.request import Request
from gpusvm.fitting.schemes import ClassScheme, Targets, scheme_for
from gpusvm.messages import argument
from gpusvm.sklearn_private import Hidden, StrOptions
from gpusvm.solver.formulations import Formulation, HardMargin, Hinge, NuHinge, SquaredHinge

MOST_PAIRED_CLASSES = 4096  # 8.4 million pairs
NORM_VALUES = 1 << 22  # decision values held at a time


@with_constructor
class BaseSVC(ClassifierMixin, BaseSVM):
    """With two classes, a result about the margin is shaped (rows,). With more it has a column for each function."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **COMMON_CONSTRAINTS,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "multi_class": [StrOptions({"ovr", "ovo"})],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    # Under metadata routing, a splitter's groups would otherwise be refused until the user had said where they go.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    probability: bool | str = False
    class_weight: Any = None
    multi_class: str = "ovo"
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on X, an array, DataFrame or sparse matrix on the host or a GPU. `sample_weight` scales penalties.

        With `probability`, rows that have the same entry in `groups` stay in one fold of the calibration.
        """
        fit(self, X, y, sample_weight, groups)
        warn_unless_converged(self)
        return self

    def _wants_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"  # scikit-learn's default, which means False

    def _request(self, y: Any, weight: Floats) -> Request:
        y = labels.checked_targets(y, weight.size, self)
        self.probA_, self.probB_ = np.empty((2, 0))
        targets = self._labelled(y, weight) if y.ndim == 2 else self._classified(y, weight)
        scheme = scheme_for(self.classes_, labels.column_count(y), against_rest=self.multi_class == "ovr")
        return Request(scheme, self._formulation(), targets, self._wants_probabilities(), self.random_state)

    def _labelled(self, y: Any, weight: Floats) -> Targets:
        has_label = labels.indicators(y)
        self.classes_ = np.tile([0, 1], (y.shape[1], 1))
        by_label = [labels.class_weights(self.class_weight, np.arange(2), has, weight) for has in has_label.T]
        self.class_weight_ = np.array(by_label)  # (labels, 2): of a row that lacks each label, and of one that has it
        return Targets.in_one_segment(has_label, weight, self.class_weight_)

    def _classified(self, y: Any, weight: Floats) -> Targets:
        self.classes_, label = labels.encode(y)
        self.class_weight_ = labels.class_weights(self.class_weight, self.classes_, label, weight)
        if self.multi_class == "ovo" and (count := self.classes_.size) > MOST_PAIRED_CLASSES:
            raise ValueError(
                f"y has {count:,} classes, which would need a function for each of {count * (count - 1) // 2:,} pairs. "
                f"The limit is {MOST_PAIRED_CLASSES:,} classes. Use "
                + argument("multi_class", "ovr")
                + ", which fits one for each class."
            )
        weighted = weight * self.class_weight_[label]
        if np.count_nonzero(np.bincount(label, weighted)) < 2:
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
        return Targets(label, weight, weighted, label, self.class_weight_)

    def decision_function(self, X: Any) -> Any:
        """Shaped (rows,) for two classes, and positive for `classes_[1]`; otherwise see `decision_function_shape`.

        A multi-label model has a column for each label, positive where a row has it.
        """
        by_pair = self.decision_function_shape == "ovo"
        return on_device_of(self._scheme().decisions(self._outputs(X), by_pair), X)

    def predict(self, X: Any) -> Any:
        """Each row's class or, for a multi-label model, a 0 or a 1 for each label."""
        scheme = self._scheme()
        if self.break_ties and self.decision_function_shape == "ovo" and scheme.targets == 1:
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return on_device_of(scheme.predictions(self._outputs(X), self, fitted_of(self).tie_order), X)

    def _offers_probabilities(self) -> bool:
        if not self._wants_probabilities():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Shaped (rows, classes). Near a boundary its largest entry may differ from `predict`, which doesn't use it.

        A multi-label model gives each label's own probability.
        """
        outputs = self._outputs(X)
        scheme = self._scheme()
        if not self.probA_.size:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        parts = []
        step = max(1, COUPLING_VALUES // (2 * scheme.functions))
        count = outputs.rows.shape[0]
        for first in range(0, count, step):
            part = outputs if count <= step else outputs._replace(rows=outputs.rows[first : first + step])
            positive = expit(-(self.probA_ * to_host(part.values()) + self.probB_))
            parts.append(scheme.probabilities(positive, self.n_support_))
        return on_device_of(np.concatenate(parts), X)

    @available_if(_offers_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return on_device_of(np.log(to_host(self.predict_proba(X))), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on X. A row with several labels counts only if all of them are right."""
        predicted = to_host(self.predict(X))
        is_plain = type(y) is np.ndarray and y.dtype.kind in "biuU" and y.dtype.kind == predicted.dtype.kind
        if is_plain and y.ndim == 1 and y.shape == predicted.shape and sample_weight is None:
            return int(np.count_nonzero(y == predicted)) / y.size  # scikit-learn's checks take longer than a small fit.
        from sklearn.metrics import accuracy_score

        return accuracy_score(to_host(y), predicted, sample_weight=to_host(sample_weight))

    def _scheme(self) -> ClassScheme:
        return cast(ClassScheme, fitted_of(self).scheme)

    @property
    def margin_width_(self) -> Floats:
        """2/‖w‖ for each function. It has a meaning only under a positive semi-definite kernel."""
        with np.errstate(divide="ignore"):
            return 2 / self._norms()

    def signed_distance(self, X: Any) -> Any:
        """Each row's distance from the boundary, f(x)/‖w‖, with the sign of the decision value."""
        scheme = self._scheme()
        with np.errstate(divide="ignore", invalid="ignore"):
            return on_device_of(scheme.shaped(scheme.sign * to_host(self._values(X)) / self._norms()), X)

    def slack(self, X: Any, y: Any) -> Any:
        """ξ = max(0, 1 − y·f(x)), with y as ±1. NaN in the column of a pair of classes that the row isn't in."""
        return on_device_of(self._scheme().shaped(np.maximum(0, 1 - self._margins(X, y))), X)

    def margin_position(self, X: Any, y: Any) -> NDArray[np.str_]:
        """Where each row lies: "outside" the margin, "on" it to within `tol`, "inside" it, or on the "wrong side".

        The text is empty in the column of a pair of classes that the row isn't in.
        """
        margins = self._margins(X, y)
        record = fitted_of(self).record
        tolerance = np.minimum(record.scale * np.fmax(self.tol, record.gap), 0.5)
        cases = [margins < 0, margins < 1 - tolerance, margins <= 1 + tolerance, margins > 1]
        return self._scheme().shaped(np.select(cases, ["wrong side", "inside", "on", "outside"], ""))

    def _margins(self, X: Any, y: Any) -> Floats:
        values = to_host(self._values(X))
        return values * self._scheme().sides(to_host(y), len(values), self)

    def _norms(self) -> Floats:
        """‖w‖² = Σⱼ coefⱼ·(f(vectorⱼ) − intercept). NaN where an indefinite kernel makes that negative."""
        model = fitted_of(self)
        if model.squared_norm is None:
            if model.kernel.kind == Kind.PRECOMPUTED:
                raise AttributeError(
                    "An imported or compressed model with a precomputed kernel doesn't hold its margin's width."
                )
            vectors = model.vectors
            expansion = model.on(self._prediction_backend(vectors))
            total = np.zeros(model.intercept.size)
            step = max(1, NORM_VALUES // total.size)
            for first in range(0, self.support_.size, step):
                values = expansion.evaluate(vectors[first : first + step]) - model.intercept
                total += model.coef[first : first + step].multiply(values).sum(axis=0)
            model.squared_norm = total
        with np.errstate(invalid="ignore"):
            return np.sqrt(model.squared_norm)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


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
