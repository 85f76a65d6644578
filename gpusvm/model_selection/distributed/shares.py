"""Dividing a model's functions among workers, so that they end together and repeat few kernel values."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.protocol import Counts, Indices, Mask

MOST_BLOCKS = 16  # of classes. The pairs between two blocks stay together.
SAMPLED_ROWS = 1500


def divide(opponents: Counts, segment: Indices, workers: int, support: Callable[[Counts], Mask] | None) -> list[Counts]:
    """The functions of each share. support(rows) says which of these each function keeps, when fitted on them alone.

    A function computes its support vectors' values against its two classes, and a share computes each value once.
    """
    if opponents[0, 0] < 0 or min(workers, len(opponents)) == 1:  # They all have every row.
        return np.array_split(np.arange(len(opponents)), min(workers, len(opponents)))
    classes = int(opponents.max()) + 1
    blocks = min(classes, max(MOST_BLOCKS, int(2 * workers**0.5)))
    block = np.arange(classes) * blocks // classes
    pairs, item = np.unique(block[opponents] @ [blocks, 1], return_inverse=True)
    sizes = np.bincount(block[segment], minlength=blocks)
    order = np.argsort(segment, kind="stable")
    sample = np.union1d(order[:: -(-order.size // SAMPLED_ROWS)], np.unique(segment, return_index=True)[1])
    touches = (pairs[:, None] // blocks == np.arange(blocks)) | (pairs[:, None] % blocks == np.arange(blocks))
    sources = support(sample) if support and blocks == classes else touches[:, block[segment[sample]]]
    needs = sources[:, :, None] & touches[:, None, :]  # (items, sampled rows, blocks)
    owner = _balanced(needs, sizes, min(workers, pairs.size))
    return [np.flatnonzero(owner[item] == share) for share in np.unique(owner)]


def _balanced(needs: Mask, sizes: Counts, shares: int) -> Counts:
    """Each item's share. The largest are dealt first, and then items are moved while that evens out the costs."""
    owner = np.full(len(needs), -1)
    users = np.zeros((shares, *needs.shape[1:]), np.int16)
    order = np.argsort(-needs.sum(axis=1) @ sizes, kind="stable")
    for item in np.tile(order, 3):
        if owner[item] >= 0:
            users[owner[item]] -= needs[item]
        before, after = (((users > 0) | more).sum(axis=1) @ sizes.astype(float) for more in (False, needs[item]))
        owner[item] = np.argmin(after**4 - before**4)  # The sum of fourth powers is mostly the largest's.
        users[owner[item]] += needs[item]
    return owner
