"""Probabilities from scores, fitted to rows that the model did not train on.

A class's log-probability falls with its distance behind the best class, along a rising curve that
is a sum of logarithms. So it can be straight, or flatten as overconfident models need.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri, log_softmax, softmax

from fwba_jax._correction.offsets import typical_lead
from fwba_jax._inputs.scores import ByClass, Codes, Scores
from fwba_jax._inputs.weights import ByRow

_BENDS = np.array([0.1, 1, 30])  # where each logarithm flattens, in units of `typical_lead`
_MOST_ENTRIES = 400_000


class Calibration(NamedTuple):
    """A fitted map from scores to class probabilities."""

    lead: float
    slopes: Float[np.ndarray, " bends"]
    intercepts: ByClass

    def probabilities(self, scores: Scores) -> Scores:
        curves = zip(self.slopes, _curves(scores, self.lead), strict=True)
        return softmax(self.intercepts - sum(slope * curve for slope, curve in curves), axis=1)


def calibrate(scores: Scores, codes: Codes, weight: ByRow, rows: float) -> Calibration:
    """Fit by maximum likelihood, with class intercepts only if they are significant at 1%."""
    from scipy.optimize import minimize

    weight, classes = weight / weight.sum(), scores.shape[1]
    shares = np.bincount(codes, weight, classes)
    if len(scores) > (count := max(_MOST_ENTRIES // classes, min(100 * classes, 20_000))):
        chosen = np.random.default_rng(0).choice(len(scores), count, p=weight)
        scores, codes, weight = scores[chosen], codes[chosen], np.full(count, 1 / count)
        rows = min(rows, count)
    lead = typical_lead(scores, weight) or 1.0
    curves = np.array(_curves(scores, lead))
    # As in Platt's method, a little doubt in each label keeps separable classes finite.
    doubt = 2 / (rows + 2)
    wanted = weight[:, None] * (
        (1 - doubt) * (codes[:, None] == np.arange(classes)) + doubt * shares
    )
    unit = np.sqrt(shares)  # scales the intercepts, so that rare classes converge as fast

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, intercepts = np.split(theta, [len(_BENDS)])
        logs = log_softmax(intercepts / unit - np.tensordot(slopes, curves, 1), axis=1)
        excess = weight[:, None] * np.exp(logs) - wanted
        gradient = np.append(-np.tensordot(curves, excess, 2), excess.sum(axis=0) / unit)
        return -np.vdot(wanted, logs), gradient

    fits, theta = [], np.append(np.full(len(_BENDS), 0.5), np.zeros(classes))
    for limits in ((0, 0), (None, None)):
        bounds = [(1e-6, None)] * len(_BENDS) + [limits] * classes
        fits.append(minimize(loss, theta, jac=True, bounds=bounds, options={"ftol": 1e-10}))
        theta = fits[0].x
    needed = 2 * rows * (fits[0].fun - fits[1].fun) > chdtri(classes - 1, 0.01)
    slopes, intercepts = np.split(fits[int(needed)].x, [len(_BENDS)])
    return Calibration(lead, slopes, intercepts / unit)


def _curves(scores: Scores, lead: float) -> list[Scores]:
    """Each bend's logarithm of the distance behind the best class, scaled to 1 at `lead`."""
    behind = (scores.max(axis=1, keepdims=True) - scores) / lead
    return [np.log1p(behind / bend) / np.log1p(1 / bend) for bend in _BENDS]
