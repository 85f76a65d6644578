"""The grid of `tune`, and its search."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import stats
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor
from sklearn.utils.sparsefuncs import mean_variance_axis

from gpusvm.backends.kernel import BY_NAME, Form
from gpusvm.cli import console
from gpusvm.cli.options import Fitting, Running
from gpusvm.cli.training.input import TrainingInput, check_parameters
from gpusvm.cli.training.scoring import NEED_PROBABILITIES, guessing_score, scorer_for, warn_unless_better
from gpusvm.evaluation.held_out import fit_params
from gpusvm.model_selection import GridSearchCV, RandomizedSearchCV

UNEVEN = 4  # times the rarest class, that the commonest must exceed


def search(
    jobs: list[TrainingInput], given: dict[str, Any], draws: int | None, folds: int, fitting: Fitting, running: Running
) -> dict[str, Any]:
    """The jobs differ in their kernels, and in the scaling that goes with them."""
    job = jobs[0]
    metric = fitting.metric or _usual_metric(job, fitting)
    # A large nu is infeasible for unequal classes. Any other failure is the user's to see at once.
    options: dict[str, Any] = {"error_score": np.nan if fitting.svm_type == "nu-svc" else "raise"}
    options |= {"checkpoint": str(fitting.checkpoint)} if fitting.checkpoint else {}
    options |= {"cv": job.folds(folds, fitting.seed), "verbose": console.shows_progress(running)}
    options |= {"scoring": scorer_for(job, metric, running), "refit": False}
    scalings_differ = any(other.preparation is not job.preparation for other in jobs)
    model, X = job.for_folds(metric.startswith(NEED_PROBABILITIES), as_pipeline=scalings_differ)
    prefix = "svm__" if hasattr(model, "steps") else ""
    grids = {own.svm.kernel: _grid(own, given) for own in jobs}
    spaces = []
    for own in jobs:
        space = {
            prefix + name: _range_of(values) if draws else values for name, values in grids[own.svm.kernel].items()
        }
        space |= {f"{prefix}class_weight": [None, "balanced"]} if _is_uneven(job) and not fitting.weights else {}
        space |= {f"{prefix}kernel": [own.svm.kernel]} if len(jobs) > 1 else {}
        spaces.append(space | ({"prepare__scale": [own.preparation.scale]} if scalings_differ else {}))
    if draws:
        several = spaces if len(jobs) > 1 else spaces[0]
        done = RandomizedSearchCV(model, several, n_iter=draws, random_state=fitting.seed, **options)
    else:
        done = GridSearchCV(model, spaces, **options)
    done.fit(X, job.y, **fit_params(model, job.weight, job.groups))
    if np.isnan(done.best_score_):
        raise ValueError(f"No candidate has a score for {metric} on every fold.")
    tried = [
        {name.removeprefix(prefix): value for name, value in candidate.items() if name.startswith(prefix)}
        for candidate in done.cv_results_["params"]
    ]
    best = tried[done.best_index_]
    grid = grids[best.get("kernel", job.svm.kernel)]
    ends = [name for name, values in grid.items() if len(values) > 2 and best[name] in (values[0], values[-1])]
    console.notes([f"The best {name}, {best[name]:g}, is at an end of the values tried." for name in ends], running)
    scores = zip(tried, done.cv_results_["mean_test_score"], done.cv_results_["std_test_score"], strict=True)
    candidates = [candidate | {"score": mean, "std": spread} for candidate, mean, spread in scores]
    guessing = guessing_score(job, options["scoring"], options["cv"])
    warn_unless_better(done.best_score_, guessing, metric)
    found = {"metric": metric, "folds": done.n_splits_, "score": done.best_score_, "guessing_score": guessing}
    return found | {"best": best, "tried": candidates}


def _usual_metric(job: TrainingInput, fitting: Fitting) -> str:
    if fitting.threshold:  # It will move the cut, so only the ranking matters.
        return "average_precision"
    if is_regressor(job.svm):
        return "r2"
    if fitting.positive and is_classifier(job.svm):
        return "f1"
    return "balanced_accuracy" if is_outlier_detector(job.svm) or _is_uneven(job) else "accuracy"


def _is_uneven(job: TrainingInput) -> bool:
    """Whether a class is so rare that a model could do well by never predicting it."""
    if not is_classifier(job.svm) or job.y.ndim > 1:
        return False
    sizes = np.bincount(np.unique(job.y, return_inverse=True)[1], job.weight)
    return bool(UNEVEN * sizes.min() < sizes.max())


def _grid(job: TrainingInput, given: dict[str, Any]) -> dict[str, list[float]]:
    grid = {name: given[name] or values for name, values in default_grid(job).items()}
    for name, values in grid.items():
        for value in values:
            check_parameters(clone(job.svm).set_params(**{name: value}))
    return grid


def _range_of(values: list[float]) -> Any:
    """From the least to the largest, evenly in the logarithm where there is one."""
    low, high = min(values), max(values)
    if low == high or high == np.inf:
        return values
    return stats.loguniform(low, high) if low > 0 else stats.uniform(low, high - low)


def default_grid(job: TrainingInput) -> dict[str, list[float]]:
    """Steps of four, in the units of the prepared columns and, for a regression, of y."""
    svm, rows = job.svm, job.rows
    unit = _power_of_two(np.std(job.y)) if is_regressor(svm) else 1.0
    kernel = BY_NAME[svm.kernel]
    lowest = -3 if kernel.form in (Form.SUM, Form.POWER, Form.TANH) else -1
    grid = {"C": [unit * 4.0**k for k in range(lowest, lowest + 6 - is_regressor(svm))], "epsilon": [unit / 8]}
    grid["nu"] = [0.5] if is_regressor(svm) else [0.02, 0.05, 0.1, 0.2, 0.4, 0.6]
    if "gamma" in kernel.parameters:
        means, variances = mean_variance_axis(rows, 0) if sp.issparse(rows) else (np.mean(rows, 0), np.var(rows, 0))
        distance = kernel.scale(means.size, means.mean(), variances.mean())
        spread = _power_of_two(np.sqrt(distance) if kernel.form == Form.ROOT_DECAY else distance)
        grid["gamma"] = [4.0**k / spread for k in range(-3, 1 if "coef0" in kernel.parameters else 3)]
    return {name: values for name, values in grid.items() if name in svm.get_params()}


def _power_of_two(value: float) -> float:
    return float(2 ** np.round(np.log2(value))) if 0 < value < np.inf else 1.0
