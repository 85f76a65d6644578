"""Making the most of `max_time`.

A solver that is stopped early has a poor model, and an exact fit of fewer rows is far better. So growing samples are
fitted first. Their times foretell that of all the rows, and the last one is the model if those can't be finished.
"""

import copy
import math
import time
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.protocol import Counts, Floats, Matrix
from gpusvm.fitting import inputs
from gpusvm.fitting.functions import Functions, Record, renumbered
from gpusvm.fitting.limits import warm_start
from gpusvm.fitting.planning import Basis, set_up
from gpusvm.fitting.probability import lacks_sigmoid
from gpusvm.fitting.request import Request
from gpusvm.fitting.schemes import Targets
from gpusvm.solver.control import Checkpoint, Control
from gpusvm.solver.formulations import NoSolutionError

# The first sample has at least so many rows, in all and for each class.
FEWEST_ROWS = 500
ROWS_PER_CLASS = 4
# So many rows of a rare class come early, which is enough to outline it ...
RARE_ROWS = 30
RARE_SHARE = 0.25  # ... but all such rows together are at most this share of a sample.
# The samples are 1/4, 1/16, ... of the rows, so that together they add little to a fit that ends in time. Stopping
# at 1/6 would add less, but forecast worse: simulated on the benchmark, twice as many fits ran out of time.
GROWTH = 4
LEAST_GROWTH = 1.3  # where the time left doesn't allow the next of those
AIMED_SHARE = 0.8  # of the time left, that such a sample should take
# A fit's time grows as a power of its rows, which the last two samples show. Noise is kept within these ends.
POWERS = 1.25, 2.25
CAUTIOUS_POWER = 1.75
CLOSE_SHARE = 0.7  # of its time, by which a fit is usually close to its optimum
# A fit with a checkpoint must get on with all the rows in every run, so the samples have only a share of its time.
FIRST_RUNS_SHARE = 0.5
LATER_RUNS_SHARE = 0.1


class Sample(NamedTuple):
    functions: Functions  # over all the training rows
    rows: int  # 0 if the functions are from all the rows
    may_grow: bool = True  # No function has come close on all the rows, so a larger sample would be better.


class _Timing(NamedTuple):
    rows: int
    seconds: float


def first_size(request: Request, kept: Sample | None) -> int | None:
    """None if the data is too small for samples to help, or none could improve on the one that is `kept`."""
    count = np.count_nonzero(request.targets.weight)
    if kept and not kept.may_grow:
        return None
    if kept and kept.rows:
        return GROWTH * kept.rows
    fewest = max(FEWEST_ROWS, ROWS_PER_CLASS * (request.targets.segment.max() + 1))
    if count < 2 * GROWTH * fewest:
        return None
    return math.ceil(count / GROWTH ** math.floor(math.log(count / fewest, GROWTH)))


def deadline_within(control: Control) -> float:
    if not control.checkpoint:
        return control.deadline
    now = time.monotonic()
    return now + (control.deadline - now) * (LATER_RUNS_SHARE if control.checkpoint.found else FIRST_RUNS_SHARE)


def fit_samples(
    svm: Any, basis: Basis, request: Request, size: int, control: Control, best: Sample | None
) -> Sample | None:
    """The largest that the deadline allows. It ends sooner, with time left, once all the rows seem to fit in that."""
    order = _order(request.targets)
    settings = copy.copy(svm)
    settings.gamma = basis.kernel.gamma  # so that the samples and all the rows share one kernel
    timings: list[_Timing] = []
    while size < order.size and not control.timed_out and _may_copy(svm, basis.X, size):
        start = time.monotonic()
        try:
            found = _fitted(settings, basis, request, np.sort(order[:size]), control)
        except (NoSolutionError, MemoryError):  # All the rows may still have a solution, and need no copy.
            break
        best = found if best is None else improved(best, found.functions, found.rows)
        timings.append(_Timing(size, time.monotonic() - start))
        size = _next_size(timings, order.size, control.deadline - time.monotonic())
    return best


def improved(sample: Sample, found: Functions, rows: int = 0) -> Sample:
    """With the functions of a fit of more `rows`, by default all, where those came close to their optimum."""
    borrows = lacks_sigmoid(found.sigmoid)[:, None]
    found = found._replace(sigmoid=np.where(borrows, sample.functions.sigmoid, found.sigmoid))
    functions = sample.functions.replaced(np.arange(found.intercept.size), found, found.is_close)
    may_grow = sample.may_grow and (rows > 0 or not found.is_close.any())
    return Sample(functions, rows if found.is_close.all() else sample.rows, may_grow)


def keep_in(checkpoint: Checkpoint, sample: Sample) -> None:
    """The next run has less time for samples, and may not get as far with all the rows."""
    functions = sample.functions._asdict() | {"record": sample.functions.record._asdict()}
    checkpoint.model = sample._asdict() | {"functions": functions}


