"""From flags and a file to a fitted, saved model."""

import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_class_weight
from typer import BadParameter

import gpusvm
from gpusvm.backends.kernel import BY_NAME, Kernel, Kind
from gpusvm.cli import advice, console, estimates
from gpusvm.cli.data import PREFIX, name_of, read, require_labels, target_of
from gpusvm.cli.labels import meaning
from gpusvm.cli.options import ESTIMATORS, STREAM, Fitting, Reading, Running
from gpusvm.cli.outputs import LIBSVM_MODEL, MODEL, check_output
from gpusvm.cli.summary import described
from gpusvm.estimators.model import fitted_of, install
from gpusvm.io import Preparation, write_libsvm_model
from gpusvm.io.dataset import listing
from gpusvm.io.libsvm_model import integer_labels


@dataclass
class Plan:
    svm: Any
    preparation: Any  # fitted on all rows; None for a precomputed kernel
    X: Any
    rows: Any  # X, prepared
    y: Any
    ids: Any = None  # of a precomputed kernel's rows: their columns in X, from 0
    groups: Any = None  # a number for each row

    def for_folds(self) -> tuple[Any, Any]:
        """An unfitted model and its input. A bare estimator's folds run as one batch."""
        if self.preparation is None or self.preparation.is_identity_:
            return clone(self.svm), self.rows
        return clone(Pipeline([("prepare", self.preparation), ("svm", self.svm)])), self.X

    def folds(self, count: int, seed: int) -> Any:
        """Shuffled and stratified, as in LIBSVM. More folds than rows, or than groups, leave one out."""
        from sklearn import model_selection

        stratified = is_classifier(self.svm) and self.y.ndim == 1
        stratified = stratified and np.unique(self.y, return_counts=True)[1].max() >= count
        if self.groups is not None and not self.groups.any():
            raise ValueError("--groups needs two groups or more, but all rows are in one.")
        kind = "Stratified" * bool(stratified) + "Group" * (self.groups is not None) + "KFold"
        count = max(2, min(count, len(self.y) if self.groups is None else int(self.groups.max()) + 1))
        return getattr(model_selection, kind)(count, shuffle=True, random_state=seed)


def model_path(data: str, model: Path | None, fitting: Fitting) -> Path:
    if data == STREAM and not model:
        raise BadParameter("Standard input has no name for the model to take, so give MODEL.")
    path = model or Path(f"{Path(data.removeprefix(PREFIX)).name}.model")
    check_output(path, data, replaces=(MODEL, LIBSVM_MODEL))
    check_output(fitting.checkpoint, data, path)
    return path


