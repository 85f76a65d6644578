"""The benchmark's certifier, data, ratios and commands."""

import bz2
import json
import lzma

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

import gpusvm
from bench import datasets, results, synthetic
from bench.__main__ import main
from bench.cases import CASES
from bench.certify import certify
from bench.commands import chart, start
from bench.fused import fused_pass
from bench.phases import profiled
from bench.results import Figure
from bench.timing import serial_share
from bench.trial import Trial, _analyse, run_trial
from gpusvm.backends.arrays import to_host
from gpusvm.backends.devices import choose_backend
from gpusvm.backends.kernel import Kernel, Kind
from tests.reports import table_rows

PROBLEMS = {
    "binary": lambda: (SVC(C=3), synthetic.clusters(600, 5)),
    "poly": lambda: (SVC(kernel="poly", coef0=1), synthetic.clusters(150, 5, classes=4)),
    "sigmoid": lambda: (SVC(kernel="sigmoid", gamma=0.01), synthetic.clusters(150, 5, per_class=1)),
    "linear": lambda: (SVC(kernel="linear"), synthetic.clusters(150, 5, classes=3, per_class=1)),
    "sparse": lambda: (SVC(C=3), synthetic.documents(150, 400, classes=3)),
    "regression": lambda: (SVR(C=3, gamma="auto"), synthetic.surface(150, 5)),
    "nu": lambda: (NuSVR(C=3, nu=0.4), synthetic.surface(150, 5)),
}


@pytest.fixture(params=PROBLEMS)
def fitted(request):
    model, data = PROBLEMS[request.param]()
    return model.fit(data.X, data.y), data.X, data.y


def test_certifier_accepts_libsvm(fitted):
    certificate = certify(*fitted)
    assert certificate.gap < 1.01e-3
    assert certificate.infeasibility < 1e-12


def test_certifier_catches_a_moved_intercept(fitted):
    fitted[0].intercept_[-1] += 0.5
    assert certify(*fitted).gap > 0.1


def test_certifier_catches_shrunken_coefficients(fitted):
    optimum = certify(*fitted)
    fitted[0].dual_coef_ = 0.9 * fitted[0].dual_coef_
    spoiled = certify(*fitted)
    assert spoiled.gap > 0.01
    assert spoiled.objective < optimum.objective


@pytest.mark.parametrize("spoil", [np.abs, lambda dual: 10 * dual], ids=["unbalanced", "beyond C"])
def test_certifier_catches_broken_constraints(spoil):
    model, data = PROBLEMS["regression"]()
    model.fit(data.X, data.y)
    model.dual_coef_ = spoil(model.dual_coef_)
    assert certify(model, data.X, data.y).infeasibility > 0.1


def test_certifier_holds_a_model_to_its_nu():
    data = synthetic.surface(150, 5)
    model = NuSVR(C=3, nu=0.4).fit(data.X, data.y)
    assert certify(model.set_params(nu=0.3), data.X, data.y).infeasibility > 1
    assert certify(model.set_params(nu=0.5), data.X, data.y).gap > 0.1
    with pytest.raises(ValueError, match="NuSVC"):
        certify(NuSVC().fit(data.X, data.y > 0), data.X, data.y > 0)


def test_a_nu_regression_is_compared_and_certified(tmp_path):
    data, out = synthetic.surface(300, 5), tmp_path / "out.json"
    dump_svmlight_file(data.X, data.y, str(tmp_path / "pol"), zero_based=False)
    selection = ["--cases", "pol-nu", "--solvers", "gpusvm", "sklearn", "--rows=200", f"--data={tmp_path}"]
    assert main(["compare", *selection, f"--out={out}"]) == 0
    case = json.loads(out.read_text())["cases"]["pol-nu"]
    assert (case["shape"], case["reference"]) == ([200, 5], None)
    ours, peer = case["solvers"].values()
    assert ours["objective"] == pytest.approx(peer["objective"], rel=1e-5)


