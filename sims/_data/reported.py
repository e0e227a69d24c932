"""Figures and class priors reported by Leino et al. (ICLR 2019). None of these is ours.

The paper gives the bias without a sign, and not its splits or step sizes. In their replies to
reviewers (OpenReview forum S1ecm2C9K7), the authors add that prostate's bias is toward the smaller
class, and correct its bias after experts from 10.0 to 9.8.
"""

from collections.abc import Sequence

import numpy as np

from sims._runner.experiment import Mistake

PAPERS_MITIGATIONS = ("none", "parity", "experts", "l1")

# In percent: prior, asymmetry, then the bias and the accuracy under each of the four methods.
_TABLE = {
    "cifar10": (50.0, 52.0, (1.8, 1.7, 0.4, 2.7), (93.0, 93.1, 94.0, 92.9)),
    "celeba": (50.4, 50.2, (7.7, 7.7, 0.2, np.nan), (79.6, 79.6, 79.9, np.nan)),
    "arcene": (56.0, 57.7, (2.7, 0.6, 1.2, 1.7), (68.9, 69.0, 74.2, 69.4)),
    "colon": (64.5, 51.0, (23.1, 22.9, 22.6, 35.5), (58.5, 58.7, 58.7, 64.5)),
    "glioma": (69.4, 54.8, (17.4, 17.4, 12.2, 17.0), (76.3, 76.3, 76.7, 75.44)),
    "micromass": (69.0, 54.1, (0.68, 0.66, 0.69, 0.68), (98.4, 98.4, 98.4, 98.4)),
    "pc/mac": (50.5, 60.6, (1.6, 1.6, 1.4, 1.6), (89.0, 89.0, 88.0, 89.0)),
    "prostate": (51.0, 44.4, (47.3, 47.2, 9.8, 28.1), (52.7, 52.8, 90.2, 71.3)),
    "smokers": (51.9, 50.4, (47.4, 45.4, 8.0, 33.0), (50.0, 50.7, 59.0, 51.2)),
    "synthetic": (50.0, 99.9, (24.1, 17.2, 23.6, 5.7), (74.9, 77.9, 74.8, 71.4)),
}

# In percent, each class's predicted share in an unnamed ten-class data set. The accuracies of these
# four models are 79.6, 79.8, 76.9 and 77.6.
TEN_CLASSES = {
    ("skewed", "none"): (19.6, 4.0, 3.3, 10.5, 10.2, 9.2, 11.1, 10.2, 11.2, 10.8),
    ("skewed", "experts"): (20.0, 4.6, 5.0, 10.1, 10.1, 10.0, 9.9, 9.9, 10.3, 10.2),
    ("uniform", "none"): (11.6, 7.8, 5.9, 10.8, 10.5, 9.4, 11.6, 10.2, 10.8, 11.3),
    ("uniform", "experts"): (11.9, 8.6, 7.9, 10.4, 10.5, 10.2, 10.1, 9.8, 10.1, 10.5),
}


def reported(dataset: str, mitigation: str) -> dict[str, float]:
    """Look up the paper's prior, asymmetry, bias and accuracy for a data set and mitigation.

    They are fractions, or NaN if not reported. The asymmetry is the share of the weights that favor
    class 1.
    """
    values = [np.nan] * 4
    if dataset in _TABLE and mitigation in PAPERS_MITIGATIONS:
        prior, asymmetry, biases, accuracies = _TABLE[dataset]
        method = PAPERS_MITIGATIONS.index(mitigation)
        values = [prior, np.nan if method else asymmetry, biases[method], accuracies[method]]
    names = ("reported_prior", "reported_asymmetry", "reported_bias", "reported_accuracy")
    return {name: round(value / 100, 6) for name, value in zip(names, values, strict=True)}


def class_weights(prior: str, shares: Sequence[float], present: np.ndarray) -> np.ndarray:
    """Weigh the classes by the user's `shares`, or by the "uniform" or "skewed" `prior`.

    Those two are the priors of the ten classes above, over the classes that are `present`. In the
    skewed one, class 0 has twice its share, and classes 1 and 2 have half.
    """
    weights = np.array(shares or present, float)
    if len(weights) != len(present):
        raise Mistake(
            f"--shares needs {len(present)} weights, one for each class; got {len(weights)}."
        )
    if prior == "skewed":
        weights[:3] *= [2, 0.5, 0.5][: len(weights)]
    return weights
