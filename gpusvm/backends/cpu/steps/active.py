"""Steps 4 and 6: the active set, its share of the gradient update, and shrinking."""

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined, internal
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.runtime.threads import for_each
from gpusvm.backends.cpu.steps.state import FALLS, RISES, State, active_of, group_of
from gpusvm.backends.protocol import Batch, Floats, Indices


@inlined
def list_targets(batch: Batch, state: State, problem: int) -> None:
    """Neighbours that share a data row, as in regression or among copies, need its kernel values once."""
    rows = state.target_rows[batch.offsets[problem] :]
    count = 0
    last = -1
    for variable in active_of(batch, state, problem):
        row = at(batch.row, variable)
        count += row != last
        rows[count - 1] = last = row
    state.target_count[problem] = count


@inlined
def activate_all(batch: Batch, state: State, problem: int) -> None:
    for variable in range(batch.offsets[problem], batch.offsets[problem + 1]):
        state.active[variable] = variable
    state.active_count[problem] = batch.offsets[problem + 1] - batch.offsets[problem]
    list_targets(batch, state, problem)


@internal
def subtract_sums(active: Indices, rows: Indices, sums: Floats, gradient: Floats) -> None:
    target = -1
    last = -1
    for variable in active:
        target += at(rows, variable) != last
        last = at(rows, variable)
        gradient[variable] -= at(sums, target)


@compiled
def activate(batch: Batch, state: State) -> None:
    for problem in range(state.running.size):
        activate_all(batch, state, problem)


@for_each
def apply_update(problem: int, batch: Batch, state: State) -> None:
    if state.source_count[problem]:
        sums = state.sums[batch.offsets[problem] :]
        subtract_sums(active_of(batch, state, problem), batch.row, sums, state.gradient)


@for_each
def shrink(problem: int, batch: Batch, state: State, goals: float) -> None:
    """A variable that can only rise matters while its g is near the bottom or above; one that can only fall, alike."""
    if not state.running[problem]:
        return
    margin = goals * state.goal[problem]
    top, bottom = state.top[problem], state.bottom[problem]
    active = active_of(batch, state, problem)
    count = 0
    for variable in active:
        flags, gradient = at(state.flags, variable), at(state.gradient, variable)
        rises, falls = flags & RISES != 0, flags & FALLS != 0
        high, low = gradient >= at(bottom, group_of(flags)) - margin, gradient <= at(top, group_of(flags)) + margin
        active[count] = variable
        count += (rises & falls) | (rises & high) | (falls & low)
    if count < active.size:
        state.active_count[problem] = count
        list_targets(batch, state, problem)
