"""Which rows are held out together: the one rule for probabilities, thresholds and the command line's folds."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpusvm.backends.protocol import Counts, Indices

Split = tuple[Counts, Counts]  # the training rows and the held-out rows

# scikit-learn places one group at a time, at about 0.25 ms each. Beyond so many, dealing them out is even enough.
MANY_GROUPS = 2000


def shuffled_splits(count: int, label: Any, groups: Any, random_state: Any) -> list[Split]:
    """So many folds, or one for each row or group if there are fewer. Each `label` is spread evenly over them.

    The rows of a group stay together. Where there are no classes, give every row the same label.
    """
    from sklearn import model_selection  # which is slow to import

    units = len(label) if groups is None else np.unique(groups).size
    if units < 2:
        raise ValueError(
            f"Holding rows out takes at least two {'rows' if groups is None else 'groups'}, but there is one."
        )
    count = min(count, units)
    if groups is not None and units > MANY_GROUPS:
        group = np.unique(groups, return_inverse=True)[1]
        fold = draw_folds(count, _rarest_labels(label, group), None, check_random_state(random_state))[group]
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]
    sizes = np.unique(label, return_counts=True)[1]
    is_stratified = sizes.size > 1 and sizes.max() >= count
    if groups is None:
        kind = model_selection.StratifiedKFold if is_stratified else model_selection.KFold
    else:
        kind = model_selection.StratifiedGroupKFold if is_stratified else model_selection.GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # Some folds then lack it, which does no harm.
        splits = kind(count, shuffle=True, random_state=random_state).split(label, label, groups)
        return [(train, test) for train, test in splits if test.size]


def draw_folds(count: int, label: Indices, groups: Indices | None, random: np.random.RandomState) -> Indices:
    """Each row's fold, among so many. Each class is dealt out evenly, and the rows of a group stay together.

    A lone group can't be held out, so then its rows are dealt out.
    """
    fold = np.empty(label.size, np.int32)
    if groups is None or not np.ptp(groups):
        shuffled = random.permutation(label.size)
        fold[shuffled[np.argsort(label[shuffled], kind="stable")]] = np.arange(label.size) % count
        return fold
    for number, (_, held_out) in enumerate(shuffled_splits(count, label, groups, random)):
        fold[held_out] = number
    return fold


def _rarest_labels(label: Any, group: Counts) -> Indices:
    """The rarest label among each group's rows, as its rank by rarity."""
    _, place, sizes = np.unique(label, return_inverse=True, return_counts=True)
    rank = sizes.argsort(kind="stable").argsort().astype(np.int32)
    rarest = np.full(group.max() + 1, sizes.size, np.int32)
    np.minimum.at(rarest, group, rank[place])
    return rarest
