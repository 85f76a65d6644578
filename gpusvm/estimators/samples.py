"""Making the most of `max_time`.

A solver that is stopped early has a poor model, and an exact fit of fewer rows is far better. So growing samples are
fitted first. Their times foretell that of all the rows, and the last one stands in if those can't be finished.
"""

import copy
import math
import time
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.arrays import device_selected, on_device_of
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Counts, Matrix
from gpusvm.estimators import inputs, warm_start
from gpusvm.estimators.functions import Functions, renumbered
from gpusvm.estimators.planning import Basis, set_up
from gpusvm.estimators.probability import lacks_sigmoid
from gpusvm.estimators.request import Request
from gpusvm.estimators.schemes import Targets
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import NoSolutionError

# The first sample has at least so many rows, in all and for each class.
FEWEST_ROWS = 500
ROWS_PER_CLASS = 4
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
    rows: int  # 0 if only its sigmoids are still in use


class _Timing(NamedTuple):
    rows: int
    seconds: float


def first_size(request: Request) -> int | None:
    """None if the data is too small for samples to help."""
    count = np.count_nonzero(request.targets.weight)
    fewest = max(FEWEST_ROWS, ROWS_PER_CLASS * (request.targets.segment.max() + 1))
    if count < 2 * GROWTH * fewest:
        return None
    return math.ceil(count / GROWTH ** math.floor(math.log(count / fewest, GROWTH)))


def deadline_within(control: Control) -> float:
    if not control.checkpoint:
        return control.deadline
    now = time.monotonic()
    return now + (control.deadline - now) * (LATER_RUNS_SHARE if control.checkpoint.found else FIRST_RUNS_SHARE)


def fit_samples(svm: Any, basis: Basis, request: Request, size: int, control: Control) -> Sample | None:
    """The largest that the deadline allows. It ends sooner, with time left, once all the rows seem to fit in that."""
    order = _order(request.targets)
    settings = copy.copy(svm)
    settings.gamma = basis.kernel.gamma  # so that the samples and all the rows share one kernel
    best = None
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


def improved(sample: Sample, found: Functions, rows: int) -> Sample:
    """With the functions of a fit of more rows, where those came close to their optimum."""
    borrows = lacks_sigmoid(found.sigmoid)[:, None]
    found = found._replace(sigmoid=np.where(borrows, sample.functions.sigmoid, found.sigmoid))
    functions = sample.functions.replaced(np.arange(found.intercept.size), found, found.is_close)
    return Sample(functions, rows if found.is_close.all() else sample.rows)


def _order(targets: Targets) -> Counts:
    """The rows that have weight, shuffled so that any first part has each class in proportion, and at least once."""
    rows = np.random.default_rng(0).permutation(targets.weighted_rows())
    rows = rows[np.argsort(targets.segment[rows], kind="stable")]
    segment = targets.segment[rows]
    rank = np.arange(rows.size) - np.searchsorted(segment, segment)
    return rows[np.argsort(rank / np.bincount(segment)[segment], kind="stable")]


def _may_copy(svm: Any, X: Matrix, rows: int) -> bool:
    """Copies of a mapped file must fit the budget."""
    return not (svm.cache_size and inputs.is_mapped(X)) or rows * X[0].nbytes <= svm.cache_size * 2**20


def _fitted(settings: Any, basis: Basis, request: Request, rows: Counts, control: Control) -> Sample:
    with device_selected(basis.X):
        places = on_device_of(rows, basis.X)
        X = basis.X[places[:, None], places] if basis.kernel.kind == Kind.PRECOMPUTED else basis.X[places]
    # A generator of the user's must be left for the folds of all the rows.
    own = request._replace(targets=request.targets.on_rows(rows), random_state=copy.deepcopy(request.random_state))
    segment = own.targets.segment
    with set_up(settings, X, segment, own.most_variables(segment), control) as (solver, _):
        functions = warm_start.solve_all(solver, own)
    unknown = np.full(functions.intercept.size, np.nan)
    record = functions.record._replace(
        gap=np.full(unknown.size, np.inf), dual_objective=unknown, primal_objective=unknown
    )
    coef = renumbered(functions.coef, rows, basis.X.shape[0])
    return Sample(functions._replace(coef=coef, record=record), rows.size)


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
