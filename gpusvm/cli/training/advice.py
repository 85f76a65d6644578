"""Advice that needs both the labels and a model's predictions."""

from typing import Any

import numpy as np

from gpusvm.cli import console

ROWS = 2000  # enough to tell, and cheap to predict


def check_cost(svm: Any, parts: list[tuple[Any, Any]]) -> None:
    """Warn if C is what keeps a regression almost constant. `parts` are labels and predictions, one pair a model.

    No coefficient exceeds C. Under a small C the predictions still follow the labels, but at a fraction of their size.
    Predictions that are flat for another reason, such as labels that are noise, don't follow them.
    """
    y = np.concatenate([labels for labels, _ in parts]).astype(float)
    if y.ndim > 1:  # Several targets share one C, so no one value can be advised.
        return
    y = np.clip(y, *np.quantile(y, [0.05, 0.95]))  # so that a few outliers don't set the spread
    moved = np.concatenate([predicted - predicted.mean() for _, predicted in parts])
    spread = y.std()
    if spread < max(10 * svm.C, 2 * getattr(svm, "epsilon", 0)) or not moved.std():
        return
    correlation = np.corrcoef(y, moved)[0, 1]
    share = moved.std() / spread
    if correlation > max(0.4, 3 * share):
        console.tell(
            "warning",
            f"C = {svm.C:g} is far too small for labels whose spread is {spread:.3g}: the predictions vary only "
            f"{100 * share:.2g}% as much. Try -c {float(f'{spread:.1g}'):g}, or let `gpusvm tune` choose.",
        )
