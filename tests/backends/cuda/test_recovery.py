"""Failed allocations, interruptions, long launches, forks and threads, on the emulated GPU."""

import itertools
import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpusvm import SVC, DeviceError, DeviceWarning, kernel_matrix
from gpusvm.backends import arrays, devices
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import kernels
from gpusvm.backends.cuda.expansion import PartedExpansion
from tests.emulator import emulate
from tests.emulator.errors import CUDADriverError, CUDARuntimeError, OutOfMemoryError
from tests.grams import points
from tests.reference import blobs
from tests.tampering import in_blocks
from tests.waves import Fit, formulations

X, y = blobs(18, 3)
ONE_BLOCK = 1.5  # a `tol` that one block of 16 reaches. Later blocks would only repeat its calls.


def each_failure(machine, hook, error):
    """Turn k makes the hook's k-th call fail. The turns end with one in which nothing did.

    `error` is an exception, or the status of a kernel's fault, which that call and all later ones report.
    """
    for turn in itertools.count():
        calls = itertools.count()

        def fail(turn=turn, calls=calls):
            if next(calls) != turn:
                return
            if not isinstance(error, int):
                raise error
            machine.late_error = error

        machine.late_error = None
        setattr(machine, hook, fail)
        yield
        if next(calls) <= turn:
            assert turn > 5
            return


@pytest.fixture
def machine(fresh_devices, monkeypatch):
    monkeypatch.setattr(tuning, "ROUNDS_PER_POLL", 1)
    with emulate() as machine:
        yield machine


def test_a_fit_survives_the_failure_of_any_allocation(machine):
    for _ in each_failure(machine, "on_allocation", OutOfMemoryError):
        model = SVC(device="cuda").fit(X, y)
        assert model.kkt_gap_ <= model.tol
        assert machine.live_bytes == 0 and machine.pooled == [0]


def test_the_self_check_survives_the_failure_of_any_allocation(machine):
    for _ in each_failure(machine, "on_allocation", OutOfMemoryError):
        devices._gpus.clear()
        assert devices.choose_backend("cuda").name == "cuda:0" and machine.live_bytes == 0


def test_a_fit_in_blocks_survives_the_failure_of_any_allocation(machine, monkeypatch):
    in_blocks(monkeypatch)
    for _ in each_failure(machine, "on_allocation", OutOfMemoryError):
        assert SVC(device="cuda", tol=ONE_BLOCK).fit(X, y == 0).kkt_gap_ <= ONE_BLOCK
        assert machine.live_bytes == 0


def test_prediction_survives_the_failure_of_any_allocation(machine):
    model = SVC(device="cuda").fit(X, y)
    labels, scores = model.predict(X), model.decision_function(X)
    for _ in each_failure(machine, "on_allocation", OutOfMemoryError):
        model._fitted._ready = None
        np.testing.assert_array_equal(model.predict(X), labels)
        np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-12)


@pytest.mark.parametrize("where", ["host", "device"])
def test_a_model_larger_than_the_device_predicts(fresh_devices, where):
    data, labels = points(400, 64), np.arange(400) % 3
    model = SVC(device="cpu").fit(data, labels)
    expected = model.predict(data[:20]), model.decision_function(data[:20])
    with emulate(memory=300_000):
        fitted, rows = (
            model._fitted,
            sys.modules["cupy"].asarray(data[:20]) if where == "device" else data[:20],
        )
        expansion = fitted.on(CudaBackend(0))
        assert isinstance(expansion, PartedExpansion)
        np.testing.assert_array_equal(arrays.to_host(expansion.vote(rows, 3)), expected[0])
        np.testing.assert_allclose(arrays.to_host(expansion.class_scores(rows, 3)), expected[1], atol=1e-9)


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize(("hook", "error"), [("on_launch", KeyboardInterrupt), ("on_allocation", ZeroDivisionError)])
def test_a_held_traceback_holds_no_device_memory(machine, monkeypatch, blocks, hook, error):
    devices.choose_backend("cuda")
    if blocks:
        in_blocks(monkeypatch)
    held = []
    for _ in each_failure(machine, hook, error):
        try:
            SVC(device="cuda", tol=ONE_BLOCK if blocks else 1e-3).fit(X, y == 0)
        except error as caught:
            held.append(caught)
        assert machine.live_bytes == 0 and machine.pooled == [0]
    assert len(held) > 5


