"""A comparison's results: the ratios that follow from them, and their file."""

import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple, TypeAlias

from bench.solvers import OURS

# One solver on one case: the fields of `Trial` and `Certificate`, with the best times of the repeats.
Record: TypeAlias = dict[str, Any]


class Figure(NamedTuple):
    value: float
    at_least: bool = False  # a lower bound, from a solver that was stopped
    estimated: bool = False  # from scikit-learn's time with gpusvm's model on some of the rows


def seconds(record: Record, stage: str) -> Figure | None:
    """The time of the stage "fit" or "predict"."""
    if record[stage] is None:
        estimate = record.get(f"{stage}_estimate")
        return Figure(estimate, estimated=True) if estimate else None
    return Figure(record[stage], record["stopped"] and record["stage"] == stage)


def fastest_peer(records: dict[str, Record], stage: str) -> Figure | None:
    """On a tie, a measured time comes before a bound."""
    times = (seconds(record, stage) for name, record in records.items() if name != OURS)
    return min(filter(None, times), default=None)


def speed_up(records: dict[str, Record], stage: str) -> Figure | None:
    """The fastest peer's time over gpusvm's."""
    ours = seconds(records[OURS], stage) if OURS in records else None
    peer = fastest_peer(records, stage)
    if ours is None or ours.at_least or peer is None:
        return None
    return peer._replace(value=peer.value / ours.value)


def mean(figures: list[Figure]) -> Figure | None:
    """The geometric mean."""
    if not figures:
        return None
    values, bounds, estimates = zip(*figures, strict=True)
    return Figure(geometric_mean(values), any(bounds), any(estimates))


def save(results: dict[str, Any], path: Path) -> None:
    """Replaces the file in one step, so that a run that is killed leaves valid JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)
