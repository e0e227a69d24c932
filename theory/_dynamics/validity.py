"""The conditions under which the theory of gradient descent holds.

The theory takes a run's departures from the mean run to be small and normal. Each limit below marks
a way in which that fails, and was set on simulations; `benchmarks.dynamics` checks them on others.

- If the departures are much of a score's variance, they come from a few large jumps.
- If the predicted rate swings back and forth, runs fall out of phase.
- If an optimizer rescales the gradients of only a few rows, their noise does not average out.
- A very short last batch differs between runs, and may decide the size of the weights.
- A sum over a few features is not normal. Their effective number is (sum var)^2 / sum var^2.
- One of many classes may be missing from a run's rows, and that model never predicts it.

Each check returns the reason why there is no prediction, or "" if it finds none.
"""

import numpy as np
from scipy.special import ndtr

from theory._distribution import Mixture
from theory._dynamics.discretization import Steps, Training
from theory._dynamics.mean_field import History
from theory._dynamics.row_process import MarginLoss
from theory._numerics import Floats, trace

_FEWEST_FEATURES, _FEWEST_CLASS_ROWS, _FEWEST_ROWS_AMONG_MANY = 12, 10, 3
# A few directions may have more of the noise if many others have the rest, as with shared factors.
_MANY_FEATURES, _FEWEST_OF_MANY = 64, 8
# The share of a score's variance that is between runs: near the boundary, and in every component.
_MOST_SHARE_AT_BOUNDARY, _MOST_SHARE_THROUGHOUT = 0.12, 0.15
_WIDE = 100  # features a row, from which one such component is enough: a few rows fit all others
# In the paper's case: that share in a class whose departures move the bias this far; and in both
# classes, over the square of the `separation` of their means.
_MOST_SHARE, _MOST_BIAS_MOVED, _MOST_FAR_SHARE = 0.25, 0.0035, 5
# How much the predicted rate differs between runs. Under the first, it is insensitive to errors.
_STEADY_RATE, _MOST_RATE_SPREAD, _MOST_WITH_GROUPS = 0.0015, 0.045, 0.06
_MOST_SWING, _MOST_UNEVENNESS, _SHORT_RATIO = 0.03, 0.12**2, 10
# An optimizer's saturation, over the number of rows that have a gradient in a batch or an epoch.
_MOST_PER_BATCH, _MOST_PER_EPOCH, _MOST_IF_STEADY = 0.3, 0.05, 1.5
# Between two solutions, of which the finer has under half the error.
_AGREEMENT, _MIXTURE_AGREEMENT, _ACCURACY_AGREEMENT = 0.005, 0.008, 0.012

_RUNS_DIFFER = (
    "Single steps move the scores so far that a run does not stay near the average of all runs, "
    "which is what theory predicts. That happens when the classes are far from the origin, or "
    "very few rows decide the weights."
)
_SWINGS = (
    "The predictions swing back and forth from step to step, at different times in different "
    "runs, so theory cannot predict their average."
)
_SHORT_BATCH = (
    "Each epoch's last batch has so few rows that they decide the size of the weights. Choose a "
    "batch size that leaves a longer one."
)
_SATURATES = (
    "This optimizer rescales each gradient, and too few rows have a gradient for that to "
    "average out, as in a small batch or once the training rows are fitted."
)
UNSOLVED = (
    "The equations of SGD could not be solved here; the steps may be too large or too uneven."
)


def check_before(mixture: Mixture, training: Training, loss: MarginLoss) -> str:
    """Look for a flat loss, too few features or rows, or steps at which the weights explode."""
    if not loss.residual(np.linspace(-3, 3, 601)).any():
        return "This loss is flat near a margin of 0, so training never starts."
    counts, means, variances = mixture._moments
    noise = variances @ counts
    fewest = _FEWEST_FEATURES if mixture.features < _MANY_FEATURES else _FEWEST_OF_MANY
    if (noise**2 / (variances**2 @ counts)).min() < fewest:
        return f"The theory of SGD needs at least {fewest} features of similar variance."
    fewest = _FEWEST_CLASS_ROWS if len(mixture.classes) == 2 else _FEWEST_ROWS_AMONG_MANY
    # One pass does not memorize rows. But among many classes, one that a run lacks is left out.
    if (
        training.epochs > 1 or mixture._outputs > 1
    ) and training.n * mixture.prior.min() < fewest - 1e-9:
        return f"Theory needs about {fewest} rows of each class for SGD."
    rates = training.rates(np.geomspace(1, training.steps, 256).astype(int) - 1)
    squared_length = (noise + means**2 @ counts).max() + training.intercept_rate
    overshoots = rates.max() * (loss.curvature * squared_length + training.alpha) > 1
    if overshoots and not training.optimizer:  # which sets the size of its own steps
        return (
            "These steps overshoot, since the loss's slope has no bound or the penalty is too "
            "strong. Theory does not cover that."
        )
    return ""


