"""Classes from the values of their pairs.

`sums` has a line for each pair and a column for each row, and lacks the intercepts. A *strip* is some columns.
"""

import numpy as np

from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.runtime.threads import Pool, for_each
from gpusvm.backends.cpu.tuning import PAIR_COST, VOTE_STRIP
from gpusvm.backends.protocol import Floats, Indices


@for_each
def _elect(
    strip: int, sums: Floats, intercept: Floats, error: Floats, by_row: Floats, winner: Indices, tally: Indices
) -> None:
    wins, losses = tally[0], tally[1]  # the certain ones
    classes = len(wins)
    start = strip * VOTE_STRIP
    count = min(VOTE_STRIP, winner.size - start)
    pair = 0
    for k in range(classes):
        for row in range(count):
            wins[k, row] = losses[k, row] = 0
    for first in range(classes):
        for second in range(first + 1, classes):
            line = sums[pair]
            offset = intercept[pair]
            constant = error[0, pair]
            size = error[1, pair]
            for row in range(count):
                value = at(line, start + row) + offset
                doubt = constant + size * at(by_row, start + row)
                first_won, second_won = value > doubt, not value > -doubt
                wins[np.uint64(first), row] += first_won
                losses[np.uint64(first), row] += second_won
                wins[np.uint64(second), row] += second_won
                losses[np.uint64(second), row] += first_won
            pair += 1
    for row in range(count):
        best = 0
        for k in range(classes):
            best = k if wins[k, row] > wins[best, row] else best
        winner[start + row] = best
        for k in range(classes):
            if k != best and classes - 1 - losses[k, row] + (k < best) > wins[best, row]:
                winner[start + row] = -1


@for_each
def _score(strip: int, sums: Floats, intercept: Floats, scores: Floats, tally: Floats) -> None:
    votes, totals = tally[0], tally[1]
    classes = len(votes)
    start = strip * VOTE_STRIP
    count = min(VOTE_STRIP, len(scores) - start)
    pair = 0
    for k in range(classes):
        for row in range(count):
            votes[k, row] = totals[k, row] = 0.0
    for first in range(classes):
        for second in range(first + 1, classes):
            line, offset = sums[pair], intercept[pair]
            for row in range(count):
                value = at(line, start + row) + offset
                votes[np.uint64(first), row] += not value < 0
                votes[np.uint64(second), row] += value < 0
                totals[np.uint64(first), row] += value
                totals[np.uint64(second), row] -= value
            pair += 1
    for row in range(count):
        for k in range(classes):
            scores[start + row, k] = votes[k, row] + totals[k, row] / (3 * (abs(totals[k, row]) + 1))


def winners(sums: Floats, intercept: Floats, error: Floats, by_row: Floats, classes: int, pool: Pool) -> Indices:
    """Each row's winner, or −1 if it could change when each pair's value is off by error[0] + error[1]·by_row."""
    winner = np.empty(by_row.size, np.int32)
    shape = (2, classes, min(VOTE_STRIP, by_row.size))
    args = sums, intercept, error, by_row, winner
    strips = -(-by_row.size // VOTE_STRIP)
    pool.for_each(_elect, strips, sums.size * PAIR_COST, *args, scratch=lambda _: np.empty(shape, np.int32))
    return winner


def class_scores(sums: Floats, intercept: Floats, rows: int, classes: int, pool: Pool) -> Floats:
    scores = np.empty((rows, classes))
    shape = (2, classes, min(VOTE_STRIP, rows))
    strips = -(-rows // VOTE_STRIP)
    pool.for_each(_score, strips, sums.size * PAIR_COST, sums, intercept, scores, scratch=lambda _: np.empty(shape))
    return scores
