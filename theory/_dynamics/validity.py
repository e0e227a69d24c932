"""The conditions under which the theory of SGD holds. docs/dynamics.md has the evidence."""

import numpy as np

from theory._checks import NoPrediction
from theory._distribution import SIGNS
from theory._dynamics.losses import Loss
from theory._dynamics.solve import Solution, Training
from theory._dynamics.weights import Kinds

MOST_EPOCHS = 25
FEWEST_FEATURES, FEWEST_CLASS_ROWS = 12, 10
_MOST_SHARE, _MOST_BIAS_MOVED, _MOST_OPPOSITION = 0.25, 0.0035, 5

RUNS_DIFFER = (
    "Single steps move the scores too far for a run to follow the mean run, as when both classes "
    "are far from the origin, or very few rows decide the weights."
)
UNSOLVED = (
    "The equations of SGD could not be solved here; the steps may be too large or too uneven."
)


def check(kinds: Kinds, training: Training, loss: Loss, largest_step: float) -> None:
    """Raise `NoPrediction` for too few features or rows, too many epochs, or unstable steps."""
    if training.epochs > MOST_EPOCHS:
        raise NoPrediction(f"The theory of SGD covers up to {MOST_EPOCHS} epochs.")
    noise = kinds.counts @ kinds.variances
    if (noise**2 / (kinds.counts @ kinds.variances**2)).min() < FEWEST_FEATURES:
        raise NoPrediction(
            f"The theory of SGD needs at least {FEWEST_FEATURES} features that share the noise."
        )
    if training.epochs > 1 and training.n * kinds.shares.min() < FEWEST_CLASS_ROWS - 1e-9:
        raise NoPrediction(f"Theory needs about {FEWEST_CLASS_ROWS} rows of each class for SGD.")
    squared_length = (noise + np.einsum("kyy->y", kinds.overlaps)).max() + training.intercept_rate
    if largest_step * (loss.stiffness * squared_length + training.alpha) > 1:
        raise NoPrediction(
            "These steps overshoot, since the loss's slope has no bound or the penalty is too "
            "strong. Theory does not cover that."
        )


def runs_differ(solution: Solution) -> np.ndarray:
    """Whether runs differ too much for the theory to hold, by slice edge and distribution.

    It takes their differences to be normal. That fails where they are much of a score's variance
    and the bias depends on them, or where the classes move the margins in opposite directions.
    """
    lever, covariance = solution.lever, solution.between_runs
    own, spreads = np.einsum("scyy->scy", covariance), np.sqrt(solution.variances)
    with np.errstate(all="ignore"):
        share = own / solution.variances
        density = np.exp(-0.5 * (solution.margins / spreads) ** 2) / np.sqrt(2 * np.pi) / spreads
        sensitivity = SIGNS * solution.kinds.shares * density
        bias_moved = np.abs(np.einsum("scy,scyz->scz", sensitivity, covariance)) / np.sqrt(own)
        cosine = np.minimum(lever[:, 0, 1] / np.sqrt(lever[:, 0, 0] * lever[:, 1, 1] + 1e-300), 0)
        opposed = share.min(axis=-1) / (1 - cosine**2) ** 2 > _MOST_OPPOSITION
        return ((share > _MOST_SHARE) & (bias_moved > _MOST_BIAS_MOVED)).any(axis=-1) | opposed
