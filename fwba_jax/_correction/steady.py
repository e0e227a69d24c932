"""Shrink the noisy offsets of rare classes, by empirical Bayes.

Most of an offset follows from its class's size, as in logit adjustment. So each is pulled toward a
regression over all the classes, the more so the fewer rows it has and the better the line fits.
"""

import numpy as np
from scipy.special import softmax

from fwba_jax._correction.offsets import typical_lead
from fwba_jax._inputs.labels import ByRow, Codes
from fwba_jax._inputs.scores import ByClass, Scores

_FEWEST_CLASSES, _MOST_ENTRIES = 15, 20_000_000


def shrink_offsets(
    offsets: ByClass, scores: Scores, codes: Codes, weight: ByRow, covariates: np.ndarray
) -> ByClass:
    """Shrink noisy class offsets toward their regression on log class size and `covariates`.

    With under 15 classes, or very many rows, they are returned unchanged.
    """
    classes, weight = len(offsets), weight / weight.sum()
    if classes < _FEWEST_CLASSES or scores.size > _MOST_ENTRIES:
        return offsets
    if not (temperature := typical_lead(scores, weight, offsets) / 3):
        return offsets
    chances = softmax((scores + offsets) / temperature, axis=1)
    rows, means = np.bincount(codes), np.zeros((classes, classes))
    np.add.at(means, codes, chances / rows[codes, None])
    # An offset's variance is that of its class's predicted share, over that share's slope squared.
    of_share = (weight**2 * (rows / np.maximum(rows - 1, 1))[codes]) @ (chances - means[codes]) ** 2
    slope = weight @ (chances * (1 - chances)) / temperature
    noise = np.mean(rows * of_share / np.maximum(slope, 1e-100) ** 2) / rows
    if not noise.all():
        return offsets

    design = np.column_stack([np.ones(classes), np.log(rows), *covariates])
    freedom, spread = classes / (classes - design.shape[1]), 0.0
    for _ in range(20):
        root = (noise + spread) ** -0.5
        line = design @ np.linalg.lstsq(design * root[:, None], offsets * root)[0]
        excess = freedom * (offsets - line) ** 2 - noise
        spread = max(0.0, np.average(excess, weights=(root / root.max()) ** 4))
    return line + spread / (spread + noise) * (offsets - line)
