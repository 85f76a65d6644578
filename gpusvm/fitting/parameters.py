"""The parameters that all estimators share: their constraints and their documentation."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator

from gpusvm.backends.kernel import BY_NAME
from gpusvm.sklearn_private import Interval, StrOptions, validate_parameter_constraints

KERNEL_NAMES = set(BY_NAME) - {"precomputed"}

KERNEL_CONSTRAINTS: dict[str, Any] = {
    "degree": [Interval(Integral, 0, 2**31 - 1, closed="both")],
    "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
    "coef0": [Interval(Real, None, None, closed="neither")],
}

CHECKPOINT_CONSTRAINTS: dict[str, Any] = {
    "checkpoint": [str, os.PathLike, None],
    "checkpoint_interval": [Interval(Real, 0, None, closed="left")],
}

COMMON_CONSTRAINTS: dict[str, Any] = {
    **KERNEL_CONSTRAINTS,
    "kernel": [StrOptions(KERNEL_NAMES | {"precomputed"}), callable],
    "tol": [Interval(Real, 0.0, None, closed="neither")],
    "shrinking": ["boolean"],
    "cache_size": [Interval(Real, 0, None, closed="neither"), None],
    "verbose": ["verbose"],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "max_time": [Interval(Real, 0, None, closed="right"), None],
    "warm_start": ["boolean"],
    **CHECKPOINT_CONSTRAINTS,
    "prediction_precision": [StrOptions({"float64", "float32"})],
    "device": [str],
    "n_jobs": [Integral, None],
}

NU = [Interval(Real, 0.0, 1.0, closed="right")]
PENALTY = [Interval(Real, 0.0, None, closed="right")]
PLAIN_VALUES = int, float, str, type(None)

Class = TypeVar("Class", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_constructor(cls: Class) -> Class:
    """The annotated attributes become keyword arguments, which are stored unchanged, as scikit-learn requires."""
    dataclass(kw_only=True, eq=False, repr=False)(cls)
    return cls


@with_constructor
class CommonParameters(BaseEstimator):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float | None = None
    verbose: bool = False
    max_iter: int = -1
    max_time: float | None = None
    warm_start: bool = False
    checkpoint: Any = None
    checkpoint_interval: float = 60
    prediction_precision: str = "float64"
    device: str = "auto"
    n_jobs: int | None = None

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn reads the constructor's signature at every call."""
        return super()._get_param_names()

    def _validate_params(self) -> None:
        """scikit-learn's check takes longer than a small fit, so the numbers and words that passed are remembered."""
        kind: Any = type(self)
        for name, value in self.get_params(deep=False).items():
            check = _check_once if isinstance(value, PLAIN_VALUES) else _check
            check(kind, name, value)


def _check(kind: Any, name: str, value: Any) -> None:
    validate_parameter_constraints(kind._parameter_constraints, {name: value}, caller_name=kind.__name__)


_check_once = lru_cache(maxsize=1024, typed=True)(_check)


_FORMULAS = "\n        ".join(f'"{name}": {row.formula}.' for name, row in BY_NAME.items() if name in KERNEL_NAMES)

COMMON_PARAMETERS = """\
kernel : str or callable, default="rbf"
        <<kernels>>
        With "precomputed", X holds each row's kernel values against the training rows.
        A callable maps two data sets to such a matrix.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        γ. "auto" is 1 / n_features. "scale" is 1 / (n_features · X.var()), with X.std() in place of X.var() for the
        laplacian kernel and X.mean() for chi2. A row counts there as often as its `sample_weight` says. A kernel whose
        formula has no γ ignores it.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest violation of the optimality conditions that a fit may leave, as in LIBSVM. In a regression whose y
        has a standard deviation under 1, it is a share of that.
    shrinking : bool, default=True
        Whether to set aside the variables that have settled. It changes the speed only.
    cache_size : float or None, default=None
        Megabytes for cached kernel values and the solver's state. None takes a quarter of the host's free memory,
        or 85% of a GPU's.
    verbose : bool, default=False
        Whether to show a progress bar, with an estimate of the time left.
    max_iter : int, default=-1
        The most SMO steps for each problem. With -1 the limit is 10⁸, or 2,000 a variable if that is more.
    max_time : float or None, default=None
        Seconds after which the fit ends, with a warning. If all the rows would take longer, it fits a sample of them.
    warm_start : bool, default=False
        Whether to continue from the last solution, as after a change of C or `tol`, or with rows appended.
    checkpoint : path or None, default=None
        A file that keeps the fit's progress. The same call resumes from it, and removes it on convergence.
    checkpoint_interval : float, default=60
        Seconds between checkpoints.
    prediction_precision : {"float64", "float32"}, default="float64"
        Of the kernel values in decision values and in regression's predictions. "float32" is about twice as fast.
        It can be set after the fit, and a vote among classes stays exact.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        "auto" takes a GPU if there is one and the job is large enough. "cuda" never falls back to the CPU for a fit.
    n_jobs : int or None, default=None
        CPU threads. -1 is every core, -2 is all but one, and so on. None is every core, within
        `OMP_NUM_THREADS`.""".replace("<<kernels>>", _FORMULAS)

COMMON_ATTRIBUTES = """support_ : ndarray of shape (n_SV,)
        The support vectors' row numbers.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        Empty for a precomputed or callable kernel. It is read-only, as are `support_`, `dual_coef_` and `intercept_`.
    coef_ : ndarray or sparse matrix of shape (n_functions, n_features)
        w, for the linear kernel only.
    gamma_ : float
        The number that `gamma` came to, for the kernels that have one.
    primal_objective_, dual_objective_ : ndarray of shape (n_functions,)
        The optimum lies between the two. Like the solver's kernel values, they may carry float32's rounding.
    kkt_gap_ : float
        The largest violation of the optimality conditions, checked in float64. Above `tol`, `fit` has warned.
        It is infinite if `max_time` left no time to check, and NaN for an imported or a compressed model.
    compression_error_ : float
        Only on the result of `compress`, which measured it.
    fit_status_ : int
        0 if the gap is within `tol`, else 1.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        Its number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names."""

ONE_FUNCTION = """dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
        The support vectors' coefficients.
    intercept_, n_support_ : ndarray of shape (1,)
        The function's constant, and the number of support vectors.
    n_iter_ : int
        SMO steps."""


def documented(**sections: str) -> Callable[[Class], Class]:
    """Replace <<name>> in a class's docstring, so that shared text stands once."""

    def fill(cls: Class) -> Class:
        for name, text in {"parameters": COMMON_PARAMETERS, "attributes": COMMON_ATTRIBUTES, **sections}.items():
            cls.__doc__ = cls.__doc__ and cls.__doc__.replace(f"<<{name}>>", text)
        return cls

    return fill
