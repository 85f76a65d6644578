"""The results of the steps so far, as JSON and as a page. Steps that run separately add to one folder."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from bench import machine
from bench.report import BLANK, digits, figure, table
from bench.results import save, seconds
from bench.solvers import ON_THE_CPU, OURS

STEPS = "steps.json"
COMPARISON = "benchmark.json"
REPORT = "report.md"
# Seconds on one H100. The prediction is of 10,000 rows.
FIT_TARGETS = {"covtype": 3.0, "fashion": 0.5, "a9a": 0.15, "news20": 0.3}
PREDICT_TARGETS = {"fashion": 0.03}
KEY = (
    "Times are in seconds, and targets are for one H100. The floor is one float32 pass of gpusvm's over n × n_SV "
    "kernel values, and cuBLAS is the time for their dot products at its rate. `>`: stopped at the time limit."
)


class Record(NamedTuple):
    machine: dict[str, Any]
    outcome: str
    detail: str
    seconds: float


def update(folder: Path, step: str, record: Record) -> None:
    steps = _read(folder / STEPS) | {step: record._asdict()}
    save(steps, folder / STEPS)
    rows = (
        [name + " (emulated)" * step["machine"]["emulated"], step["outcome"], f"{step['seconds']:.0f}", step["detail"]]
        for name, step in steps.items()
    )
    parts = [machine.in_words(record.machine), table(["step", "outcome", "seconds", "what ran"], rows)]
    if comparison := _read(folder / COMPARISON):
        parts += [*baselines(comparison), KEY]
    (folder / REPORT).write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def baselines(comparison: dict[str, Any]) -> list[str]:
    """Tables of the fits and the predictions. Only a whole case on a real GPU is set against its target."""
    emulated = comparison["machine"]["emulated"]
    fits = []
    predictions = []
    counts = not emulated and not comparison["settings"]["rows"]
    for name, case in comparison["cases"].items():
        if not (ours := case["solvers"].get(OURS)):
            continue
        cpu = case["solvers"].get(ON_THE_CPU)
        label = [name + " (emulated)" * emulated, f"{case['shape'][0]:,}"]
        fit, predict = (
            [
                figure(seconds(ours, stage)),
                _cell(counts and targets.get(name), "g"),
                figure(cpu and seconds(cpu, stage)),
            ]
            for stage, targets in (("fit", FIT_TARGETS), ("predict", PREDICT_TARGETS))
        )
        rate = ours["gemm_rate"] and ours["gemm_rate"] / 1e12
        limits = map(_cell, (ours["floor"], ours["gemm_seconds"], rate))
        fits.append([*label, *fit, *limits, _cell(ours.get("gap"), ".1e")])
        predictions.append([*label, *predict, _cell(ours["warm_predict"])])
    shared = ["target", "CPU back end"]
    return [
        table(["case", "rows", "fit", *shared, "floor", "cuBLAS", "its Tflop/s", "true gap"], fits),
        table(["case", "rows", "predict", *shared, "later calls"], predictions),
    ]


def _cell(value: float | None, form: str = "") -> str:
    return BLANK if value is None or value is False else format(value, form) if form else digits(value)
