"""What the plots share. matplotlib is imported on first use."""

from importlib import import_module
from typing import Any

import numpy as np

from gpusvm.evaluation.tables import shortened

MOST_COLOURS = 10
MOST_TICKS = 30
MOST_WRITTEN = 12  # cells along a side that have room for numbers


def matplotlib_module(name: str) -> Any:
    try:
        return import_module(f"matplotlib{name}")
    except ImportError as error:
        advice = 'install the plot extra, with `pip install ".[plot]"` in a clone of gpusvm'
        raise ImportError(f"Plots need matplotlib: {advice}.") from error


def axes(ax: Any) -> Any:
    return matplotlib_module(".pyplot").subplots(layout="constrained")[1] if ax is None else ax


def literal(label: Any, most: int = 40) -> str:
    """Text that matplotlib won't read as maths."""
    return shortened(label, most).replace("$", r"\$")


def legend(ax: Any, entries: list[tuple[Any, str]], **options: Any) -> None:
    # The texts are set afterwards, since matplotlib hides those that begin with an underscore.
    box = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), fontsize="small", **options)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(literal(label, 60))


def grid(ax: Any, shades: Any, texts: Any, names: tuple[list[str], list[str]], key: str, **style: Any) -> None:
    """A table of coloured cells. `names` are those of its columns and its rows."""
    image = ax.imshow(shades, aspect="auto", interpolation="nearest", **style)
    ax.figure.colorbar(image, ax=ax, label=literal(key))
    for axis, labels in zip((ax.xaxis, ax.yaxis), names, strict=True):
        step = 1 if len(labels) <= MOST_TICKS else -(-len(labels) // 20)
        shown = [literal(label, 20) for label in labels[::step]]
        axis.set_ticks(range(0, len(labels), step), shown, fontsize="x-small" if len(shown) > MOST_WRITTEN else None)
        if axis is ax.xaxis and len(shown) * max(map(len, shown)) > 36:
            for text in axis.get_ticklabels():
                text.set(rotation=45 if len(shown) <= MOST_WRITTEN else 90, ha="right", va="center")
                text.set_rotation_mode("anchor")
    if max(shades.shape) <= MOST_WRITTEN:
        size = "medium" if shades.shape[1] <= 6 else "x-small"
        for (row, column), shade in np.ndenumerate(shades):
            dark = not np.isnan(shade) and np.dot(image.to_rgba(shade)[:3], [0.3, 0.6, 0.1]) < 0.5
            ax.text(column, row, texts(row, column), ha="center", va="center", size=size, c="w" if dark else "k")
