"""Faults planted in the kernels, which the self-check is too small to meet, are caught on the host."""

from contextlib import contextmanager

import numpy as np
import pytest

from gpusvm import SVC, SVR, DeviceError, DeviceWarning, NuSVC
from gpusvm.backends import devices
from gpusvm.fitting.audit import Audit
from gpusvm.model_selection import cross_validate, fit_slack_budget
from tests.emulator import emulate
from tests.grams import stored
from tests.reference import blobs, gram
from tests.tampering import plant

X, y = blobs(90)
FAULTS = {
    "a lost source": ("sums.cu", "place < count ?", "place < count && place != 20 ?", "the gradient of row"),
    "a gap too small": (
        "certify.cu",
        "gap = reach.gap()",
        "gap = reach.gap() / (problem.end > 20 ? 9 : 1)",
        "a gap of",
    ),
    "a lopsided step": ("subsolve.cu", "move[i] + delta", "move[i] + (i > 20 ? Wide<T>{} : delta)", "the sum of the"),
}


@contextmanager
def faulty_gpu(folder, fault="a lost source"):
    with emulate(sources=plant(folder, *FAULTS[fault][:3])):
        devices.choose_backend("cuda")  # The self-check passes.
        yield


@pytest.fixture(autouse=True)
def small_jobs_take_the_gpu(fresh_devices, monkeypatch):
    monkeypatch.setattr(devices, "GPU_WORK", 0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_answer_is_an_error(tmp_path, fault):
    model = SVC(device="cuda", max_iter=5000)
    with faulty_gpu(tmp_path, fault), pytest.raises(DeviceError, match=f"check on the host: .*{FAULTS[fault][3]}"):
        model.fit(X, y)
    assert not hasattr(model, "support_")


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVR(kernel="poly"), X),
        (NuSVC(kernel="exponential"), X + 1e6),
        (SVC(kernel="sigmoid", gamma=0.01), stored(X, "narrow")),
        (SVC(kernel="precomputed"), gram(X, X)),
    ],
    ids=["regression", "two groups", "sparse", "precomputed"],
)
def test_every_kind_of_fit_is_checked(tmp_path, model, data):
    with faulty_gpu(tmp_path), pytest.raises(DeviceError, match="check on the host"):
        model.set_params(device="cuda", max_iter=5000).fit(data, y)


@pytest.mark.parametrize(
    "result",
    [
        lambda model: model.fit(X, y).dual_coef_,
        lambda model: fit_slack_budget(model, X, y, budget=20).dual_coef_,
        lambda model: cross_validate(model, X, y, cv=3, scoring="roc_auc")["test_score"],
    ],
    ids=["fit", "budget", "folds"],
)
def test_auto_warns_once_and_gives_the_answer_of_the_cpu(tmp_path, result):
    with faulty_gpu(tmp_path), pytest.warns(DeviceWarning, match="Using the CPU instead") as caught:
        found = [result(SVC(gamma=0.2)) for _ in range(2)]
    assert len(caught) == 1
    np.testing.assert_array_equal(found, 2 * [result(SVC(gamma=0.2, device="cpu"))])


def test_the_cpu_takes_nothing_on_trust_from_a_faulty_checkpoint(tmp_path):
    model = SVC(checkpoint=tmp_path / "checkpoint", checkpoint_interval=0, max_iter=5000)
    with faulty_gpu(tmp_path, "a lopsided step"), pytest.warns(DeviceWarning):
        model.fit(X, y)
    assert model.device_ == "cpu" and abs(model.dual_coef_.sum()) < 1e-12
    np.testing.assert_allclose(model.dual_objective_, SVC(device="cpu").fit(X, y).dual_objective_, rtol=1e-5)


def test_a_check_that_ran_out_of_memory_is_repeated(tmp_path, monkeypatch):
    sums, failures = Audit._sums, [MemoryError()]

    def short_of_memory(*args):
        if failures:
            raise failures.pop()
        return sums(*args)

    monkeypatch.setattr(Audit, "_sums", short_of_memory)
    with faulty_gpu(tmp_path), pytest.raises(DeviceError, match="check on the host"):
        SVC(device="cuda", max_iter=5000).fit(X, y)
