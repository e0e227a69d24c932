"""The losses that theory covers. Each is given by its pull: minus its slope at a margin."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from theory._checks import Mistake, NoPrediction
from theory._distribution import Floats


class Loss(NamedTuple):
    """A loss's negative derivative, with what quadrature needs to know of its shape."""

    pull: Callable[[Any], Any]
    reach: float  # the margin above which the pull is negligible
    bends: Floats  # margins between which it is smooth
    stiffness: float = 0  # its steepest slope if it grows without bound, and else 0
    blur: float = 0  # noise of this size in a margin makes no difference to it


def _logistic_pull(margin: Any) -> Any:
    # Margins are often in the thousands, where an exponential is slow to overflow or underflow.
    return 1 / (1 + np.exp(np.clip(margin, -40, 80)))


_SMOOTH = np.array([-30, -14, -7, -3, 0, 3, 7, 14, 30.0])
_NAMED = {
    "logistic": Loss(_logistic_pull, 14, _SMOOTH, blur=0.1),
    "hinge": Loss(lambda margin: 1.0 * (margin <= 1), 1, np.array([1.0])),
    "perceptron": Loss(lambda margin: 1.0 * (margin <= 0), 0, np.array([0.0])),
    "modified_huber": Loss(lambda margin: np.clip(2 - 2 * margin, 0, 4), 1, np.array([-1, 1.0])),
    "squared_hinge": Loss(lambda margin: np.maximum(2 - 2 * margin, 0), 1, np.array([1.0]), 2),
}
_MOST_KINKS = 6


def loss_of(loss: str | Callable[[Floats], Any]) -> Loss:
    if callable(loss):
        return _tabulate(loss)
    if loss not in _NAMED:
        raise Mistake(
            f"loss must be a function of the margin or one of {list(_NAMED)}; got {loss!r}."
        )
    return _NAMED[loss]


def _tabulate(loss: Callable[[Floats], Any]) -> Loss:
    """Tabulate the derivative of a user's loss. At a kink it is the left one, as in training."""
    margins = np.sinh(np.linspace(-30, 30, 24_001)) / 10
    nudge = 1e-7 * np.maximum(np.abs(margins), 1)
    with np.errstate(all="ignore"):
        left, here = (np.asarray(loss(at), float) for at in (margins - nudge, margins))
        pulls = (left - here) / nudge
    pulls = np.clip(np.nan_to_num(pulls, nan=1e12), -1e12, 1e12)
    usual = np.abs(pulls[np.abs(margins) < 3]).max()
    if not usual:
        raise NoPrediction("This loss is flat near a margin of 0, so training never starts.")
    last = np.flatnonzero(np.abs(pulls) > 1e-6 * usual)[-1]
    bend = np.abs(np.diff(pulls, 2)) * (np.abs(margins[1:-1]) < 30)
    sharpest = np.argsort(-bend)[:_MOST_KINKS]
    kinks = margins[1:-1][sharpest[bend[sharpest] > 1e-3 * usual]]
    bounded = np.abs(pulls).max() < 100 * usual
    steepest = np.abs(np.diff(pulls) / np.diff(margins))[np.abs(margins[1:]) < 10].max()
    return Loss(
        partial(np.interp, xp=margins, fp=pulls),
        margins[last + 1] if last + 1 < len(margins) else np.inf,
        np.union1d(_SMOOTH, kinks),
        0 if bounded else steepest,
        0 if len(kinks) else 0.025 * usual / steepest if steepest else 0,
    )
