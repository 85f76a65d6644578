"""A comparison's results as Markdown."""

from collections.abc import Iterable
from typing import Any

from bench import machine
from bench.phases import TIMED
from bench.results import Figure, Record, mean, seconds, speed_up
from bench.solvers import OURS

STAGES = ("fit", "predict")
COUNTS = ("rounds", "steps", "serial_steps", "factorisations")
BLANK = "–"
MARKS = (
    "`>`: a lower bound, from a run that was stopped. `≈`: scikit-learn predicted some of the rows with gpusvm's "
    "model, and the time is scaled up. `–`: not run to that stage."
)
FLOOR = "The floor is one float32 fused pass over n × n_SV kernel values, with no cache and no skipping."
# A record's field, its heading and its format.
DETAILS = [
    ("warm_up", "warm-up, s", ".1f"),
    ("float32_predict", "predict in float32, s", ".3g"),
    ("peak_mb", "peak host MB", ",.0f"),
    ("objective", "objective", ".8g"),
    ("from_reference", "from reference", "+.1e"),
    ("gap", "true gap", ".2e"),
    ("infeasibility", "infeasibility", ".0e"),
    ("score", "test score", ".4f"),
]


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(map(_line, [headings, ["---"] * len(headings), *rows]))


def print_row(cells: list[str]) -> None:
    """Adds to a table that has been printed."""
    print(_line(cells), flush=True)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def figure(value: Figure | None, unit: str = "") -> str:
    if value is None:
        return BLANK
    return f"{'> ' if value.at_least else '≈ ' if value.estimated else ''}{digits(value.value)}{unit}"


def markdown(results: dict[str, Any]) -> str:
    cases = {name: case["solvers"] for name, case in results["cases"].items()}
    parts = [machine.in_words(results["machine"])]
    if rows_used := results["settings"]["rows"]:
        parts.append(f"Each case is cut to {rows_used:,} rows.")
    for stage in STAGES:
        parts += [f"### Seconds to {stage}", _times(cases, results["settings"]["solvers"], stage)]
    parts.append(MARKS)
    ours = {name: records[OURS] for name, records in cases.items() if records.get(OURS, {}).get("floor")}
    if ours:
        parts += ["### gpusvm's work", _work(ours), FLOOR, "### gpusvm's time by phase", _phases(ours)]
    rows = (
        [case, solver, *(_detail(record, key, form) for key, _, form in DETAILS)]
        for case, records in cases.items()
        for solver, record in records.items()
        if record["peak_mb"] is not None or record.get("gap") is not None
    )
    parts += ["### Memory and accuracy", table(["case", "solver", *(heading for _, heading, _ in DETAILS)], rows)]
    notes = [f"- {name}: {case['error']}" for name, case in results["cases"].items() if case["error"]]
    notes += [f"- {c}, {s}: {r['error']}" for c, records in cases.items() for s, r in records.items() if r["error"]]
    return "\n\n".join(parts + (["### Errors", "\n".join(notes)] if notes else []))


def _work(ours: dict[str, Record]) -> str:
    def row(record: Record) -> list[str]:
        profile, floor = record["profile"], record["floor"]
        counts = (f"{profile[key]:,}" for key in COUNTS)
        return [digits(floor), digits(record["fit"] / floor), digits(profile["kernel_values"] / 1e6), *counts]

    headings = ["case", "floor, s", "fit / floor", "kernel values, millions"]
    headings += [key.replace("_", " ") for key in COUNTS]
    return table(headings, ([name, *row(record)] for name, record in ours.items() if record["profile"]))


def _phases(ours: dict[str, Record]) -> str:
    def row(record: Record) -> list[str]:
        profile = record["profile"]
        shares = [profile["seconds"][phase] / profile["total"] for phase in TIMED]
        return [*(f"{share:.0%}" for share in (*shares, 1 - sum(shares))), _detail(record, "serial_share", ".0%")]

    rows = ([name, *row(record)] for name, record in ours.items() if record["profile"])
    return table(["case", *TIMED, "other", "serial"], rows)


def _detail(record: Record, key: str, form: str) -> str:
    return BLANK if record.get(key) is None else format(record[key], form)


def _times(cases: dict[str, dict[str, Record]], solvers: list[str], stage: str) -> str:
    ratios = {name: speed_up(records, stage) for name, records in cases.items()}
    rows = [
        [name, *(figure(seconds(records[s], stage) if s in records else None) for s in solvers), figure(ratio, "×")]
        for (name, records), ratio in zip(cases.items(), ratios.values(), strict=True)
    ]
    known = list(filter(None, ratios.values()))
    gaps = [""] * len(solvers)
    rows.append([f"geometric mean, {len(known)} of {len(cases)} cases", *gaps, figure(mean(known), "×")])
    rows.append(["worst case", *gaps, figure(min(known, default=None), "×")])
    return table(["case", *solvers, "fastest peer / gpusvm"], rows)
