"""The conditions under which the theory holds. docs/dynamics.md has the evidence for the limits."""

import numpy as np
from scipy.special import ndtr

from theory._checks import NoPrediction
from theory._dynamics.losses import Loss
from theory._dynamics.resolution import MOST_SLICES
from theory._dynamics.solve import History
from theory._dynamics.training import Training, cut
from theory._mixture import Mixture

FEWEST_FEATURES, FEWEST_CLASS_ROWS, FEWEST_ROWS_AMONG_MANY = 12, 10, 3
# The share of a score's variance that is between runs: near the boundary, and in every component.
_MOST_SHARE_AT_BOUNDARY, _MOST_SHARE_THROUGHOUT = 0.12, 0.15
# How much the predicted rate differs between runs. Under the first, it is insensitive to errors.
_STEADY_RATE, _MOST_RATE_SPREAD, _MOST_WITH_GROUPS = 0.0015, 0.045, 0.06
_MOST_SWING, _MOST_UNEVENNESS, _SHORT_RATIO = 0.03, 0.12**2, 10
# An optimizer's saturation, over the number of rows that have a gradient in a batch or an epoch.
_MOST_PER_BATCH, _MOST_PER_EPOCH, _MOST_IF_STEADY = 0.3, 0.05, 1.5

RUNS_DIFFER = (
    "Single steps move the scores too far for a run to follow the mean run, as when the classes "
    "are far from the origin, or very few rows decide the weights."
)
SWINGS = "The predictions swing back and forth from step to step, and runs fall out of phase."
SHORT_BATCH = (
    "Each epoch's last batch has so few rows that they decide the size of the weights. Choose a "
    "batch size that leaves a longer one."
)
SATURATES = (
    "This optimizer rescales each gradient, and too few rows have a gradient for that to "
    "average out, as in a small batch or once the training rows are fitted."
)
UNSOLVED = (
    "The equations of SGD could not be solved here; the steps may be too large or too uneven."
)


def largest_step(training: Training) -> float:
    """The largest learning rate in training; 0 with an optimizer, which sets its own step sizes."""
    if training.optimizer:
        return 0.0
    return cut(training._replace(epochs=min(training.epochs, MOST_SLICES)), 8).rates.max()


def check(mixture: Mixture, training: Training, loss: Loss, largest: float) -> None:
    """Raise `NoPrediction` for too few features or rows, or an unstable `largest` learning rate."""
    counts, means, variances = mixture._moments
    noise = variances @ counts
    if (noise**2 / (variances**2 @ counts)).min() < FEWEST_FEATURES:
        raise NoPrediction(
            f"The theory of SGD needs at least {FEWEST_FEATURES} features that share the noise."
        )
    fewest = FEWEST_CLASS_ROWS if len(mixture.classes) == 2 else FEWEST_ROWS_AMONG_MANY
    if training.epochs > 1 and training.n * mixture.prior.min() < fewest - 1e-9:
        raise NoPrediction(f"Theory needs about {fewest} rows of each class for SGD.")
    squared_length = (noise + means**2 @ counts).max() + training.intercept_rate
    if largest * (loss.stiffness * squared_length + training.alpha) > 1:
        raise NoPrediction(
            "These steps overshoot, since the loss's slope has no bound or the penalty is too "
            "strong. Theory does not cover that."
        )


def doubt(mixture: Mixture, training: Training, history: History, step: int) -> str:
    """The reason why the theory's prediction after `step` training steps is unreliable, or "".

    Trouble early in training is forgotten, so most checks look at the second half of those steps.
    """
    if not step:
        return ""
    so_far = History(*(part[history.step <= step] for part in history))
    recent = History(*(part[so_far.step >= step // 2] for part in so_far))
    z = np.nan_to_num(recent.means / np.sqrt(recent.variances))
    share, near = np.nan_to_num(recent.between_runs / recent.variances), np.exp(-z * z / 2)
    rate_spread = (mixture._shares @ (near * np.sqrt(share / (2 * np.pi)))[-1]).max()
    most_spread = _MOST_RATE_SPREAD if len(mixture.group_names) == 1 else _MOST_WITH_GROUPS
    one_row = training.batch_size == 1 and not training.optimizer
    if (
        (mixture._shares @ (near * share)).mean(axis=1).max() > _MOST_SHARE_AT_BOUNDARY
        or share.mean(axis=(0, 2)).min() > _MOST_SHARE_THROUGHOUT
        or (rate_spread > most_spread and mixture._outputs == 1 and not one_row)
    ):
        return RUNS_DIFFER

    rates = mixture._shares @ ndtr(z)
    rise, fall = rates - np.minimum.accumulate(rates), np.maximum.accumulate(rates) - rates
    if np.minimum(rise.max(axis=0), fall.max(axis=0)).max() > _MOST_SWING:
        return SWINGS

    # With under one active row, the optimizer sees a batch that is empty or has one.
    per_batch, per_epoch = (
        np.mean(so_far.saturation / (so_far.active * batches + 0.3))
        for batches in (1, training.n / training.batch_size)
    )
    if rate_spread < _STEADY_RATE:
        return SATURATES if per_batch > _MOST_IF_STEADY else ""
    if per_batch > _MOST_PER_BATCH or per_epoch > _MOST_PER_EPOCH:
        return SATURATES
    short = 0 < training.n % training.batch_size <= training.batch_size / _SHORT_RATIO
    return SHORT_BATCH if short and recent.unevenness[-1] > _MOST_UNEVENNESS else ""
