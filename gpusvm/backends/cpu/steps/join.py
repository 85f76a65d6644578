"""The working sets' results as one move Δ, and step 5: the line search along it.

The objective at β + tΔ has risen by t·slope − ½t²·curvature, with slope = Δ·(g before) and
curvature = Δᵀ(K + D)Δ = Δ·(g before − g after). So the update has already paid for the search.
"""

from gpusvm.backends import rules
from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.steps.state import (
    State,
    active_of,
    add_source,
    is_whole,
    measure_gap,
    middle_of,
    most_sets,
    move,
)
from gpusvm.backends.protocol import Batch


@inlined
def gather(batch: Batch, state: State, problem: int) -> None:
    """Count the steps, and list the variables that changed as the update's sources."""
    first = problem * most_sets(state)
    longest = 0
    start = source = batch.offsets[problem]
    for number in range(first, first + state.sets[problem]):
        state.steps[problem] += state.set_steps[number]
        longest = max(longest, state.set_steps[number])
        for k in range(state.chosen_count[number]):
            source = add_source(state, start, source, state.chosen_rows[number, k], state.change[number, k])
    state.serial_steps[problem] += longest
    state.source_count[problem] = source - start
    state.running[problem] = source > start and state.steps[problem] < state.step_limit[problem]
    if is_whole(state, problem):  # Its gradients are up to date, so it needs no update, and no round to find its gap.
        state.source_count[problem] = 0
        measure_gap(state, problem, active_of(batch, state, problem))
        state.running[problem] &= state.gap[problem] > state.goal[problem]


@compiled
def search_line(batch: Batch, state: State) -> None:
    """β and g are both linear in t, so going back needs no kernel values."""
    for problem in range(state.running.size):
        if state.sets[problem] < 2:
            continue
        first = problem * most_sets(state)
        slope = 0.0
        curvature = 0.0
        for number in range(first, first + state.sets[problem]):
            for k, variable in enumerate(state.chosen[number, : state.chosen_count[number]]):
                before = state.gradient_before[variable]
                slope += state.change[number, k] * (before - middle_of(state, problem, variable))
                curvature += state.change[number, k] * (before - state.gradient[variable])
        state.joins[problem] += 1
        if 0 < slope < rules.WHOLE_STEP * curvature:
            state.short_joins[problem] += 1
            back = 1 - slope / curvature
            for number in range(first, first + state.sets[problem]):
                for k, variable in enumerate(state.chosen[number, : state.chosen_count[number]]):
                    beta = batch.beta[variable] - back * state.change[number, k]
                    move(batch, state, variable, min(max(beta, batch.lower[variable]), batch.upper[variable]))
            for variable in active_of(batch, state, problem):
                state.gradient[variable] += back * (state.gradient_before[variable] - state.gradient[variable])
