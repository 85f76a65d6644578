"""Draw the fit ratios of a comparison's results."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from bench import report
from bench.results import mean, speed_up

COLOUR = "#2a6fb0"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="the JSON that `compare` wrote, or `gpu`'s benchmark.json")
    parser.add_argument("out", type=Path, help="the picture, such as chart.png")


def run(options: Namespace) -> int:
    try:
        results = json.loads(options.results.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"{options.results} can't be read: {error}")
    figure = draw(results)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out)
    return 0


def draw(results: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure  # No other command needs Matplotlib.

    cases = results.get("cases", {})
    bars = sorted((ratio, name) for name, case in cases.items() if (ratio := speed_up(case["solvers"], "fit")))
    if not bars:
        sys.exit("No case in these results was fitted by both gpusvm and a peer.")
    ratios, names = zip(*bars, strict=True)
    figure = Figure((6.4, 1.1 + 0.24 * len(bars)), dpi=120, layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(names, [ratio.value for ratio in ratios], height=0.7, color=COLOUR)
    axes.bar_label(drawn, [report.figure(ratio, "×") for ratio in ratios], padding=3, size=9)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.margins(x=0.12, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    axes.set_xlabel("fastest peer's time / gpusvm's time")
    axes.set_title(f"Fit speed-up, geometric mean {report.figure(mean(list(ratios)), '×')}", loc="left", size=11)
    return figure
