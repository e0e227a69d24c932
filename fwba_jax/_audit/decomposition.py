"""Parts of the bias: the threshold's, the optimal classifier's, and each feature's."""

from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri

import theory
from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Contribution, Findings
from fwba_jax._audit.intervals import Z95, Interval, unit_sums
from fwba_jax._audit.model_facts import Linear
from fwba_jax._correction.cross_fitting import class_midpoint_weights
from fwba_jax._inputs.labels import ByRow, Codes
from fwba_jax.metrics import asymmetry

_MOST_CONTRIBUTIONS = 12
_ASSUMPTION = (
    "It assumes that the model's score is normally distributed in each class, with equal spread, "
    "and that no model separates the classes better; a better one would have less."
)


def score_fields(
    audit: Findings, data: AuditData, recalibrated: Codes, positive: int
) -> dict[str, Any]:
    """Compute the bias that recalibrating removes, and for two classes the Bayes-optimal bias.

    The second is Proposition 1 of Leino et al. Both are returned as fields of `Findings`.
    """
    rest, (low, high) = float(data.biases(recalibrated)[positive]), audit.bias_interval
    found = {
        "threshold_bias": audit.bias - rest,
        "threshold_bias_interval": (low - rest, high - rest),
    }
    other, *more = (code for code in np.flatnonzero(data.prior) if code != positive)
    if more or data.scores is None:
        return found
    margin, prior = data.scores[:, positive] - data.scores[:, other], audit.prior
    distance, error = _class_distance(data.truth == positive, margin, data)
    # Equally likely values of both estimates carry their uncertainty through the formula.
    z = ndtri((np.arange(99) + 0.5) / 99)
    prior_error = 1 / np.sqrt(data.independent_rows * prior * (1 - prior))
    priors = expit(logit(prior) + z[:, None] * prior_error).clip(1e-12, 1 - 1e-12)
    spread = theory.bayes_bias(priors, np.maximum(distance + z * error, 0))
    return found | {
        "bayes_bias": theory.bayes_bias(prior, max(distance, 0)),
        "bayes_bias_interval": tuple(np.quantile(spread, [0.025, 0.975]).tolist()),
        "bayes_assumption": _ASSUMPTION,
    }


def offset_fields(data: AuditData, model: Linear, positive: int) -> dict[str, Any]:
    """Compute a linear model's score midway between the class means, and each feature's part.

    The score is in within-class standard deviations, and with equal classes should be 0. It is the
    intercept plus a term for each feature. The results are fields of `Findings`.
    """
    own = np.array([label == data.classes[positive] for label in model.classes])
    contrast = np.where(own, 1, -1 / (len(own) - 1))
    coef, X, part = contrast @ model.coef, model.X, class_midpoint_weights(data.truth, data.weight)

    def less_class_mean(values: ByRow) -> ByRow:
        totals = np.bincount(data.truth, data.weight * values)[data.truth]
        return values - totals / np.bincount(data.truth, data.weight)[data.truth]

    scores = X @ coef + contrast @ model.intercept
    spread = np.sqrt(np.average(less_class_mean(scores) ** 2, weights=data.weight))
    if not own.any() or not spread > 1e-12 * np.abs(scores).max():
        return {}

    def at_midpoint(values: ByRow) -> tuple[float, Interval]:
        value = float(part @ values / spread)
        reach = float(
            Z95 * np.linalg.norm(unit_sums(part * less_class_mean(values), data.units)) / spread
        )
        return value, (value - reach, value + reach)

    terms = coef * (part @ X)
    largest = [j for j in np.argsort(-np.abs(terms), stable=True)[:_MOST_CONTRIBUTIONS] if terms[j]]
    columns = X[:, largest] if isinstance(X, np.ndarray) else X[:, largest].toarray()
    offset, interval = at_midpoint(scores)
    return {
        "asymmetry": float(asymmetry(coef)),
        "offset": offset,
        "offset_interval": interval,
        "contributions": [
            Contribution(str(model.feature_names[j]), *at_midpoint(coef[j] * column))
            for j, column in zip(largest, columns.T, strict=True)
        ],
    }


def _class_distance(y: np.ndarray, scores: ByRow, data: AuditData) -> tuple[float, float]:
    """Estimate the classes' separation D, where Phi(D / sqrt 2) is the AUC, and DeLong's error."""
    weight, influence = data.weight, np.zeros(len(y))

    def share_beaten(own: np.ndarray) -> tuple[float, ByRow]:
        order = np.argsort(scores[~own])
        below = np.append(0, weight[~own][order].cumsum()) / weight[~own].sum()
        sides = (np.searchsorted(scores[~own][order], scores[own], s) for s in ("left", "right"))
        beaten, share = sum(below[side] for side in sides) / 2, weight[own] / weight[own].sum()
        return share @ beaten, share * (beaten - share @ beaten)

    area, influence[y] = share_beaten(y)
    influence[~y] = -share_beaten(~y)[1]
    error = np.linalg.norm(unit_sums(influence, data.units))
    pairs = float(y.sum()) * (~y).sum()
    z = ndtri((area * pairs + 0.5) / (pairs + 1))
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return float(np.sqrt(2) * z), float(np.sqrt(2) * error / density)