def plan(
    data: str,
    penalties: dict[str, Any],
    fitting: Fitting,
    reading: Reading,
    running: Running,
    tuning: bool = False,
    groups: str | None = None,
) -> Plan:
    """By default `tuning` scales any data, and training only a table."""
    console.hear_library(running)
    svm = _estimator(penalties, fitting, running)
    zero_based = False if svm.kernel == "precomputed" else None  # so that index 0 is an id
    numbered = {word: f"column {word}" for word in fitting.drop or ()}  # its name, if the file has no header
    numbered |= {groups: f"column {groups}"} if groups else {}
    dataset = read(data, reading, running, zero_based=zero_based, text_columns=[*numbered, *numbered.values()])
    data = name_of(data)
    grouping = _groups(data, dataset.X, groups) if groups else None
    X, ids = dataset.X, dataset.ids
    y: Any = dataset.y
    if fitting.svm_type != "one-class":
        require_labels(data, dataset)
    if is_regressor(svm) and y.dtype.kind not in "biuf":
        raise ValueError(f"A regression needs numbers as labels, but {data} has {str(y[0])!r}.")
    if fitting.weights and is_classifier(svm):
        svm.class_weight = _class_weight(fitting.weights, np.unique(y).tolist())
    elif fitting.weights:
        console.tell("warning", f"Class weights have no effect on {fitting.svm_type}.")
    if svm.kernel == "precomputed":
        if fitting.scale or numbered:
            raise BadParameter("--scale, --drop and --groups don't go with a precomputed kernel.")
        X = X.toarray() if hasattr(X, "toarray") else np.asarray(X)
        if ids is None:
            return Plan(svm, None, X, X, y)
        if not 1 <= ids.min() <= ids.max() <= X.shape[1]:
            raise ValueError(f"Each row of {data} must start with 0:id, with an id from 1 to {X.shape[1]}.")
        return Plan(svm, None, X, X[:, ids - 1], np.ones(ids.size) if y is None else y, ids - 1)
    if dataset.precomputed:
        raise ValueError(f"The rows of {data} start with 0:id, like a precomputed kernel's. Give -t 4.")
    is_table = isinstance(X, pd.DataFrame)
    preparation = Preparation(
        scale=(is_table or tuning) and _takes_scaling(svm.kernel) if fitting.scale is None else fitting.scale,
        drop=[name if is_table and name in X and word not in X else word for word, name in numbered.items()],
        target=target_of(dataset, reading.columns) or ("target" if data.startswith(PREFIX) else None),
        zero_based=dataset.zero_based,
    )
    rows = preparation.fit_transform(X)
    console.notes(preparation.describe(), running)
    if svm.gamma == "auto" and dataset.zero_based:  # LIBSVM divides by the largest index
        svm.gamma = 1 / max(1, rows.shape[1] - 1)
    return Plan(svm, preparation, X, rows, y, groups=grouping)


def _takes_scaling(kernel: str) -> bool:
    """The others compare counts, bits or directions, which scaling would change."""
    return not (BY_NAME[kernel].non_negative or Kernel(Kind[kernel.upper()]).divides)


def _groups(data: str, X: Any, name: str) -> Any:
    columns = list(getattr(X, "columns", []))
    if not (found := [own for own in (name, f"column {name}") if own in columns]):
        having = f"Its other columns are {listing(columns, 20)}." if columns else "Only a table has named columns."
        raise ValueError(f"{data} has no column {name!r} for --groups. {having}")
    codes = pd.factorize(X[found[0]])[0]
    if (codes < 0).any():
        raise ValueError(f"The group {found[0]!r} is missing in {np.count_nonzero(codes < 0):,} rows of {data}.")
    return codes


def check_libsvm_format(plan: Plan) -> None:
    """Before the fit, which would otherwise be lost."""
    if plan.preparation and not plan.preparation.is_identity_:
        lacks = "preparation of the data. Give --no-scale, and data with no text or missing values"
    elif not BY_NAME[plan.svm.kernel].libsvm_name:
        lacks = f"{plan.svm.kernel} kernel"
    elif np.ndim(plan.y) > 1:
        lacks = "models with several targets"
    else:
        if is_classifier(plan.svm):
            integer_labels(np.unique(plan.y))
        return
    raise ValueError(f"--libsvm can't be used: LIBSVM's format has no {lacks}.")


def _estimator(penalties: dict[str, Any], fitting: Fitting, running: Running) -> Any:
    """As in LIBSVM, a flag that the type has no use for is ignored."""
    svm = getattr(gpusvm, ESTIMATORS[fitting.svm_type])()
    given = {name: getattr(fitting, name) for name in ("kernel", "degree", "coef0", "cache_size", "tol", "max_time")}
    given |= {"shrinking": bool(fitting.shrinking), "probability": bool(fitting.probability), **penalties}
    given |= {"random_state": fitting.seed, "device": running.device, "n_jobs": running.threads}
    svm.set_params(**{name: given[name] for name in svm.get_params() if given.get(name) is not None})
    check_parameters(svm)
    return svm


def check_parameters(svm: Any) -> None:
    try:
        svm._validate_params()
    except ValueError as error:
        name = re.sub(r"The '(\w+)' parameter of \w+", lambda m: f"--{m[1].replace('_', '-')}", str(error))
        raise BadParameter(name.replace("--C ", "--cost ").replace(" or None", "")) from error


