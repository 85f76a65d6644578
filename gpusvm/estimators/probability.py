"""Probabilities from decision values: Platt's sigmoids, fitted on held-out values, and their coupling."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from gpusvm.backends.protocol import Floats, Indices
from gpusvm.solver.formulations import Fit, Task
from gpusvm.solver.training import try_training, without_rows
from gpusvm.solver.waves import Solver

FOLDS = 5
UNFITTED_SIGMOID = -2.0, 0.0  # where max_time left no time for the folds: 0.88 on the margin
LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM
COUPLING_VALUES = 1 << 22  # of the pairwise matrices, held at a time


def draw_folds(label: Indices, random: np.random.RandomState) -> Indices:
    """Each class is dealt out evenly."""
    shuffled = random.permutation(label.size)
    fold = np.empty(label.size, np.int32)
    fold[shuffled[np.argsort(label[shuffled], kind="stable")]] = np.arange(label.size) % FOLDS
    return fold


def calibrated(fits: Iterable[Fit], solver: Solver, fold: Indices, weight: Floats) -> Iterator[tuple[Fit, Any]]:
    """Each fit with its sigmoid's (A, B). All folds are one batch, and each starts from its fit's solution."""
    waiting: deque[Fit] = deque()

    def tasks() -> Iterator[Task]:
        for fit in fits:
            waiting.append(fit)
            if not solver.control.timed_out:
                yield from (without_rows(fit, fold[fit.task.row] == k) for k in range(FOLDS))

    for results in zip(*[try_training(solver, tasks())] * FOLDS, strict=True):
        fit = waiting.popleft()
        if any(isinstance(result, Fit) and result.solution.timed_out for result in results):
            yield fit, UNFITTED_SIGMOID
            continue
        row, values = fit.task.row, np.zeros(fit.task.row.size)
        for k, result in enumerate(results):
            if isinstance(result, Fit):  # a fold with no margin says nothing about its rows
                np.copyto(values, result.values(), where=fold[row] == k)
        yield fit, fit_sigmoid(values, fit.task.target > 0, weight[row])
    yield from ((fit, UNFITTED_SIGMOID) for fit in waiting)


def fit_sigmoid(values: Floats, positive: np.ndarray, weight: Floats) -> Floats:
    """(A, B) of P(positive) = 1/(1 + exp(A·f + B)), by Newton's method with backtracking (Lin, Lin and Weng, 2007)."""
    weight = weight / (weight.sum() / np.count_nonzero(weight) if weight.any() else 1)
    positives, negatives = weight[positive].sum(), weight[~positive].sum()
    target = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    design = np.stack([values, np.ones(values.size)])

    def loss(point: Floats) -> float:
        z = point @ design
        return float(weight @ (np.logaddexp(0, z) - (1 - target) * z))

    point = np.array([0.0, np.log((negatives + 1) / (positives + 1))])
    current = loss(point)
    for _ in range(100):
        p = expit(-(point @ design))
        slope = design @ (weight * (target - p))
        if np.abs(slope).max() < 1e-5:
            break
        hessian = (design * (weight * p * (1 - p))) @ design.T + 1e-12 * np.eye(2)
        step = -np.linalg.lstsq(hessian, slope)[0]
        for length in 0.5 ** np.arange(34):
            if (trial := loss(point + length * step)) < current + 1e-4 * length * (slope @ step):
                break
        else:
            break
        point, current = point + length * step, trial
    return point


def couple(pairwise: Floats, n_classes: int) -> Floats:
    """The p that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² with Σp = 1 (Wu, Lin and Weng, 2004, method 2), solved exactly."""
    pairwise = np.clip(pairwise, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    if n_classes == 2:
        return np.hstack([pairwise, 1 - pairwise])
    first, second = np.triu_indices(n_classes, 1)
    r = np.zeros((len(pairwise), n_classes, n_classes))
    r[:, first, second], r[:, second, first] = pairwise, 1 - pairwise
    quadratic = -r * r.transpose(0, 2, 1)
    np.einsum("nii->ni", quadratic)[:] = np.square(r).sum(axis=1)
    # Adding (Σp)² moves no minimum on the simplex, and makes the matrix definite.
    p = np.maximum(np.linalg.solve(quadratic + 1, np.ones(n_classes)), 0)
    return p / p.sum(axis=1, keepdims=True)