@pytest.mark.filterwarnings("ignore:This model was fitted on cuda")
@pytest.mark.parametrize("job", ["fit", "fit in blocks", "device arrays"])
def test_a_kernels_fault_is_a_device_error_whichever_call_reports_it(machine, monkeypatch, job):
    model, there = SVC(device="cuda").fit(X, y == 0), sys.modules["cupy"].asarray(X.astype(np.float16))
    if job == "fit in blocks":
        in_blocks(monkeypatch)

    def run():
        if job != "device arrays":
            return SVC(device="cuda", tol=1e-3 if job == "fit" else ONE_BLOCK).fit(X, y == 0)
        return model.decision_function(there), model.predict(there), kernel_matrix(there, device="cuda")

    causes = set()
    for _ in each_failure(machine, "on_call", 700):
        try:
            run()
        except DeviceError as error:
            assert "CUDA error 700" in str(error)
            causes.add(type(error.__cause__))
        model._fitted._ready = None
        assert machine.live_bytes == there.nbytes
    assert causes == {CUDARuntimeError, CUDADriverError}


def test_auto_takes_the_cpu_during_and_after_a_fault(machine, monkeypatch):
    monkeypatch.setattr(devices, "GPU_WORK", 0)
    expected = SVC(device="cpu").fit(X, y).dual_coef_
    assert SVC().fit(X, y).device_ == "cuda:0"
    launches = itertools.count()
    machine.on_launch = lambda: setattr(machine, "late_error", 700 if next(launches) > 9 else None)
    with pytest.warns(DeviceWarning, match="CUDA error 700") as caught:
        models = [SVC().fit(X, y) for _ in range(2)]
    assert len(caught) == 1
    for model in models:
        assert model.device_ == "cpu"
        np.testing.assert_array_equal(model.dual_coef_, expected)


def test_auto_takes_the_cpu_after_another_librarys_fault(machine, monkeypatch):
    monkeypatch.setattr(devices, "GPU_WORK", 0)
    SVC().fit(X, y)
    machine.late_error = 700
    with pytest.warns(DeviceWarning, match="CUDA error 700"):
        assert SVC().fit(X, y).device_ == "cpu"


@pytest.mark.usefixtures("small_sets")
def test_launches_and_the_queue_stay_short_and_a_deadline_ends_certification(machine, monkeypatch):
    data = points(400, 3)
    problem = formulations(data)["two groups"]
    monkeypatch.setattr(tuning, "LAUNCH_WORK", 4e7)  # on each of two multiprocessors: two float64 tiles of 128 × 128
    monkeypatch.setattr(tuning, "STEP_WORK", 3e4)
    run, loads = kernels.Pacer.run, []

    def watched(self, jobs):
        for job in jobs:
            run(self, [job])
            loads.append(self.queued)

    monkeypatch.setattr(kernels.Pacer, "run", watched)
    fit = Fit("cuda", data, [problem], precision=np.float64)
    assert max(loads) <= 8e7 < sum(loads)
    fit.checked_certificate()
    fit.wave._state.beta.set(fit.batch.beta / 2)
    fit.wave.stop_at(time.monotonic())
    with pytest.raises(TimeoutError):
        fit.wave.certify(fit.everyone)


@pytest.mark.usefixtures("small_sets")
def test_a_round_cut_by_problems_gives_the_same_bits(machine, monkeypatch):
    data, results, launches = points(100, 3), [], []
    for work in (tuning.LAUNCH_WORK, 1):
        fit = Fit("cuda", data, list(formulations(data).values())[:3])
        monkeypatch.setattr(tuning, "LAUNCH_WORK", work)
        fit.resume()
        machine.launches.clear()
        fit.round()
        results.append(fit.read("beta").tobytes())
        launches.append(machine.launches["subsolve"])
    assert launches[0] < launches[1] and results[0] == results[1]


def in_a_fork(job):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)

    def run():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = job()
            except DeviceError as error:
                result = str(error)
        sender.send((result, [warning.category for warning in caught]))

    child = context.Process(target=run)
    child.start()
    try:
        assert receiver.poll(60)
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_cuda_after_a_fork(machine, monkeypatch):
    monkeypatch.setattr(devices, "GPU_WORK", 0)
    model = SVC().fit(X, y)
    labels = model.predict(X).tolist()
    with devices._lock:
        assert "forked" in in_a_fork(lambda: SVC(device="cuda").fit(X, y))[0]
        assert in_a_fork(lambda: SVC(n_jobs=1).fit(X, y).device_) == ("cpu", [DeviceWarning])
        assert in_a_fork(lambda: model.predict(X).tolist()) == (labels, [DeviceWarning])


@pytest.mark.parametrize("blocks", [False, True])
def test_fits_from_threads_on_their_own_streams_match_lone_fits(machine, monkeypatch, blocks):
    if blocks:
        in_blocks(monkeypatch)

    def fit(C):
        with sys.modules["cupy"].cuda.Stream(non_blocking=C > 2):
            return SVC(C=C, device="cuda").fit(*blobs(40, 2)).dual_coef_.tobytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, [1, 2, 3, 4]))
    assert together == list(map(fit, [1, 2, 3, 4])) and machine.live_bytes == 0