def _class_weight(words: list[str], classes: list[Any]) -> Any:
    if words == ["balanced"]:
        return "balanced"
    weights = dict.fromkeys(classes, 1.0)
    for word in words:
        name, _, number = word.rpartition("=")
        weight = pd.to_numeric(number, errors="coerce")
        if not (name and 0 <= weight < np.inf):
            raise BadParameter(f"a weight is --weight LABEL=X or -wLABEL X, with X at least 0, unlike {word!r}.")
        named = [label for label in classes if name == str(label)]
        named += [label for label in classes if meaning(name) == meaning(label)]
        if named:
            weights[named[0]] *= float(weight)
        else:
            console.tell("warning", f"No row has the label {name}, so its weight is unused.")
    return weights


def fit_and_save(plan: Plan, path: Path, fitting: Fitting, running: Running) -> dict[str, Any]:
    svm, start = plan.svm, time.perf_counter()
    if fitting.checkpoint:
        svm.set_params(checkpoint=str(fitting.checkpoint))
    svm.set_params(verbose=console.shows_progress(running))
    svm.fit(*((plan.rows, plan.y) if plan.ids is None else _by_id(plan)))
    seconds = time.perf_counter() - start
    if is_regressor(svm) and not svm.fit_status_:
        some = np.random.default_rng(0).permutation(len(plan.y))[: advice.ROWS]
        advice.check_cost(svm, [(plan.y[some], svm.predict((plan.rows if plan.ids is None else plan.X)[some]))])
    if is_classifier(svm) and (plan.ids is not None or getattr(plan.preparation, "zero_based", None) is not None):
        install(svm, replace(fitted_of(svm), tie_order=_libsvm_order(plan.y)))
    svm.set_params(verbose=False)
    if fitting.probability and is_regressor(svm):
        estimates.add_error_scale(svm, plan.y - _held_out_predictions(plan, fitting.seed))
    elif fitting.probability and not is_classifier(svm):
        estimates.add_density_marks(svm, svm.decision_function(plan.rows if plan.ids is None else plan.X))
    if fitting.libsvm:
        write_libsvm_model(svm, path, zero_based=bool(getattr(plan.preparation, "zero_based", False)))
    else:
        gpusvm.save(Pipeline([("prepare", plan.preparation), ("svm", svm)]) if plan.preparation else svm, path)
    return {"model": path, **described(svm), "rows": plan.rows.shape[0], "seconds": round(seconds, 2)}


def _held_out_predictions(plan: Plan, seed: int) -> Any:
    from gpusvm.model_selection import cross_val_predict

    return cross_val_predict(*plan.for_folds(), plan.y, cv=plan.folds(5, seed))


def _libsvm_order(y: Any) -> Any:
    """The classes as first seen, but +1 before −1. It breaks tied votes, and orders the probabilities."""
    classes, first = np.unique(y, return_index=True)
    return np.array([1, 0]) if classes.tolist() == [-1, 1] else np.argsort(first)


def _by_id(plan: Plan) -> tuple[Any, Any, Any]:
    """Test rows have a column for every id, so each training row goes to its id's place. Absent ids weigh nothing."""
    width, svm = plan.X.shape[1], plan.svm
    source = np.zeros(width, np.intp)
    source[plan.ids] = np.arange(plan.ids.size)
    if (plan.y[source][plan.ids] != plan.y).any():
        raise ValueError("Two rows of the precomputed kernel have the same id and different labels.")
    if getattr(svm, "class_weight", None) == "balanced":
        classes = np.unique(plan.y)
        weights = compute_class_weight("balanced", classes=classes, y=plan.y)
        svm.class_weight = dict(zip(classes.tolist(), weights.tolist(), strict=True))
    count = np.bincount(plan.ids, minlength=width)
    gram = plan.X[source]
    gram[count == 0], gram[:, count == 0] = 0, 0
    return gram, plan.y[source], count
