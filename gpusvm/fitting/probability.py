"""Probabilities from decision values: Platt's sigmoids, fitted on held-out values, and their coupling."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import expit

from gpusvm.backends.numpy_votes import pairs_of
from gpusvm.backends.protocol import Floats, Indices, Mask
from gpusvm.solver.formulations import Fit, Task
from gpusvm.solver.problem import Spans
from gpusvm.solver.training import try_training, without_rows
from gpusvm.solver.waves import Solver

FOLDS = 5
UNFITTED_SIGMOID = -2.0, 0.0  # where max_time left no time for the folds: 0.88 on the margin
LEAST_SLOPE = 0.01  # of a sigmoid whose held-out values give it none
LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM
COUPLING_VALUES = 1 << 22  # of the pairwise matrices, held at a time


def calibrated(fits: Iterable[Fit], solver: Solver, fold: Indices, weight: Floats) -> Iterator[tuple[Fit, Any]]:
    """Each fit with its sigmoids' (A, B), or None if time ran out. All folds are one batch.

    They start from the fits, unless their results could depend on that, and so on the labels that they hold out.
    """
    waiting: deque[Fit] = deque()  # The solver reads tasks ahead, so these are the fits whose folds it holds.
    shares_starts = solver.rows.kernel.is_definite and solver.max_steps is None

    def tasks() -> Iterator[Task]:
        for fit in fits:
            waiting.append(fit)
            if not solver.control.timed_out:
                for k in range(FOLDS):
                    task = without_rows(fit, fold[fit.task.row] == k)
                    yield task if shares_starts else task._replace(previous=None, guess=None)

    outcomes = try_training(solver, tasks())
    while results := list(islice(outcomes, FOLDS)):
        fit = waiting.popleft()
        if any(isinstance(result, Fit) and result.solution.timed_out for result in results):
            yield fit, None
            continue
        row = fit.task.row
        values = np.zeros(fit.task.row.size)
        for k, result in enumerate(results):
            if isinstance(result, Fit):  # a fold with no margin says nothing about its rows
                np.copyto(values, result.values(), where=fold[row] == k)
        yield fit, fit_sigmoids(values, fit.task.target > 0, weight[row], fit.solution.problem.spans)
    yield from ((fit, None) for fit in waiting)


def fit_sigmoids(values: Floats, positive: Mask, weight: Floats, spans: Spans) -> Floats:
    """Each span's (A, B) in P(positive) = 1/(1 + exp(A·f + B)).

    The method is Newton's with backtracking (Lin, Lin and Weng, 2007), on all the spans at once.
    """
    total = spans.sum(weight)
    weight = weight * spans.spread(spans.sum(weight > 0) / np.where(total > 0, total, 1))
    positives, negatives = spans.sum(weight * positive), spans.sum(weight * ~positive)
    target = np.where(positive, spans.spread((positives + 1) / (positives + 2)), spans.spread(1 / (negatives + 2)))

    def loss(point: Floats) -> tuple[Floats, Floats]:
        z = spans.spread(point[0]) * values + spans.spread(point[1])
        return spans.sum(weight * (np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - (1 - target) * z)), z

    prior = np.log((negatives + 1) / (positives + 1))
    point = np.stack([np.zeros(spans.count), prior])
    (current, z) = loss(point)
    going = np.ones(spans.count, bool)
    for _ in range(100):
        p = expit(-z)
        residual = weight * (target - p)
        bend = weight * p * (1 - p)
        slope = np.stack([spans.sum(residual * values), spans.sum(residual)])
        going &= np.abs(slope).max(axis=0) >= 1e-5
        if not going.any():
            break
        # About the values' weighted mean the Hessian is diagonal.
        mass = spans.sum(bend) + 1e-12
        mean = spans.sum(bend * values) / mass
        along = (mean * slope[1] - slope[0]) / (spans.sum(bend * (values - spans.spread(mean)) ** 2) + 1e-12)
        step = np.stack([along, -slope[1] / mass - mean * along])
        length = 1.0 * going
        while True:
            trial, z = loss(point + length * step)
            if not (failed := going & ~(trial < current + 1e-4 * length * (slope * step).sum(axis=0))).any():
                break
            going &= ~failed | (length > 1e-10)
            length = np.where(failed, length / 2, length) * going
        point = point + length * step
        current = trial
    # Held-out values may run against the labels, as when a class has one row. They then show that f tells little, and
    # not that its opposite is true. So the sigmoid stays near the prior, and still rises with f.
    nearly_flat = np.stack([-LEAST_SLOPE / np.maximum(spans.max(np.abs(values)), 1), prior])
    return np.where(point[0] < 0, point, nearly_flat).T


def couple(pairwise: Floats, n_classes: int) -> Floats:
    """The p that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² with Σp = 1 (Wu, Lin and Weng, 2004, method 2), solved exactly."""
    pairwise = np.clip(pairwise, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    if n_classes == 2:
        return np.hstack([pairwise, 1 - pairwise])
    first, second = pairs_of(n_classes)
    r = np.zeros((len(pairwise), n_classes, n_classes))
    r[:, first, second] = pairwise
    r[:, second, first] = 1 - pairwise
    quadratic = -r * r.transpose(0, 2, 1)
    np.einsum("nii->ni", quadratic)[:] = np.square(r).sum(axis=1)
    # Adding (Σp)² moves no minimum on the simplex, and makes the matrix definite.
    p = np.maximum(np.linalg.solve(quadratic + 1, np.ones(n_classes)), 0)
    return p / p.sum(axis=1, keepdims=True)


def lacks_sigmoid(sigmoids: Floats) -> Any:
    """For each function, whether its sigmoid is still the placeholder."""
    return (sigmoids == UNFITTED_SIGMOID).all(axis=1)
