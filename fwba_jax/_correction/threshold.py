"""The threshold between two classes at which their predicted shares are the true ones."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import log_ndtr

from fwba_jax._inputs.weights import rows_stood_for

_MOST_STEPS = 60


def balancing_threshold(
    scores: Float[np.ndarray, "*runs n"],
    y: Bool[np.ndarray, "*runs n"],
    scored: np.ndarray | bool = True,
    target_prior: float | None = None,
    *,
    _rows: float | None = None,
) -> Float[np.ndarray, "*runs"]:
    """The threshold at which false positives and false negatives balance; NaN if there is none.

    Each score is blurred by a narrow Gaussian. That lowers the threshold's variance, and puts it
    in the middle of any gap between the classes. The blur may move the rate of class 1 by no more
    than half the root of the number of errors, in rows, which is less than chance does.

    `scored` marks the rows that count, or gives their weights.
    """
    scores, y, weight = np.broadcast_arrays(scores, np.asarray(y, bool), np.asarray(scored, float))
    order = np.argsort(scores, axis=-1)
    scores, y, weight = (np.take_along_axis(part, order, -1) for part in (scores, y, weight))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        rows = np.asarray(_rows or rows_stood_for(weight))[..., None]
        if target_prior is not None:
            ones, zeros = _total(weight * y), _total(weight * ~y)
            weight = weight * np.where(y, target_prior / ones, (1 - target_prior) / zeros)
        return _threshold_of_sorted(scores.astype(float), y, weight / _total(weight), rows)[..., 0]


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=-1, keepdims=True)


def _threshold_of_sorted(
    scores: np.ndarray, y: np.ndarray, share: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    below, zeros = share.cumsum(axis=-1), _total(share * ~y)

    def window(slack: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The range of thresholds that predict class 1 at its true share, to within `slack`."""
        levels = np.clip([zeros - slack - 1e-10, zeros + slack + 1e-10], 1e-11, 1 - 1e-11)
        places = np.minimum(_total(below < levels), scores.shape[-1] - 1)
        low, high = np.take_along_axis(scores[None], places, -1)
        return low, high

    threshold = sum(window(0)) / 2
    spread = np.sqrt(_total(share * (scores - _total(share * scores)) ** 2))
    defined = (spread > 1e-14 * np.abs(threshold)) & (zeros > 0) & (_total(share * y) > 0)
    # Extreme scores, as naive Bayes gives, inflate the spread; the nearer quartile is robust.
    nearby = 2 * np.abs(np.array(window(0.25)) - threshold).min(axis=0)
    blur = np.where((nearby > 0) & (nearby < spread), nearby, spread) * rows ** (-1 / 3)
    errors = rows * _total(share * ((scores > threshold) != y))
    low, high = window(np.sqrt(errors) / (2 * rows))
    low, high = low - 1e-6 * blur, high + 1e-6 * blur  # so that it can take a side of tied scores

    under, over = np.full_like(low, -np.inf), np.full_like(high, np.inf)
    moving = defined
    for _ in range(_MOST_STEPS):  # Newton's method, or bisection if it leaves the bracket
        excess, slope = _log_ratio_of_errors((threshold - scores) / blur, y, share)
        under, over = np.where(excess < 0, threshold, under), np.where(excess > 0, threshold, over)
        guess = np.clip(threshold - blur * excess / slope, low, high)
        moving = moving & (np.abs(guess - threshold) > 1e-9 * blur)
        if not moving.any():
            break
        guess = np.where((under < guess) & (guess < over), guess, (under + over) / 2)
        threshold = np.where(moving, guess, threshold)
    return np.where(defined, threshold, np.nan)


def _log_ratio_of_errors(
    z: np.ndarray, y: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute log(false negatives / false positives) for Gaussian-blurred scores, and its slope.

    `z` is (threshold - score) / blur. The sums are taken in logs, so that neither underflows.
    """
    log_share = np.log(share)
    error, density = log_ndtr(np.where(y, z, -z)) + log_share, log_share - z**2 / 2
    logs, slopes = [], []
    for own in (y, ~y):
        most = np.where(own, error, -np.inf).max(axis=-1, keepdims=True)
        total = _total(np.exp(np.where(own, error - most, -np.inf)))
        logs.append(most + np.log(total))
        slopes.append(_total(np.exp(np.where(own, density - most, -np.inf))) / total)
    return logs[0] - logs[1], (slopes[0] + slopes[1]) / np.sqrt(2 * np.pi)
