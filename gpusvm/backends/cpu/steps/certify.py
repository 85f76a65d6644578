"""Step 8: bring every gradient up to date from its anchor, with float64 accuracy wherever it decides the gap.

The move Δ from the anchor is applied in float64, or in float32 with a bound on the error, whichever costs less.
A variable is *doubtful* if g ± error reaches its group's top or bottom, or if it is free and its error isn't harmless.
Doubtful variables are computed afresh in float64. The free ones go first: their exact g pins the top and the bottom
down, which halves the band of doubt about the others.
"""

import numpy as np

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.runtime.threads import for_each
from gpusvm.backends.cpu.steps.active import activate_all, list_targets, subtract_sums
from gpusvm.backends.cpu.steps.state import FALLS, FREE, RISES, State, active_of, add_source, group_of, measure_gap
from gpusvm.backends.protocol import Batch, Counts, Floats, Mask
from gpusvm.backends.rules import HARMLESS_SHARE

OWN_SHARE = 1 - 1e-5  # of the charge for a row's own term, that is taken back. The sum that holds it was rounded.


@inlined
def _doubtful(state: State, problem: int, variable: int, gradient: float, error: float) -> bool:
    flags = state.flags[variable]
    reaches_top = (flags & RISES != 0) & (gradient + error >= state.top[problem, group_of(flags)])
    reaches_bottom = (flags & FALLS != 0) & (gradient - error <= state.bottom[problem, group_of(flags)])
    is_harmful = (flags & FREE == FREE) & (error > HARMLESS_SHARE * state.goal[problem])
    return (error > 0) & (is_harmful | reaches_top | reaches_bottom)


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


@inlined
def _source_errors(state: State, start: int, count: int, errors: Floats) -> tuple[float, float]:
    """Σ|Δ| and Σ|Δ|·error over the listed sources, where `errors` has an `ErrorBound.of` for each row."""
    size = total = 0.0
    for source in range(start, start + count):
        size += abs(state.source_coef[source])
        total += abs(state.source_coef[source]) * errors[state.source_rows[source]]
    return size, total


@for_each
def plan_move(
    problem: int,
    batch: Batch,
    state: State,
    which: Mask,
    expected: Floats,
    float64_cost: float,
    users: int,
    in_float32: Counts,
) -> None:
    """List Δ as sources, counted in `in_float32` or else in the state. Without `expected` errors, it is the second."""
    state.source_count[problem] = in_float32[problem] = 0
    if not which[problem]:
        return
    activate_all(batch, state, problem)
    start = batch.offsets[problem]
    moved = state.source_count[problem] = _list_sources(batch, state, problem, 1.0)
    if moved == 0 or expected.size == 0:
        return
    size, total = _source_errors(state, start, moved, expected)
    # The running gradient, stale where it was shrunk, predicts how many more would be doubtful.
    more_doubtful, support = 0, 0
    for variable in range(start, batch.offsets[problem + 1]):
        gradient, error = state.gradient[variable], batch.anchor_error[variable]
        widened = error + total + size * expected[batch.row[variable]]
        more_doubtful += _doubtful(state, problem, variable, gradient, widened)
        more_doubtful -= _doubtful(state, problem, variable, gradient, error)
        support += batch.beta[variable] != 0
    rows = state.target_count[problem]
    by_float32 = moved * rows + float64_cost * _values(support, more_doubtful, rows, users)
    if by_float32 < float64_cost * _values(moved, rows, rows, users):
        state.source_count[problem] = 0
        in_float32[problem] = moved


@compiled
def weigh_sources(batch: Batch, state: State, in_float32: Counts, weighted: Floats, coef: Floats) -> None:
    """The lines of `coef` become Δ, |Δ| and |Δ|·error. Summed against K, the last two give a `PassBound`."""
    for problem in range(in_float32.size):
        for source in range(batch.offsets[problem], batch.offsets[problem] + in_float32[problem]):
            coef[0, source] = state.source_coef[source]
            coef[1, source] = abs(state.source_coef[source])
            coef[2, source] = coef[1, source] * weighted[state.source_rows[source]]


@compiled
def add_errors(
    batch: Batch, state: State, in_float32: Counts, fixed: Floats, weighted: Floats, constant: float, sums: Floats
) -> None:
    """Of a float32 pass. `sums` are those of `weigh_sources`, if there are any. `constant` is a part of `weighted`."""
    for problem in range(in_float32.size):
        start = batch.offsets[problem]
        size, total = _source_errors(state, start, in_float32[problem], fixed)
        source = start
        target = start - 1
        error = 0.0
        for variable in range(start, batch.offsets[problem + 1] if in_float32[problem] else start):
            row = batch.row[variable]
            if variable == start or row != batch.row[variable - 1]:
                target += 1
                error = total + size * fixed[row]
                if len(sums):
                    error += sums[1, target] * weighted[row] + sums[2, target]
                if source < start + in_float32[problem] and state.source_rows[source] == row:
                    error -= OWN_SHARE * 2 * abs(state.source_coef[source]) * (weighted[row] - constant)
                    source += 1
            batch.anchor_error[variable] += error


@for_each
def list_doubtful(
    problem: int, batch: Batch, state: State, which: Mask, summed: Counts, needed: int, far: float
) -> None:
    """Take in the last pass, and move the anchor if it hasn't moved yet.

    Then the doubtful variables that have the `needed` flags become the active set, and β their sources.
    There are none if the gap seems to be above `far`.
    """
    if not which[problem]:
        return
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
            batch.anchor_gradient[variable] = batch.linear[variable] - batch.diagonal[variable] * batch.beta[variable]
            batch.anchor_error[variable] = 0.0
            state.active[start + count] = variable
            count += 1
    state.active_count[problem] = count
    list_targets(batch, state, problem)
    state.source_count[problem] = _list_sources(batch, state, problem, 0.0) if count else 0


@for_each
def measure(problem: int, batch: Batch, state: State, which: Mask) -> None:
    if not which[problem]:
        return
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
