"""Step 8: bring every gradient up to date from its anchor, with float64 accuracy wherever it decides the gap.

The move Δ from the anchor is applied in float64, or in float32 with a bound on the error, whichever costs less.
A variable is *doubtful* if its g has an error and it is free, or g ± error reaches its group's top or bottom.
Doubtful variables are computed afresh in float64. The free ones go first: their exact g pins the top and the bottom
down, which halves the band of doubt about the others.
"""

import numpy as np

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.runtime.threads import take_ticket
from gpusvm.backends.cpu.steps.active import activate_all, list_targets, subtract_sums
from gpusvm.backends.cpu.steps.state import FALLS, FREE, RISES, State, active_of, add_source, group_of, measure_gap
from gpusvm.backends.kernel import ErrorBound
from gpusvm.backends.protocol import Batch, Counts, Floats, Mask


@inlined
def _doubtful(state: State, problem: int, variable: int, gradient: float, error: float) -> bool:
    flags = state.flags[variable]
    reaches_top = (flags & RISES != 0) & (gradient + error >= state.top[problem, group_of(flags)])
    reaches_bottom = (flags & FALLS != 0) & (gradient - error <= state.bottom[problem, group_of(flags)])
    return (error > 0) & ((flags & FREE == FREE) | reaches_top | reaches_bottom)


@inlined
def _list_sources(batch: Batch, state: State, problem: int, anchor_weight: float) -> int:
    """List the non-zeros of β − anchor_weight·anchor."""
    source = batch.offsets[problem]
    for variable in range(batch.offsets[problem], batch.offsets[problem + 1]):
        coef = batch.beta[variable] - anchor_weight * batch.anchor_beta[variable]
        source = add_source(state, batch.offsets[problem], source, batch.row[variable], coef)
    return source - batch.offsets[problem]


@inlined
def _values(sources: int, targets: int, rows: int, users: int) -> float:
    """One problem's part of a pass that so many `users` may share, if their lists overlap as little as they can."""
    return min(sources * targets, min(users * sources, rows) * min(users * targets, rows) / users)


@compiled
def plan_move(
    tickets: Counts,
    batch: Batch,
    state: State,
    which: Mask,
    norms: Floats,
    bound: ErrorBound,
    float64_cost: float,
    users: int,
    in_float32: Counts,
) -> None:
    """List Δ as sources, counted in `in_float32` or else in the state. An infinite bound rules out float32."""
    while True:
        problem = take_ticket(tickets)
        if problem >= which.size:
            break
        state.source_count[problem] = in_float32[problem] = 0
        if not which[problem]:
            continue
        activate_all(batch, state, problem)
        start = batch.offsets[problem]
        end = batch.offsets[problem + 1]
        moved = state.source_count[problem] = _list_sources(batch, state, problem, 1.0)
        if moved == 0 or np.isinf(bound.constant):
            continue
        constant, per_norm = 0.0, 0.0
        for source in range(start, start + moved):
            size = abs(state.source_coef[source])
            constant += size * (bound.constant + bound.per_norm * norms[state.source_rows[source]])
            per_norm += size * bound.per_norm
        # The running gradient, stale where it was shrunk, predicts how many more would be doubtful.
        more_doubtful, support = 0, 0
        for variable in range(start, end):
            gradient, error = state.gradient[variable], batch.anchor_error[variable]
            widened = error + constant + per_norm * norms[batch.row[variable]]
            more_doubtful += _doubtful(state, problem, variable, gradient, widened)
            more_doubtful -= _doubtful(state, problem, variable, gradient, error)
            support += batch.beta[variable] != 0
        rows = state.target_count[problem]
        by_float32 = moved * rows + float64_cost * _values(support, more_doubtful, rows, users)
        if by_float32 < float64_cost * _values(moved, rows, rows, users):
            state.source_count[problem] = 0
            in_float32[problem] = moved
            for variable in range(start, end):
                batch.anchor_error[variable] += constant + per_norm * norms[batch.row[variable]]


@compiled
def list_doubtful(
    tickets: Counts, batch: Batch, state: State, which: Mask, summed: Counts, needed: int, far: float
) -> None:
    """Take in the last pass, and move the anchor if it hasn't moved yet.

    Then the doubtful variables that have the `needed` flags become the active set, and β their sources.
    There are none if the gap seems to be above `far`.
    """
    while True:
        problem = take_ticket(tickets)
        if problem >= which.size:
            break
        if not which[problem]:
            continue
        start = batch.offsets[problem]
        end = batch.offsets[problem + 1]
        if summed[problem]:
            subtract_sums(active_of(batch, state, problem), batch.row, state.sums[start:], batch.anchor_gradient)
        top, bottom = state.top[problem], state.bottom[problem]
        top[0] = top[1] = -np.inf
        bottom[0] = bottom[1] = np.inf
        top0 = top1 = -np.inf  # as they seem, without the errors
        bottom0 = bottom1 = np.inf
        for variable in range(start, end):
            change = batch.beta[variable] - batch.anchor_beta[variable]
            batch.anchor_gradient[variable] -= batch.diagonal[variable] * change
            batch.anchor_beta[variable] = batch.beta[variable]
            # The least that the top can be, and the most that the bottom can.
            flags = state.flags[variable]
            gradient = batch.anchor_gradient[variable]
            error = batch.anchor_error[variable]
            group = group_of(flags)
            top[group] = max(top[group], gradient - error if flags & RISES else -np.inf)
            bottom[group] = min(bottom[group], gradient + error if flags & FALLS else np.inf)
            high = gradient if flags & RISES else -np.inf
            low = gradient if flags & FALLS else np.inf
            if group:
                top1 = max(top1, high)
                bottom1 = min(bottom1, low)
            else:
                top0 = max(top0, high)
                bottom0 = min(bottom0, low)
        count = 0
        for variable in range(start, start if max(top0 - bottom0, top1 - bottom1) > far else end):
            gradient, error = batch.anchor_gradient[variable], batch.anchor_error[variable]
            if state.flags[variable] & needed == needed and _doubtful(state, problem, variable, gradient, error):
                batch.anchor_gradient[variable] = (
                    batch.linear[variable] - batch.diagonal[variable] * batch.beta[variable]
                )
                batch.anchor_error[variable] = 0.0
                state.active[start + count] = variable
                count += 1
        state.active_count[problem] = count
        list_targets(batch, state, problem)
        state.source_count[problem] = _list_sources(batch, state, problem, 0.0) if count else 0


@compiled
def measure(tickets: Counts, batch: Batch, state: State, which: Mask) -> None:
    while True:
        problem = take_ticket(tickets)
        if problem >= which.size:
            break
        if not which[problem]:
            continue
        start = batch.offsets[problem]
        end = batch.offsets[problem + 1]
        if state.source_count[problem]:
            subtract_sums(active_of(batch, state, problem), batch.row, state.sums[start:], batch.anchor_gradient)
        activate_all(batch, state, problem)
        objective = 0.0
        for variable in range(start, end):
            state.gradient[variable] = batch.anchor_gradient[variable]
            objective += batch.beta[variable] * (batch.linear[variable] + state.gradient[variable]) / 2
        state.objective[problem] = objective
        measure_gap(state, problem, active_of(batch, state, problem))
