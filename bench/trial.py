"""One solver on one case, in a process of its own: a warm-up, a timed fit and a timed prediction."""

import multiprocessing
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
from multiprocessing.connection import Connection
from time import perf_counter, process_time
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba.core.event import install_recorder
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score, r2_score

from bench import memory
from bench.certify import Coefficients
from bench.datasets import Data
from bench.phases import profiled
from bench.solvers import OURS, SOLVERS
from bench.timing import seconds_of, serial_share
from gpusvm.backends.devices import default_threads

WARM_UP_ROWS = 2000
WARM_UP_LIMIT = 600  # seconds
PREDICTED_ROWS = 10_000  # of the training set, where there is no test set
GEMM_SIDE = 8192
GEMM_SECONDS = 0.2
SLICE_SECONDS = 0.3  # scikit-learn's prediction time is scaled up from a slice of rows that takes this long


@dataclass
class Trial:
    """Times are in seconds. What a trial didn't get to is None."""

    stage: str = "warm-up"  # the last one reached: then "fit", "predict", perhaps "analysis", and "done"
    stopped: bool = False  # at its time limit, which is then that stage's time: a lower bound
    error: str | None = None
    warm_up: float | None = None  # imports, compilation or loading compiled code, and a small fit
    fit: float | None = None
    predict: float | None = None
    peak_mb: float | None = None  # of the host's memory during the fit, above what the process held with its input
    score: float | None = None  # on the test set: accuracy, or R² for a regression
    device: str | None = None
    coefficients: Coefficients | None = None
    # For gpusvm alone
    profile: dict[str, Any] | None = None  # a `Profile`: on a CPU of the timed fit, on a GPU of the analysis's own
    serial_share: float | None = None  # of a fit's work on the CPU; see `serial_share`
    floor: float | None = None
    gemm_rate: float | None = None  # cuBLAS's, in float32 operations a second
    gemm_seconds: float | None = None  # for the floor's dot products at that rate, if X is dense
    warm_predict: float | None = None  # with the model already on the GPU
    float32_predict: float | None = None  # of a regression, with float32 asked for
    sklearn_predict: float | None = None  # an estimate, with this model


def run_trial(
    solver: str,
    estimator: str,
    params: dict[str, Any],
    data: Data,
    fit_limit: float,
    predict_limit: float,
    analyse: bool = False,
) -> Trial:
    context = multiprocessing.get_context("spawn")  # a fork would inherit thread pools and CUDA's state
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(sender, solver, estimator, params, data, analyse))
    process.start()
    sender.close()
    limits = {
        "warm-up": WARM_UP_LIMIT,
        "fit": fit_limit,
        "predict": predict_limit,
        "analysis": 2 * fit_limit + predict_limit,
    }
    trial = Trial()
    try:
        while trial.stage != "done" and not trial.error:
            if not receiver.poll(limits[trial.stage]):
                if trial.stage in ("warm-up", "analysis"):
                    trial.error = f"the {trial.stage} took more than {limits[trial.stage]:g} s"
                else:
                    trial.stopped = True
                    setattr(trial, trial.stage, limits[trial.stage])
                break
            trial = receiver.recv()
    except EOFError:
        process.join()
        trial.error = f"the process ended with status {process.exitcode}"
    finally:
        process.kill()
        process.join()
        receiver.close()
    return trial


def _work(sender: Connection, solver: str, estimator: str, params: dict[str, Any], data: Data, analyse: bool) -> None:
    trial = Trial()
    try:
        _measure(trial, sender, solver, estimator, params, data, analyse)
    except Exception as error:
        traceback.print_exc()
        trial.error = f"{type(error).__name__}: {error}"
    sender.send(trial)


def _measure(
    trial: Trial, sender: Connection, name: str, estimator: str, params: dict[str, Any], data: Data, analyse: bool
) -> None:
    solver = SOLVERS[name]
    data = data.map(solver.converted)
    queries = data.X[:PREDICTED_ROWS] if data.X_test is None else data.X_test
    sample = np.random.default_rng(0).permutation(data.y.size)[:WARM_UP_ROWS]

    start = perf_counter()
    solver.build(estimator, params).fit(data.X[sample], data.y[sample]).predict(data.X[sample])
    trial.warm_up = perf_counter() - start

    def timed(stage: str, call: Callable[[], Any]) -> tuple[Any, float]:
        """Results are host arrays, so a GPU has finished when the call returns."""
        trial.stage = stage
        while True:
            sender.send(trial)  # starts the parent's clock
            # The full size can reach code that the warm-up didn't. A run that made Numba compile or load is warm-up.
            with install_recorder("numba:compiler_lock") as compiler:
                start = perf_counter()
                result = call()
                seconds = perf_counter() - start
            if not compiler.buffer or solver.package != OURS:
                return result, seconds
            trial.warm_up = (trial.warm_up or 0) + seconds

    def fit() -> Any:
        before = memory.reset_peak()
        with profiled("cpu") if name == OURS and params.get("device") == "cpu" else nullcontext() as profile:
            busy = process_time()
            model = solver.build(estimator, params).fit(data.X, data.y)
        trial.profile = asdict(profile) if profile else None
        trial.serial_share = serial_share(process_time() - busy, profile.total, default_threads()) if profile else None
        trial.peak_mb = memory.peak_above(before)
        return model

    model, trial.fit = timed("fit", fit)
    trial.device = getattr(model, "device_", None)
    with suppress(AttributeError, ValueError):  # cuML publishes no coefficients for more than two classes
        trial.coefficients = solver.coefficients(model, data.y)
    predicted, trial.predict = timed("predict", lambda: model.predict(queries))
    if data.y_test is not None:
        trial.score = float((accuracy_score if estimator == "SVC" else r2_score)(data.y_test, predicted))
    if analyse:
        trial.stage = "analysis"
        sender.send(trial)
        _analyse(trial, model, data, queries)
    trial.stage = "done"


def _analyse(trial: Trial, model: Any, data: Data, queries: Any) -> None:
    """What is measured about gpusvm once the headline times are in."""
    from bench.fused import floor_seconds
    from bench.gemm import gemm_rate
    from gpusvm.backends.devices import choose_backend

    if model.device_ != "cpu":
        trial.warm_predict = min(seconds_of(lambda: model.predict(queries)) for _ in range(3))
        with profiled(model.device_) as profile:
            model.fit(data.X, data.y)
        trial.profile = asdict(profile)
        backend = choose_backend(model.device_)
        trial.gemm_rate = gemm_rate(backend, min(GEMM_SIDE, data.y.size), GEMM_SECONDS)
        if trial.gemm_rate and not sp.issparse(data.X):
            trial.gemm_seconds = 2 * data.X.size * model.support_.size / trial.gemm_rate
    if is_regressor(model):
        model.set_params(prediction_precision="float32").predict(queries)
        trial.float32_predict = seconds_of(lambda: model.predict(queries))
    trial.floor = floor_seconds(model, data.X)
    trial.sklearn_predict = _scaled_prediction(model.to_sklearn(), queries)


def _scaled_prediction(model: Any, queries: Any) -> float:
    """The time for all the rows, from an even sample of them. LIBSVM predicts one row at a time."""
    total = queries.shape[0]
    count = 16
    while True:
        sample = queries[:: max(1, total // count)]
        seconds = seconds_of(partial(model.predict, sample))
        if seconds >= SLICE_SECONDS or sample.shape[0] == total:
            return seconds * total / sample.shape[0]
        count *= 3