def test_gathering_copies_nothing_if_a_file_is_missing(tmp_path):
    (tmp_path / "a9a").write_text("1 1:1\n")
    with pytest.raises(SystemExit, match="no file w8a"):
        main(["gather", f"--data={tmp_path}", "--cases", "a9a", "w8a", f"--out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("offset", [0, 1e8])
def test_certified_objective_is_the_programs_optimum(offset):
    data = synthetic.clusters(30, 3)
    sign = 2.0 * data.y - 1
    Q = rbf_kernel(data.X, gamma=0.5) * np.outer(sign, sign)
    balanced = {"type": "eq", "fun": lambda alpha: alpha @ sign}
    best = minimize(lambda a: a @ Q @ a / 2 - a.sum(), np.zeros(30), bounds=[(0, 2)] * 30, constraints=balanced)
    model = SVC(C=2, gamma=0.5).fit(data.X, data.y)
    assert certify(model, data.X + offset, data.y).objective == pytest.approx(-best.fun, rel=1e-5)


def test_test_rows_are_padded_and_take_the_training_scale(tmp_path):
    (tmp_path / "toy.xz").write_bytes(lzma.compress(b"1 1:1 2:4\n-1 1:3\n"))
    (tmp_path / "toy.t.bz2").write_bytes(bz2.compress(b"1 1:7\n"))
    data = datasets.standardised(datasets.Folders(tmp_path), "toy")
    assert data.X.tolist() == [[-1, 1], [1, -1]]
    assert data.X_test.tolist() == [[5, -1]]


def record(fit, stopped=False):
    return {"fit": fit, "stopped": stopped, "stage": "fit" if stopped else "done"}


@pytest.mark.parametrize(
    ("ours", "peers", "expected"),
    [
        (record(2), [record(20), record(8)], Figure(4)),
        (record(2), [record(8, stopped=True), record(8)], Figure(4)),
        (record(2), [record(60, stopped=True), record(None)], Figure(30, at_least=True)),
        (record(60, stopped=True), [record(8)], None),
    ],
)
def test_ratio_is_to_the_fastest_peer_and_marks_bounds(ours, peers, expected):
    assert results.speed_up({"gpusvm": ours, **dict(zip("ab", peers, strict=False))}, "fit") == expected


def test_comparison_reports_every_solver_and_missing_data(tmp_path, capsys):
    out = tmp_path / "out.json"
    selection = ["--cases", "a9a", "smoke", "--solvers", "gpusvm", "sklearn", "--data", str(tmp_path)]
    assert main(["compare", *selection, "--out", str(out)]) == 1
    cases = json.loads(out.read_text())["cases"]
    assert "no file a9a" in cases["a9a"]["error"]
    ours, peer = cases["synthetic-tiny"]["solvers"].values()
    assert ours["gap"] <= 1e-3
    assert ours["objective"] == pytest.approx(peer["objective"], rel=1e-5)
    assert ours["score"] == pytest.approx(peer["score"], abs=0.01)
    assert 0 < sum(ours["profile"]["seconds"].values()) < ours["profile"]["total"] <= ours["fit"]
    printed = capsys.readouterr().out
    assert "geometric mean, 1 of 2 cases" in printed
    assert "fit / floor" in printed
    assert "| ≈" not in printed


def test_an_unfitted_scikit_learn_has_an_estimated_prediction(tmp_path, capsys):
    selection = ["--cases", "smoke", "--solvers", "gpusvm", "sklearn", "--fit-sklearn-on", "a9a"]
    assert main(["compare", *selection, "--out", str(tmp_path / "out.json")]) == 0
    fit, predict = [row for row in table_rows(capsys.readouterr().out) if row[0] == "synthetic-tiny"][:2]
    assert fit[2:] == ["–", "–"]
    assert [cell[0] for cell in predict[2:]] == ["≈", "≈"]


def test_fused_pass_sums_every_kernel_value(device):
    X, sources = synthetic.clusters(70, 5).X, np.arange(0, 70, 3, dtype=np.int32)
    backend = choose_backend(device)
    with fused_pass(backend, backend.rows(X, Kernel(Kind.RBF, 0.5), np.zeros(5)), sources) as (run, sums):
        run()
    assert to_host(sums)[:70] == pytest.approx(rbf_kernel(X, X[sources], gamma=0.5).sum(axis=1), rel=1e-4)


def test_profile_counts_the_work_and_leaves_the_fit_alone(device):
    data = synthetic.clusters(60, 4, classes=3)
    with profiled(device) as profile:
        model = gpusvm.SVC(device=device).fit(data.X, data.y)
    assert np.array_equal(model.dual_coef_, gpusvm.SVC(device=device).fit(data.X, data.y).dual_coef_)
    assert profile.steps == model.n_iter_.sum()
    assert 0 < profile.serial_steps <= profile.steps
    assert profile.rounds > 0
    assert profile.factorisations == profile.seconds["finish"] == 0
    assert profile.kernel_values >= 60 * model.support_.size


def test_profile_counts_the_finish_once():
    case = CASES["unscaled-cancer"]
    data = case.load(None)
    with profiled("cpu") as profile:
        gpusvm.SVC(**case.params, device="cpu").fit(data.X, data.y)
    assert profile.factorisations > 0
    assert min(profile.seconds.values()) > 0
    assert sum(profile.seconds.values()) < profile.total


def test_analysis_on_a_gpu_gives_the_baselines(emulated):
    data, trial = synthetic.surface(40, 5), Trial("done")
    model = gpusvm.NuSVR(kernel="linear", device="cuda").fit(data.X, data.y)
    _analyse(trial, model, data, data.X_test)
    assert min(trial.floor, trial.warm_predict, trial.profile["steps"]) > 0
    assert trial.gemm_seconds * trial.gemm_rate == pytest.approx(2 * 40 * 5 * model.support_.size)


def test_throughput_reports_every_rate(tmp_path, capfd, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would switch itself off
    out = tmp_path / "rates.json"
    assert main(["throughput", "--scale=0.01", "--seconds=0.001", f"--out={out}"]) == 0
    rates = [entry["extra_info"] for entry in json.loads(out.read_text())["benchmarks"]]
    assert {rate["unit"] for rate in rates} == {"values", "steps", "rows"}
    assert all(rate["per_second"] > 0 and bool(rate["gemm_share"]) == (rate["unit"] == "values") for rate in rates)
    assert len(table_rows(capfd.readouterr().out)) == len(rates) + 3  # with the headings, the rule and GEMM


def test_small_compares_each_shape_and_prices_probabilities(capsys):
    assert main(["small", "--cases", "smoke", "--seconds=0.001", "--permutations=1", "--device=cpu"]) == 0
    latencies, probability = (table_rows(text)[2:] for text in capsys.readouterr().out.split("\n\n"))
    assert len(latencies) == 10 and all(float(row[-1].rstrip("×")) > 0 for row in latencies)
    assert [row[0] for row in probability] == ["synthetic-tiny"]


@pytest.mark.parametrize(("what", "count"), [("time-left", 1), ("max-time", 5), ("compress", 1)])
def test_limits_fills_each_table(capsys, what, count):
    assert main(["limits", what, "--cases", "smoke"]) == 0
    head, _, *rows = table_rows(capsys.readouterr().out)
    assert [(row[0], len(row)) for row in rows] == [("synthetic-tiny", len(head))] * count


def test_shapes_compares_each_with_a_peer(capsys):
    assert main(["shapes", "--share=0.02", "--repeats=1"]) == 0
    rows = table_rows(capsys.readouterr().out)[2:]
    assert len(rows) == 10 and all(float(row[-1].rstrip("×")) > 0 for row in rows)


def test_native_compares_each_kernel_and_several_targets(capsys):
    assert main(["native", "--rows=100"]) == 0
    kernels, targets = (table_rows(text)[2:] for text in capsys.readouterr().out.split("\n\n"))
    assert len(kernels) == 5 and float(targets[-1][1]) < 1e-2


def test_chart_has_a_bar_for_each_ratio(tmp_path):
    peers = {"stopped": record(18, stopped=True), "measured": record(8), "failed": record(None)}
    comparison = {"cases": {name: {"solvers": {"gpusvm": record(2), "peer": peer}} for name, peer in peers.items()}}
    (axes,) = chart.draw(comparison).axes
    assert [bar.get_width() for bar in axes.patches] == [4, 9]
    assert [label.get_text() for label in axes.texts] == ["4.00×", "> 9.00×"]
    results.save(comparison, tmp_path / "in.json")
    assert main(["chart", str(tmp_path / "in.json"), str(tmp_path / "out.png")]) == 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_a_fit_is_stopped_at_its_limit():
    trial = run_trial("sklearn", "SVC", {}, synthetic.clusters(100_000, 4), fit_limit=0.01, predict_limit=1)
    assert results.seconds(vars(trial), "fit") == Figure(0.01, at_least=True)


def test_the_search_benchmark_compares_scores(capsys):
    assert main(["search", "--searches", "pipeline", "random", "--rows=100"]) == 0
    rows = table_rows(capsys.readouterr().out)[2:]
    assert len(rows) == 2 and all(float(row[-1]) < 0.03 for row in rows)


def test_the_cluster_benchmark_compares_models(capsys):
    assert main(["cluster", "--rows=300", "--cases=collisions-300k"]) == 0
    assert float(table_rows(capsys.readouterr().out)[-1][-1]) < 0.01


def test_the_start_benchmark_times_each_job(capsys, monkeypatch):
    monkeypatch.setattr(start, "COMPILE", [*start.COMPILE, "--help"])  # test_code_cache.py runs it in full.
    monkeypatch.setattr("bench.commands.start.JOBS", dict(list(start.JOBS.items())[:2]))
    assert main(["start", "--repeats=1", "--rows=300"]) == 0
    jobs, first_fits = (table_rows(text)[2:] for text in capsys.readouterr().out.split("\n\n"))
    assert [row[0] for row in jobs] == list(start.JOBS)
    assert [(row[0], row[-1]) for row in first_fits] == [("300", "NumPy")]


def test_the_serial_share_follows_amdahls_law():
    assert serial_share(processor=1 + 8, wall=1 + 8 / 4, threads=4) == pytest.approx(1 / 9)
    assert serial_share(3, 3, threads=2) == 1 and serial_share(3, 3, threads=1) is None
