"""The outer loop of the working-set method, the same for every back end and formulation."""

from collections.abc import Callable

from gpusvm.backends.protocol import Batch, Wave
from gpusvm.solver.control import Control
from gpusvm.solver.finish.attempts import Finish
from gpusvm.solver.policy import Policy
from gpusvm.solver.stages import Stages


def converge(
    wave: Wave,
    batch: Batch,
    stages: Stages,
    finish: Finish,
    shrinking: bool,
    control: Control,
    between_rounds: Callable[[], None],
) -> None:
    """Run a wave until `stages` holds a final certificate for each problem. Past the deadline, raises TimeoutError."""
    policy = Policy(wave, batch.row.size, stages.goal, shrinking)
    if (batch.beta != batch.anchor_beta).any():  # a start away from the anchor needs its gradient
        wave.resume(stages.unfinished, stages.goal, stages.step_limit, stages.precision)
        wave.certify(stages.unfinished, stages.far)
    while stages.unfinished.any():
        wave.resume(stages.unfinished, stages.goal, stages.step_limit, stages.precision)
        policy.begin()
        while True:
            for _ in range(wave.rounds_per_poll):
                wave.select()  # 1. the worst violators from both ends, in one working set or several
                wave.block()  # 2. each set's q × q kernel values
                wave.subsolve()  # 3. SMO on each set alone
                wave.update()  # 4. the gradient, from the variables that changed
                wave.join()  # 5. a line search along the sets' joint move
                policy.after_round()  # 6. set aside those that have settled on a bound
            progress = wave.poll()
            stages.steps = progress.steps
            policy.review(progress)
            between_rounds()
            control.report(wave, batch, progress.gap)
            wave.stop_at(control.deadline)
            if stages.outgrows_float32(wave):
                wave.resume(progress.running, stages.goal, stages.step_limit, stages.precision)
                wave.certify(stages.unfinished, 0.0)  # which clears g of float32's rounding
            finish.review(wave, progress, policy.step_seconds)  # 7. Newton steps, where SMO crawls
            if not progress.running.any():
                break
            control.check_time()
        stages.review(wave.certify(stages.unfinished, stages.far), wave)  # 8. the true gap, in float64
        control.report(wave, batch, stages.certificate.gap, is_certified=True)
