"""95% confidence intervals, for the luck of which rows were tested. They take the rows as independent draws."""

import numpy as np

from gpusvm.backends.protocol import Floats, Mask
from gpusvm.evaluation.outcomes import Outcomes

Interval = tuple[float, float]

Z = 1.959964  # standard errors to each side
UNKNOWN = np.nan, np.nan
# A variance that rests on fewer rows than these is usually far too small: rows that are ranked wrongly, and rows that
# carry a mean loss.
MISRANKED_ROWS = 5
LOSS_ROWS = 10


def effective_rows(weight: Floats) -> float:
    """So many equal rows would give a mean of the same precision (Kish, 1965)."""
    return float(1 / np.square(weight / weight.sum()).sum()) if weight.size else 0.0


def wilson(share: float, rows: float) -> Interval:
    """Unlike share ± error, it keeps a width at 0 and at 1 (Wilson, 1927)."""
    if not rows or np.isnan(share):
        return UNKNOWN
    pull = Z**2 / rows
    middle = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return float(np.clip(middle - reach, 0, share)), float(np.clip(middle + reach, share, 1))


def of_share(hit: Mask, weight: Floats) -> Interval:
    return wilson(float(np.average(hit, weights=weight)), effective_rows(weight)) if hit.size else UNKNOWN


def of_mean_loss(loss: Floats, weight: Floats, divisor: Floats | None = None) -> Interval:
    """Of a mean, or of a ratio of two means, of values that aren't negative. It is symmetric in the logarithm."""
    below = np.ones(loss.size) if divisor is None else divisor
    top, bottom = (float(np.average(values, weights=weight)) for values in (loss, below))
    if not (top and bottom) or effective_rows(loss * weight) < LOSS_ROWS:
        return UNKNOWN
    factor = np.exp(Z * _error(loss / top - below / bottom, weight))
    return float(top / bottom / factor), float(top / bottom * factor)


def of_balanced_accuracy(seen: Outcomes) -> Interval:
    """The classes' distances to their own ends add in squares (Zou and Donner, 2008)."""
    classes = [seen.truth == place for place in np.unique(seen.truth)]
    right = seen.truth == seen.predicted
    recalls = np.array([np.average(right[rows], weights=seen.weight[rows]) for rows in classes])
    ends = np.array([of_share(right[rows], seen.weight[rows]) for rows in classes])
    down, up = np.linalg.norm(ends - recalls[:, None], axis=0) / len(classes)
    return float(recalls.mean() - down), float(recalls.mean() + up)


def of_roc_auc(seen: Outcomes, area: float) -> Interval:
    """The variance is DeLong's, for the mean over the classes. The area counts as a share with that variance."""
    if not (places := list(filter(seen.can_rank, range(len(seen.labels))))):
        return UNKNOWN
    influence = np.zeros(seen.truth.size)
    fewest = np.inf
    for place in places:
        own = seen.truth == place
        for rows, sign in (own, 1), (~own, -1):
            weight = seen.weight[rows]
            beaten = _share_below(sign * seen.scores[rows, place], sign * seen.scores[~rows, place], seen.weight[~rows])
            influence[rows] += (beaten - np.average(beaten, weights=weight)) * seen.weight.sum() / weight.sum()
            fewest = min(fewest, effective_rows(weight))
    error = _error(influence / len(places), seen.weight)
    count = area * (1 - area) / error**2 if error > 1e-12 else np.inf
    # A share f of a class that ranks at random takes f/2 from the area, so each of its rows counts twice.
    if fewest * min(area, 1 - area) < MISRANKED_ROWS or np.isinf(count):
        count = min(count, 2 * fewest)
    return wilson(area, count)


def _share_below(values: Floats, others: Floats, weight: Floats) -> Floats:
    """For each value, the others' weight that lies below it. A tie counts half."""
    order = np.argsort(others)
    below = np.r_[0, weight[order].cumsum()] / weight.sum()
    return (below[others[order].searchsorted(values, "left")] + below[others[order].searchsorted(values, "right")]) / 2


def _error(influence: Floats, weight: Floats) -> float:
    """The standard error of a figure that moves by each row's influence times its share of the weight."""
    return float(np.linalg.norm(influence * (weight / weight.sum())))