def kept_in(checkpoint: Checkpoint) -> Sample | None:
    if checkpoint.model is None:
        return None
    parts = checkpoint.model["functions"]
    functions = Functions(**parts | {"record": Record(**parts["record"])})
    return Sample(**checkpoint.model | {"functions": _unchecked(functions)})


def _order(targets: Targets) -> Counts:
    """The rows that have weight, shuffled so that any first part has each class in proportion, or more if it's rare."""
    rows = np.random.default_rng(0).permutation(targets.weighted_rows())
    stratum = _strata(targets)[rows]
    by_stratum = np.argsort(stratum, kind="stable")
    rows, stratum = rows[by_stratum], stratum[by_stratum]
    rank = np.arange(rows.size) - np.searchsorted(stratum, stratum)
    sizes = np.bincount(stratum)
    as_if = np.maximum(sizes, RARE_SHARE * rows.size / np.count_nonzero(sizes))
    return rows[np.argsort(rank / np.where(rank < RARE_ROWS, as_if[stratum], sizes[stratum]), kind="stable")]


def _strata(targets: Targets) -> Counts:
    """Each row's class, as its place in the flattened `class_weight`. Among labels, that is its rarest 0 or 1."""
    if np.ndim(targets.class_weight) < 2:
        return targets.segment.astype(np.int64)
    has = targets.y
    present = has[targets.weight > 0].mean(axis=0)
    rarest = np.where(has, present, 1 - present).argmin(axis=1)
    return 2 * rarest + has[np.arange(rarest.size), rarest]


def _sampled(targets: Targets, rows: Counts) -> Targets:
    """The targets on these rows, allowing for the classes that have more than their share of them.

    Such a class keeps its rows' penalties, without which it would never be predicted, up to the heaviest class's sum.
    For the probabilities it counts only in proportion.
    """
    own = targets.on_rows(rows)
    if targets.class_weight is None:
        return own
    stratum = _strata(targets)
    class_weight = targets.class_weight.ravel()
    sizes = np.bincount(stratum[targets.weight > 0], minlength=class_weight.size)
    due = sizes * rows.size / sizes.sum()
    stratum = stratum[rows]
    taken = np.bincount(stratum, minlength=class_weight.size)
    share: Floats = np.where(taken > due + 1, due / np.maximum(taken, 1), 1.0)
    penalties = np.bincount(stratum, own.sample_weight, class_weight.size) * class_weight
    heaviest = (share * penalties).max()
    kept = np.divide(heaviest, penalties, out=np.ones(share.size), where=penalties > heaviest)
    return own._replace(sample_weight=own.sample_weight * share[stratum], weight=own.weight * kept[stratum])


def _may_copy(svm: Any, X: Matrix, rows: int) -> bool:
    """Copies of a mapped file must fit the budget."""
    return not (svm.cache_size and inputs.is_mapped(X)) or rows * X[0].nbytes <= svm.cache_size * 2**20


def _fitted(settings: Any, basis: Basis, request: Request, rows: Counts, control: Control) -> Sample:
    X = inputs.on_rows(basis.X, rows, basis.kernel.kind)
    # A generator of the user's must be left for the folds of all the rows.
    own = request._replace(targets=_sampled(request.targets, rows), random_state=copy.deepcopy(request.random_state))
    segment = own.targets.segment
    with set_up(settings, X, segment, own.most_variables(segment), control) as (solver, _):
        functions = warm_start.solve_all(solver, own)
    coef = renumbered(functions.coef, rows, basis.X.shape[0])
    return Sample(_unchecked(functions._replace(coef=coef)), rows.size)


def _unchecked(functions: Functions) -> Functions:
    """With no claim to be optimal."""
    unknown = np.full(functions.intercept.size, np.nan)
    gap = np.full(unknown.size, np.inf)
    return functions._replace(
        record=functions.record._replace(gap=gap, dual_objective=unknown, primal_objective=unknown)
    )


def _next_size(timings: list[_Timing], count: int, seconds_left: float) -> int:
    rows, seconds = timings[-1]
    seconds = max(seconds, 1e-3)
    power = 2.0
    if len(timings) > 1:
        before = timings[-2]
        power = float(np.clip(math.log(seconds / max(before.seconds, 1e-3), rows / before.rows), *POWERS))
    ratio = count / rows
    forecast = seconds * ratio**power
    if ratio > GROWTH:  # The further a forecast reaches, the less it is trusted.
        forecast = seconds * ratio ** max(power, CAUTIOUS_POWER) * math.sqrt(ratio / GROWTH)
    if CLOSE_SHARE * forecast < seconds_left:
        return count
    affordable = (AIMED_SHARE * max(seconds_left, 0) / seconds) ** (1 / power)
    return min(math.ceil(rows * min(max(affordable, LEAST_GROWTH), GROWTH)), count)
