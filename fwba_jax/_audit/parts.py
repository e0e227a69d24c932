"""Parts of the bias that the scores, or a linear model's weights, let us measure."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit, ndtri

import theory
from fwba_jax._audit.case import Case, Codes
from fwba_jax._audit.findings import Contribution, Findings
from fwba_jax._audit.intervals import Z95, effective_rows
from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.folds import stratified_folds
from fwba_jax._inputs.scores import Scores
from fwba_jax._model import asymmetry

Labels = Bool[np.ndarray, " n"]
ByRow = Float[np.ndarray, " n"]

_MOST_CONTRIBUTIONS = 12
_ASSUMPTION = (
    "It assumes that the model's score is normally distributed in each class, with equal spread, "
    "and that no model separates the classes better; a better one would have less."
)


class Linear(NamedTuple):
    """A linear model with a row for each of its `classes`, and rows in its own feature space.

    `free_intercept` says that it was trained to convergence with no penalty on the intercept.
    """

    coef: Float[np.ndarray, "classes d"]
    intercept: Float[np.ndarray, " classes"]
    classes: Sequence[Any]
    X: Float[Any, "n d"]
    names: Sequence[Any]
    free_intercept: bool


def recalibrated(case: Case, scores: Scores) -> Codes:
    """The likeliest class, by probabilities that are fitted to the other folds' scores."""
    chosen = scores.argmax(axis=1)
    for held_out in stratified_folds(case.truth, None, 5, 1, np.random.default_rng(0)):
        seen, codes = np.unique(case.truth[~held_out], return_inverse=True)
        if len(seen) > 1 and held_out.any():
            weight, own = case.weight[~held_out], scores[:, seen]
            fitted = calibrate(own[~held_out], codes, weight, effective_rows(weight))
            chosen[held_out] = seen[fitted.probabilities(own[held_out]).argmax(axis=1)]
    return chosen


def threshold_part(audit: Findings, rest: float) -> dict[str, Any]:
    """The bias, less the `rest` that recalibrated scores have. Its interval takes that as known."""
    low, high = audit.bias_interval
    return {
        "threshold_bias": audit.bias - rest,
        "threshold_bias_interval": (low - rest, high - rest),
    }


def bayes_part(y: Labels, scores: ByRow, weight: ByRow) -> dict[str, Any]:
    """Proposition 1, at the prior and the distance between classes that these rows show."""
    distance, error = _distance(y, scores, weight)
    prior = float(np.average(y, weights=weight))
    # Equally likely values of both estimates carry their uncertainty through the formula.
    z = ndtri((np.arange(99) + 0.5) / 99)
    priors = expit(
        logit(prior) + z[:, None] / np.sqrt(effective_rows(weight) * prior * (1 - prior))
    )
    spread = theory.bayes_bias(priors.clip(1e-12, 1 - 1e-12), np.maximum(distance + z * error, 0))
    return {
        "bayes_bias": theory.bayes_bias(prior, max(distance, 0)),
        "bayes_bias_interval": tuple(np.quantile(spread, [0.025, 0.975]).tolist()),
        "bayes_assumption": _ASSUMPTION,
    }


def midway(case: Case) -> ByRow:
    """Each row's part in the point midway between the class means."""
    prior = case.shares(case.truth)
    return case.weight / (prior[case.truth] * case.weight.sum() * np.count_nonzero(prior))


def offset_part(case: Case, model: Linear, positive: int) -> dict[str, Any]:
    """The positive class's lead midway between the class means, in its spread within a class.

    With equal classes it should be 0. It is the intercept plus a term for each feature.
    """
    own = np.array([label == case.classes[positive] for label in model.classes])
    contrast = np.where(own, 1, -1 / (len(own) - 1))
    coef, X, part = contrast @ model.coef, model.X, midway(case)

    def within(values: ByRow) -> ByRow:
        totals = np.bincount(case.truth, case.weight * values)[case.truth]
        return values - totals / np.bincount(case.truth, case.weight)[case.truth]

    scores = X @ coef + contrast @ model.intercept
    spread = np.sqrt(np.average(within(scores) ** 2, weights=case.weight))
    if not own.any() or not spread > 1e-12 * np.abs(scores).max():
        return {}

    def estimate(values: ByRow) -> tuple[float, tuple[float, float]]:
        value = float(part @ values / spread)
        reach = float(Z95 * np.linalg.norm(part * within(values)) / spread)
        return value, (value - reach, value + reach)

    terms = coef * (part @ X)
    largest = [j for j in np.argsort(-np.abs(terms), stable=True)[:_MOST_CONTRIBUTIONS] if terms[j]]
    columns = X[:, largest] if isinstance(X, np.ndarray) else X[:, largest].toarray()
    offset, interval = estimate(scores)
    return {
        "asymmetry": float(asymmetry(coef)),
        "offset": offset,
        "offset_interval": interval,
        "contributions": [
            Contribution(str(model.names[j]), *estimate(coef[j] * column))
            for j, column in zip(largest, columns.T, strict=True)
        ],
    }


def _distance(y: Labels, scores: ByRow, weight: ByRow) -> tuple[float, float]:
    """From the area under the ROC curve, Phi(D / sqrt 2), with DeLong's standard error."""

    def share_beaten(own: Labels) -> tuple[float, float]:
        order = np.argsort(scores[~own])
        below = np.append(0, weight[~own][order].cumsum()) / weight[~own].sum()
        sides = (np.searchsorted(scores[~own][order], scores[own], s) for s in ("left", "right"))
        beaten, share = sum(below[side] for side in sides) / 2, weight[own] / weight[own].sum()
        return share @ beaten, share**2 @ (beaten - share @ beaten) ** 2

    (area, variance), (_, other) = share_beaten(y), share_beaten(~y)
    pairs = float(y.sum()) * (~y).sum()
    z = ndtri((area * pairs + 0.5) / (pairs + 1))
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return float(np.sqrt(2) * z), float(np.sqrt(2 * (variance + other)) / density)
