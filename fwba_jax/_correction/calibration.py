"""Probabilities from scores, fitted to rows that the model did not train on.

A class's log-probability falls with its distance behind the best class, along a rising curve that
is a sum of logarithms. So it can be straight, or flatten as overconfident models need.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri, softmax

from fwba_jax._correction.offsets import MANY_CLASSES, row_blocks, typical_margin
from fwba_jax._inputs.labels import ByRow, Codes
from fwba_jax._inputs.scores import ByClass, Scores

_KNEES = (0.1, 1, 30)  # where each logarithm flattens, in units of `typical_margin`
_MOST_ENTRIES = 400_000
_SHORTLIST = 20  # with many classes, how many of a row's best are fitted, and how many others


class Calibration(NamedTuple):
    """A fitted map from scores to class probabilities.

    With gap_k the best score less class k's, in units of the typical margin `lead`,

        log p_k = intercepts_k - sum_b slopes_b log(1 + gap_k / knee_b) / log(1 + 1 / knee_b)

    up to a constant for each row.
    """

    lead: float
    slopes: Float[np.ndarray, "3"]
    intercepts: ByClass

    def probabilities(self, scores: Scores, offsets: ByClass | float = 0) -> Scores:
        """Each row's calibrated class probabilities, in the scores' dtype to save memory."""
        found = np.empty_like(scores)
        for rows in row_blocks(scores):
            block = scores[rows] + offsets
            gaps = (block.max(axis=1, keepdims=True) - block).astype(scores.dtype, copy=False)
            curves = zip(self.slopes.tolist(), _curves(gaps, self.lead), strict=True)
            logs = self.intercepts.astype(scores.dtype) - sum(a * curve for a, curve in curves)
            found[rows] = softmax(logs, axis=1)
        return found


def calibrate(
    scores: Scores,
    codes: Codes,
    weight: ByRow,
    rows: float,
    offsets: ByClass | float = 0,
    level: float = 0.01,
) -> Calibration:
    """Fit a map from scores to class probabilities, by maximum likelihood on the labels `codes`.

    Class intercepts are kept only if significant at the `level`. `rows` is the sample size.
    """
    from scipy.optimize import minimize

    weight, classes = weight / weight.sum(), scores.shape[1]
    shares = np.bincount(codes, weight, classes)
    if len(scores) > (count := max(_MOST_ENTRIES // classes, min(100 * classes, 20_000))):
        chosen = np.random.default_rng(0).choice(len(scores), count, p=weight)
        scores, codes, weight = scores[chosen], codes[chosen], np.full(count, 1 / count)
        rows = min(rows, count)
    lead = typical_margin(scores, weight, offsets) or 1.0
    # Classes are the first axis from here on, since NumPy is slow along a short last one.
    columns, gaps, log_count = _candidates(scores, codes, offsets)
    curves = np.array(_curves(gaps, lead))
    # As in Platt's method, a little doubt in each label keeps separable classes finite.
    doubt = 2 / (rows + 2)
    wanted = shares[columns] * np.exp(log_count)
    wanted *= doubt / wanted.sum(axis=0)
    wanted = weight * (wanted + (1 - doubt) * ((columns == codes) & (log_count == 0)))
    unit = np.sqrt(np.maximum(shares, 0.5 / rows))  # so that rare classes converge as fast

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        # einsum keeps NumPy's BLAS threads asleep, which would fight with those of SciPy's solver.
        slopes, intercepts = np.split(theta, [len(_KNEES)])
        logs = (intercepts / unit)[columns] - np.einsum("b,bkn->kn", slopes, curves)
        logs -= logs.max(axis=0)
        chances = np.exp(logs + log_count)
        total = chances.sum(axis=0)
        residual = chances * (weight / total) - wanted
        by_class = np.bincount(columns.ravel(), residual.ravel(), classes)
        gradient = np.append(-np.einsum("bkn,kn->b", curves, residual), by_class / unit)
        return np.einsum("kn,kn->", wanted, np.log(total) - logs), gradient

    fits, theta = [], np.append(np.full(len(_KNEES), 0.5), np.zeros(classes))
    for limits in ((0, 0), (None, None)):
        bounds = [(1e-6, None)] * len(_KNEES) + [limits] * classes
        fits.append(
            minimize(loss, theta, jac=True, bounds=bounds, options={"ftol": 1e-10, "maxiter": 100})
        )
        theta = fits[0].x
    needed = 2 * rows * (fits[0].fun - fits[1].fun) > chdtri(classes - 1, level)
    slopes, intercepts = np.split(fits[int(needed)].x, [len(_KNEES)])
    return Calibration(lead, slopes, intercepts / unit)


def _candidates(
    scores: Scores, codes: Codes, offsets: ByClass | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose which classes enter each row's calibration loss, so that many classes stay cheap.

    Returns the classes, each one's score gap to the best, and log(how many classes it stands for).
    With many classes they are the true one, the best few, and a random sample of the others.
    """
    classes, rng, parts = scores.shape[1], np.random.default_rng(0), []
    for rows in row_blocks(scores):
        block = scores[rows] + offsets
        gaps, each = block.max(axis=1, keepdims=True) - block, np.arange(len(block))[:, None]
        columns, log_count = np.indices(block.shape)[1], np.zeros(1)
        if classes > MANY_CLASSES:
            block[each, codes[rows, None]] = np.inf
            order = np.argpartition(-block, _SHORTLIST, axis=1)
            others = order[each, rng.integers(_SHORTLIST, classes, (len(block), _SHORTLIST))]
            columns = np.hstack([order[:, :_SHORTLIST], others])
            log_count = np.repeat([0, np.log(classes / _SHORTLIST - 1)], _SHORTLIST)
        parts.append(np.broadcast_arrays(columns, gaps[each, columns], log_count))
    columns, gaps, log_count = (np.vstack(part).T.copy() for part in zip(*parts, strict=True))
    return columns, gaps, log_count


def _curves(gaps: np.ndarray, lead: float) -> list[np.ndarray]:
    """The calibration's basis functions: logarithms of the score gap to the best class.

    There is one for each of `_KNEES`, scaled to be 1 where the gap equals `lead`.
    """
    return [np.log1p(gaps / (lead * knee)) / math.log1p(1 / knee) for knee in _KNEES]
