"""Fits whose rows don't fit the device."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.cuda import placement, streamed_rows
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.streamed_rows import StreamedRows
from gpusvm.backends.cuda.uploader import Uploader
from gpusvm.backends.cuda.values.rows import DENSE, SPARSE, CudaRows
from tests.emulator import KernelFault, emulate
from tests.emulator.streams import Event
from tests.grams import RBF, points
from tests.reference import blobs, gram
from tests.tampering import stream_everything
from tests.waves import Fit, formulations

X, y = blobs(75, 3)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (SVC(), "dense"),
        (SVC(kernel="linear"), "float32"),
        (SVC(kernel="poly", coef0=1), "csr"),
        (SVC(kernel="precomputed"), "precomputed"),
        (NuSVC(kernel="exponential"), "expanded"),
        (SVR(kernel="sigmoid", gamma=0.01), "dense"),
        (NuSVR(), "csr"),
        (OneClassSVM(), "dense"),
    ],
)
def test_a_streamed_fit_is_the_cpu_fit(gpu, monkeypatch, model, form):
    stream_everything(monkeypatch, 0 if form == "expanded" else -1)
    csr = sp.csr_array(X * (np.abs(X) > 0.5) * (np.arange(len(X)) != 3)[:, None])
    data = {"dense": X, "float32": X.astype(np.float32), "precomputed": gram(X, X, gamma=0.2)}.get(form, csr)
    values = []
    for device in ("cpu", gpu):
        model.set_params(device=device, tol=1e-5).fit(data, y)
        assert model.kkt_gap_ <= 1e-5
        model.set_params(device="cpu")
        values.append(getattr(model, "decision_function", model.predict)(data))
    np.testing.assert_allclose(*values, atol=2e-3)


@pytest.mark.usefixtures("small_sets")
def test_a_streamed_wave_of_every_formulation_is_certified(gpu, monkeypatch):
    def streamed(backend, X, kernel, shift, cells):
        return StreamedRows(backend.device, X, kernel, shift, DENSE, 64)

    monkeypatch.setattr("gpusvm.backends.cuda.backend.CudaBackend.rows", streamed)
    data = points(130, 3)
    fit = Fit("cuda", data, list(formulations(data).values()))
    fit.solve()
    fit.wave._rows.close()


@pytest.mark.usefixtures("small_sets")
def test_a_mapped_file_larger_than_the_device_trains_and_predicts(fresh_devices, tmp_path):
    rng = np.random.default_rng(0)
    data = np.memmap(tmp_path / "X", np.float64, "w+", shape=(800, 112))
    labels = np.arange(len(data)) % 2
    data[:] = (rng.normal(size=(len(data), 2)) + 6 * labels[:, None]) @ rng.normal(size=(2, data.shape[1]))
    with emulate(memory=700_000) as machine:
        assert data.nbytes > machine.memory
        model = SVC(device="cuda").fit(data, labels)
        assert machine.live_bytes == 0 and not machine.timeline.pinned
        values = model.decision_function(data[:40])
    assert model.kkt_gap_ <= model.tol
    np.testing.assert_allclose(values, SVC(device="cpu").fit(data, labels).decision_function(data[:40]), atol=5e-3)


@pytest.mark.parametrize("form", ["dense", "csr"])
@pytest.mark.parametrize("room", [0, 60_000, 10**7])
def test_rows_keep_to_their_room(emulated, form, room):
    data, backend = points(600, 20), CudaBackend(0)
    data, shift = (data, np.zeros(20)) if form == "dense" else (sp.csr_array(data), None)
    rows = backend.rows(data, RBF, shift, room)
    assert isinstance(rows, CudaRows) == (room == 10**7)
    assert emulated.peak_bytes <= room + placement._least_for_rows(data)
    if isinstance(rows, StreamedRows):
        stated = streamed_rows.streaming_bytes(data, DENSE if form == "dense" else SPARSE, rows.block_rows)
        assert 0.95 < emulated.peak_bytes / stated <= 1
    assert rows.largest_norm == pytest.approx((points(600, 20) ** 2).sum(axis=1).max())
    rows.close()


def test_a_gpu_array_that_cannot_fit_is_refused(fresh_devices):
    with emulate(memory=1 << 20), pytest.raises(MemoryError, match="needs at least"):
        SVC().fit(sys.modules["cupy"].asarray(points(100, 800)), np.arange(100) % 2)


def carry(device):
    uploader, kept = Uploader(device, [(4, np.float64)]), device.empty((5, 4), np.float64)
    for k in range(5):
        device.assign(kept[k], uploader.send([np.full(4, k)])[0])
    uploader.close()
    return device.download(kept)[:, 0].tolist()


def test_the_uploader_waits_for_no_kernel(emulated):
    assert carry(driver.Device(0)) == [0, 1, 2, 3, 4]
    assert emulated.synchronisations == 2  # closing, and the download


@pytest.mark.parametrize(
    ("omitted", "message"),
    [("host", "pinned memory was written"), ("copy", "an upload doesn't wait"), ("kernel", "operation doesn't wait")],
)
def test_the_emulator_catches_each_missing_wait(monkeypatch, omitted, message):
    wait = driver.Device.wait

    def faulty(self, event, stream=None):
        if omitted != ("copy" if stream else "kernel"):
            wait(self, event, stream)

    monkeypatch.setattr(driver.Device, "wait", faulty)
    if omitted == "host":
        monkeypatch.setattr(Event, "synchronize", lambda self: None)
    with pytest.raises(KernelFault, match=message), emulate():
        carry(driver.Device(0))


def test_the_emulator_catches_a_buffer_freed_under_a_copy():
    with pytest.raises(KernelFault, match="freed while another stream"), emulate():
        device = driver.Device(0)
        array, pinned = device.empty(4, np.float64), device.pinned(4, np.float64)
        device.synchronize()
        device.copy_in(array, pinned, device.new_stream())
        del array


def test_the_emulator_catches_a_kernel_that_starts_before_its_rows_arrive(monkeypatch):
    wait = driver.Device.wait
    monkeypatch.setattr(driver.Device, "wait", lambda self, event, stream=None: stream and wait(self, event, stream))
    with pytest.raises(KernelFault, match=r"prepare_dense.*argument 0.*doesn't wait"), emulate():
        StreamedRows(driver.Device(0), X, RBF, np.zeros(X.shape[1]), DENSE, 32)
