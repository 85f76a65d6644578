"""Plots of a fitted search's `cv_results_`."""

from numbers import Real
from typing import Any

import numpy as np

from gpusvm.evaluation.drawing import axes, grid, legend, literal, matplotlib_module


def plot_parameter(search: Any, name: str = "C", *, metric: str | None = None, ax: Any = None) -> Any:
    """Draw a search's mean score against a parameter, ± one standard deviation over folds. Returns the axes.

    Each value shows its best candidate. ``name`` may leave out a pipeline's prefix, so "C" finds "svc__C".
    ``metric`` picks one of several scorers, by default the one that ``refit`` names. Without ``ax`` it makes a figure.
    """
    results, metric = _results(search, metric)
    name, values, place = _parameter(results, name)
    best = _best(results[f"mean_test_{metric}"], place, len(values))
    ax = axes(ax)
    entries = []
    numeric = all(_is_number(value) and np.isfinite(value) for value in values)
    x = np.array(values if numeric else range(len(values)), float)
    for colour, (part, label) in enumerate({"test": "held out", "train": "training"}.items()):
        if f"mean_{part}_{metric}" in results:
            mean, spread = (_at(results[f"{figure}_{part}_{metric}"], best) for figure in ("mean", "std"))
            if numeric:
                (line,) = ax.plot(x, mean, "o-", color=f"C{colour}")
                ax.fill_between(x, mean - spread, mean + spread, color=f"C{colour}", alpha=0.2, linewidth=0)
            else:
                line = ax.errorbar(x + 0.08 * colour, mean, spread, fmt="o", color=f"C{colour}", capsize=4)
            entries.append((line, f"{label}, ± 1 s.d. over folds"))
    if not numeric:
        ax.set_xticks(x, [literal(_shown(value)) for value in values])
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif x[0] > 0 and x[-1] >= 20 * x[0]:
        ax.set_xscale("log")
    legend(ax, entries)
    ax.set(xlabel=literal(name), ylabel=literal(metric))
    return ax


def plot_heat_map(search: Any, x: str = "gamma", y: str = "C", *, metric: str | None = None, ax: Any = None) -> Any:
    """Draw a search's mean score for each pair of two parameters' values, and frame the best. Returns the axes.

    Each cell shows its best candidate, and is blank if none was tried or all failed. The names, ``metric`` and ``ax``
    are as in ``plot_parameter``.
    """
    results, metric = _results(search, metric)
    x, columns, column = _parameter(results, x)
    y, rows, row = _parameter(results, y)
    mean = results[f"mean_test_{metric}"]
    cell = np.where((row < 0) | (column < 0), -1, row * len(columns) + column)
    table = _at(mean, _best(mean, cell, len(rows) * len(columns))).reshape(len(rows), -1)
    if np.isnan(table).all():
        raise ValueError(f"No candidate with both {x} and {y} has a score.")

    def text(*at: int) -> str:
        style = ".3f" if abs(table[at]) < 10 else ".4g"
        return "" if np.isnan(table[at]) else format(table[at], style)

    ax = axes(ax)
    names = list(map(_shown, columns)), list(map(_shown, rows))
    grid(ax, table, text, names, f"mean {metric}", cmap="viridis", origin="lower")
    top, left = divmod(int(np.nanargmax(table)), len(columns))
    frame = matplotlib_module(".patches").Rectangle((left - 0.5, top - 0.5), 1, 1, fill=False, color="r", linewidth=2)
    ax.add_patch(frame).set(clip_on=False, zorder=3)
    ax.set(xlabel=literal(x), ylabel=literal(y))
    return ax


def _results(search: Any, metric: str | None) -> tuple[Any, str]:
    if not hasattr(search, "cv_results_"):
        raise ValueError(f"Expected a fitted search, but this {type(search).__name__} has no cv_results_.")
    offered = [key.removeprefix("mean_test_") for key in search.cv_results_ if key.startswith("mean_test_")]
    chosen = metric or (offered[0] if len(offered) == 1 else getattr(search, "refit", None))
    if chosen not in offered:
        raise ValueError(f"metric must be one of {offered}, not {metric!r}.")
    return search.cv_results_, str(chosen)


def _parameter(results: Any, name: str) -> tuple[str, list[Any], Any]:
    """Its full name, its distinct values, and each candidate's place among them, or -1."""
    candidates = results["params"]
    keys = sorted({key for candidate in candidates for key in candidate})
    matches = [name] if name in keys else [key for key in keys if key.endswith(f"__{name}")]
    if len(matches) != 1:
        raise ValueError(f"{name!r} must name exactly one of the searched parameters, which are {keys}.")
    (key,) = matches
    given = {k: c[key] if _is_number(c[key]) else str(c[key]) for k, c in enumerate(candidates) if key in c}
    values = sorted(set(given.values()), key=lambda value: (isinstance(value, str), value))
    return key, values, np.array([values.index(given[k]) if k in given else -1 for k in range(len(candidates))])


def _best(mean: Any, place: Any, size: int) -> Any:
    """The best candidate at each place, or -1."""
    best = np.full(size, -1)
    for k in np.argsort(-np.asarray(mean), kind="stable")[::-1]:
        if place[k] >= 0:
            best[place[k]] = k
    return best


def _at(column: Any, best: Any) -> Any:
    return np.append(column, np.nan)[best]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return f"{float(value):.4g}" if _is_number(value) else value
