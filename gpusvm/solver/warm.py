"""Starting a problem from the solution of a similar one."""

import numpy as np

from gpusvm.backends.protocol import Floats, Mask
from gpusvm.solver.problem import Anchor, Problem, Solution, Spans, snapped

# Coefficients grow with C where at least this share of them sit on it. Otherwise they stay as they are.
BOUNDED_SHARE = 0.1


def warm_started(problem: Problem, previous: Solution) -> Problem:
    """`previous` has the same rows and kernel. Its box, p, D and sums may all differ.

    Kβ is linear in β, so a scaled solution is an anchor that costs no kernel values.
    """
    old, beta = previous.problem, previous.beta
    scale = _scale(beta, problem, bounded=(beta != 0) & ((beta == old.lower) | (beta == old.upper)))
    anchor = _snapped(scale * beta, problem)
    gradient = problem.linear - scale * previous.product() - problem.diagonal * anchor
    start = feasible(anchor, problem, previous.gradient)
    return problem._replace(start=start, anchor=Anchor(anchor, gradient, scale * previous.error))


def guessed_start(problem: Problem, coefficients: Floats) -> Problem:
    """Start near one coefficient a row, of which nothing is known. Those that fill most of their box were bounded."""
    beta = coefficients.repeat(problem.row.size // coefficients.size)
    beta *= np.where(beta > 0, np.greater(problem.upper, 0), np.less(problem.lower, 0))
    filled = np.divide(
        np.abs(beta), np.subtract(problem.upper, problem.lower), out=np.zeros(beta.size), where=beta != 0
    )
    bounded = (filled > 0) & (filled >= filled.max() * (1 - 1e-12))
    scale = _scale(beta, problem, bounded) if np.count_nonzero(bounded) > 2 else 1.0
    return problem._replace(start=feasible(_snapped(scale * beta, problem), problem, np.zeros(beta.size)), anchor=None)


def still_solves(problem: Problem, previous: Solution) -> bool:
    """Whether the problem is the previous one, but for variables at 0 that are now held there."""
    old = previous.problem
    dropped = (np.equal(problem.lower, problem.upper)) & (previous.beta == 0)
    fields = ("linear", "lower", "upper", "diagonal")
    if np.any(problem.start) or not all((dropped | (getattr(problem, f) == getattr(old, f))).all() for f in fields):
        return False
    # Without a free variable the intercept rests on the rows at 0, and these might be among those dropped.
    free = (old.lower < previous.beta) & (previous.beta < old.upper)
    return bool(np.array_equal(problem.linear, old.linear) and old.spans.sum(free).all())


def _scale(beta: Floats, problem: Problem, bounded: Mask) -> float:
    width = np.broadcast_to(problem.upper - problem.lower, beta.shape)
    kept = bounded & (width > 0) & (width < np.inf)
    if np.count_nonzero(kept) <= BOUNDED_SHARE * np.count_nonzero(beta):
        return 1.0
    return float(np.median(width[kept] / np.abs(beta[kept])))


def _snapped(beta: Floats, problem: Problem) -> Floats:
    """Scaling must not leave a variable a rounding error short of its bound."""
    return snapped(beta, problem.lower, problem.upper, 1e-14 * np.abs(beta))


def feasible(beta: Floats, problem: Problem, gradient: Floats) -> Floats:
    """Clipped to the box, with each group's sum that of the problem's own start."""
    lower, upper, group, start, _ = np.broadcast_arrays(
        problem.lower, problem.upper, problem.group, problem.start, beta
    )
    beta = np.clip(beta, lower, upper)
    spans = problem.spans
    for member in (~group,) if problem.group is False else (group, ~group):
        missing = spans.sum(start * member) - spans.sum(beta * member)
        missing[np.abs(missing) <= 1e-13 * spans.max(np.abs(beta))] = 0
        if missing.any():
            direction = spans.spread(np.sign(missing))
            limit = np.where(direction > 0, upper, lower)
            reach = np.abs(limit - beta)
            room = np.minimum(reach, spans.spread(np.abs(missing))) * member
            move = _shares(np.abs(missing), room, (lower < beta) & (beta < upper), -direction * gradient, spans)
            beta = np.where(move >= reach, limit, beta + direction * move)
    return beta


def _shares(needed: Floats, room: Floats, free: Mask, reluctance: Floats, spans: Spans) -> Floats:
    """Moves that add up to what is needed: spread over the free variables, and then on those that most want to move."""
    move = room * free
    total = spans.sum(move)
    move *= spans.spread(np.divide(needed, total, out=np.ones(spans.count), where=total > needed))
    if (short := total < needed).any():
        table, real = spans.table(short)
        order = np.argsort(np.where(real, reluctance[table], np.inf), kind="stable")
        table, real = np.take_along_axis(table, order, axis=1), np.take_along_axis(real, order, axis=1)
        rest = (room - move)[table] * real
        move[table[real]] += np.clip((needed - total)[short, None] - (rest.cumsum(axis=1) - rest), 0, rest)[real]
    return move
