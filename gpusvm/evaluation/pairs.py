"""What a one-against-one model says about each class, from one pass over its pairs' decision values."""

import copy
from typing import Any

import numpy as np
from sklearn.utils import gen_batches, indexable

from gpusvm.backends.arrays import is_device_array, to_host
from gpusvm.backends.protocol import Floats

PAIR_VALUES = 1 << 22  # held at a time


def by_class(model: Any, rows: Any) -> tuple[Floats, Floats]:
    """Each class's score, as `decision_function_shape="ovr"` gives it, and its least value against any other class."""
    model, count = copy.copy(model).set_params(decision_function_shape="ovo"), len(model.classes_)
    rows = rows if is_device_array(rows) else indexable(to_host(rows))[0]
    size = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    blocks = gen_batches(max(size, 1), max(PAIR_VALUES // count**2, 1))
    results = [_tally(to_host(model.decision_function(rows[block])), count) for block in blocks]
    scores, leads = map(np.concatenate, zip(*results, strict=True))
    return scores, leads


def _tally(values: Floats, count: int) -> tuple[Floats, Floats]:
    first, second = np.triu_indices(count, 1)
    against = np.zeros((len(values), count, count))  # [row, class, rival], positive where the class wins
    against[:, first, second] = values
    against[:, second, first] = -values
    wins = against > 0
    sums = against.sum(axis=2)
    wins[:, second, first] = values <= 0  # as in `predict`
    scores = wins.sum(axis=2) + sums / (3 * (np.abs(sums) + 1))
    return scores, against.min(axis=2, where=~np.eye(count, dtype=bool), initial=np.inf)