def check_after(
    mixture: Mixture, training: Training, history: History, ends: Steps, step: int
) -> str:
    """Look for signs that runs stray from a solution, whose slices have `ends`, up to `step`.

    Trouble early in training is forgotten, so most checks look at the second half of those steps.
    """
    if not step:
        return ""
    recent = History(*(part[(step // 2 <= ends) & (ends <= step)] for part in history))
    z = np.nan_to_num(recent.means / np.sqrt(recent.variances))
    share, near = np.nan_to_num(recent.between_runs / recent.variances), np.exp(-z * z / 2)
    # How far the predicted rate moves when each component's mean score departs by one deviation.
    moved = mixture._shares[:, None] * (near * np.sqrt(share / (2 * np.pi)))[-1]
    rate_spread = moved.sum(axis=0).max()
    most_spread = _MOST_RATE_SPREAD if len(mixture.group_names) == 1 else _MOST_WITH_GROUPS
    if _is_papers_case(mixture, training):
        correlation = recent.cross[-1] / np.sqrt(recent.between_runs[-1].prod() + 1e-300)
        bias_moved = np.abs(moved + correlation * moved[::-1])
        # Far from the origin the classes' means are nearly parallel, and their steps nearly cancel.
        counts, means, _ = mixture._moments
        (first, cross), (_, second) = means * counts @ means.T + training.intercept_rate
        separation = 1 - max(cross, 0) ** 2 / (first * second + 1e-300)
        decisive = (share[-1] > _MOST_SHARE) & (bias_moved > _MOST_BIAS_MOVED)
        if decisive.any() or share[-1].min() > _MOST_FAR_SHARE * separation**2:
            return _RUNS_DIFFER
    elif (
        (mixture._shares @ (near * share)).mean(axis=1).max() > _MOST_SHARE_AT_BOUNDARY
        or share.mean(axis=(0, 2)).min() > _MOST_SHARE_THROUGHOUT
        or (share[-1].max() > _MOST_SHARE_THROUGHOUT and mixture.features > _WIDE * training.n)
        or (rate_spread > most_spread and mixture._outputs == 1 and not training.is_plain_sgd)
    ):
        return _RUNS_DIFFER

    rates = mixture._shares @ ndtr(z)
    rise, fall = rates - np.minimum.accumulate(rates), np.maximum.accumulate(rates) - rates
    if np.minimum(rise.max(axis=0), fall.max(axis=0)).max() > _MOST_SWING:
        return _SWINGS

    # With under one active row, the optimizer sees a batch that is empty or has one.
    per_batch, per_epoch = (
        np.mean(history.saturation / (history.active * batches + 0.3), where=ends <= step)
        for batches in (1, training.n / training.batch_size)
    )
    if rate_spread < _STEADY_RATE:
        return _SATURATES if per_batch > _MOST_IF_STEADY else ""
    if per_batch > _MOST_PER_BATCH or per_epoch > _MOST_PER_EPOCH:
        return _SATURATES
    short = 0 < training.n % training.batch_size <= training.batch_size / _SHORT_RATIO
    return _SHORT_BATCH if short and recent.unevenness[-1] > _MOST_UNEVENNESS else ""


def agree(mixture: Mixture, training: Training, tables: Floats, others: Floats) -> np.ndarray:
    """Say at which steps two solutions' tables agree, in every group's biases and in accuracy."""
    gaps = tables - others
    biases = (gaps.sum(axis=2) - gaps.sum(axis=3)) / tables.sum(axis=(2, 3))[..., None]
    in_bias = _AGREEMENT if biases[0].size == 2 else _MIXTURE_AGREEMENT
    in_accuracy = _AGREEMENT if _is_papers_case(mixture, training) else _ACCURACY_AGREEMENT
    return (abs(biases).max(axis=(1, 2)) <= in_bias) & (abs(trace(gaps).sum(axis=1)) <= in_accuracy)


def _is_papers_case(mixture: Mixture, training: Training) -> bool:
    """Whether it is plain SGD on two classes, whose limits were set on simulations of their own."""
    usual = training.is_plain_sgd and not training.averaged and training.epochs <= 25
    return usual and len(mixture.shares) == 2
