"""Measurements of a model that bear on the cause of its bias.

They are its skill, its calibration, the optimal classifier's bias, and a linear model's offset.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit, logit, ndtri

import theory
from fwba_jax._audit.data import AuditedRows
from fwba_jax._audit.findings import Contribution
from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.cross_fitting import class_midpoint_weights
from fwba_jax._inputs.labels import ByRow, Codes, effective_rows
from fwba_jax._inputs.scores import Scores
from fwba_jax.metrics import asymmetry
from fwba_jax.metrics._table import Z95, IntervalEstimate, unit_sums

# The z-scores at which skill, and a better naming of the classes, count as shown. A model is said
# to have no skill only if a correlation with the labels as large as the third value is ruled out.
_SKILL_Z, _SWAP_Z, _SLIGHT_CORRELATION = 2.4, 3.3, 0.18
_MOST_ENTRIES = 4_000_000
_ROWS_TO_COMPARE, _ROWS_OF_A_CLASS = 2000, 5000
_MOST_CONTRIBUTIONS = 12


class Skill(NamedTuple):
    """Whether a model beats chance, and whether its labels are swapped.

    Attributes:
        is_clear: It is well above chance.
        is_absent: It is no better than guessing, with enough rows to rule out much skill.
        relabeling: If the labels are clearly swapped, the true class that each predicted one means.
    """

    is_clear: bool = False
    is_absent: bool = False
    relabeling: np.ndarray | None = None


def measure_skill(rows: AuditedRows) -> Skill:
    """Correlate the true classes with the predicted ones, and with the ranks of any scores."""
    classes, weight = len(rows.classes), rows.weight
    chosen = np.random.default_rng(0).permutation(len(weight))
    if rows.units is not None:  # the tests need independent rows, so one stands for each unit
        chosen = chosen[np.sort(np.unique(rows.units[chosen], return_index=True)[1])]
        weight = unit_sums(weight, rows.units)[rows.units]
    fewer = chosen[: max(_MOST_ENTRIES // classes, 1000)]
    chosen = fewer if np.ptp(rows.truth[fewer]) else chosen
    truth, share = rows.truth[chosen], weight[chosen] / weight[chosen].sum()
    if not np.ptp(truth):
        return Skill()
    found = [_Association(rows.predicted[chosen, None] == np.arange(classes), truth, share)]
    is_varied = rows.scores is not None or rows.tally().predicted_share.max() < 0.95
    works, suspects = found[0].has_skill, found[:]
    if rows.scores is not None:
        scores = rows.scores[chosen]
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T[..., None]
        leads = scores - np.where(scores == best, second, best)
        found.append(_Association(pd.DataFrame(leads).rank().to_numpy(), truth, share))
        # Scores also speak for classes that are seldom predicted, unless predictions overrule them.
        if not works or np.mean(rows.scores.argmax(axis=1) == rows.predicted) > 0.5:
            suspects = found
    for each in suspects:
        if (meant := each.find_relabeling()) is not None:
            gain = 1 * (meant[rows.predicted] == rows.truth) - rows.correct
            # A class that is never predicted can make a working model look swapped.
            if not works or rows.weight @ gain >= 0:
                return Skill(relabeling=meant)
    correlation, error = found[-1].correlation, found[-1].error
    is_slight = correlation + 2 * error < _SLIGHT_CORRELATION
    return Skill(
        is_clear=correlation > max(2 * _SKILL_Z * error, _SLIGHT_CORRELATION / 3),
        is_absent=is_varied and is_slight and not any(each.has_skill for each in found),
    )


class _Association:
    """The correlation of the true classes with `strength`, how much the model favors each class.

    `strength` is a [row, class] array, and `share` is each row's part of the weight.
    """

    def __init__(self, strength: np.ndarray, truth: Codes, share: ByRow) -> None:
        strength = strength - share @ strength
        spread = np.sqrt(share @ strength**2)
        self.strength = strength / np.where(spread > 1e-9, spread, np.inf)
        self.truth, self.share = truth, share
        self.prior = prior = np.bincount(truth, share, strength.shape[1])

        # The correlation is a mean over the classes. Its standard error assumes no skill.
        terms = self.strength / np.sqrt(np.where(prior > 0, prior * (1 - prior), np.inf))
        terms = (terms - (terms @ prior)[:, None]) / np.count_nonzero(prior)
        self.correlation = share @ terms[np.arange(len(truth)), truth]
        self.error = np.sqrt(share**2 @ (terms**2 @ prior))
        self.has_skill = self.correlation > _SKILL_Z * self.error

    def find_relabeling(self) -> np.ndarray | None:
        """The true class that each predicted one stands for, if that fits significantly better."""
        present, strength, share = np.flatnonzero(self.prior), self.strength, self.share
        sums = pd.DataFrame(strength * share[:, None]).groupby(self.truth).sum()
        means = sums.to_numpy()[:, present] / self.prior[present, None]
        if (present[means.argmax(axis=0)] == present).all():
            return None
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        partners = present[linear_sum_assignment(means, maximize=True)[1]]
        moved = np.column_stack([present, partners])[present != partners]
        meant, gain, variance = np.arange(len(self.prior)), 0.0, 0.0
        for true, other in moved:
            own, gaps = share * (self.truth == true), strength[:, other] - strength[:, true]
            mean = np.average(gaps, weights=own)
            # The larger of its spread in this class and in all rows: a few rows may all agree.
            spread = max(np.average((gaps - mean) ** 2, weights=own), share @ gaps**2)
            meant[other], gain, variance = (
                true,
                gain + mean,
                variance + spread / effective_rows(own),
            )
        # The best of many relabelings gains something by chance.
        chance = np.sqrt(2 * len(moved) * np.log(len(present) / 2))
        return meant if gain > (_SWAP_Z + chance) * np.sqrt(variance) else None


class CalibrationCheck(NamedTuple):
    """How a model's scores compare with the same scores calibrated on the audited rows.

    Attributes:
        best: Each row's likeliest class by the calibrated probabilities.
        tempered: Each row's likeliest class if only the scores' scale is corrected, with no shift.
        excess: How many times as far apart the scores are as calibrated log-probabilities.
        is_off: Whether `excess` differs from 1 by a wide margin, and by more than chance.
    """

    best: Codes
    tempered: Codes
    excess: float
    is_off: bool


def check_calibration(rows: AuditedRows, scores: Scores) -> CalibrationCheck:
    present, codes = np.unique(rows.truth, return_inverse=True)
    scores = scores if rows.prior.all() else scores[:, present]
    # A sample of the common classes, weighted back up, fits as well and far sooner. It is taken by
    # rank, since uniform draws could be the very ones from which a simulation made its labels.
    rng, count = np.random.default_rng(0), len(codes)
    kept = np.minimum(_ROWS_OF_A_CLASS / np.bincount(codes), 1)[codes]
    some = rng.permutation(count) < kept * count if kept.min() < 1 else slice(None)
    # With a sample size of a million, any intercept counts as significant, and so is fitted.
    fitted = calibrate(scores[some], codes[some], (rows.weight / kept)[some], 1e6)
    chances = fitted.probabilities(scores)
    best = chances.argmax(axis=1)

    # Compare the spread of the margin between each row's two likeliest classes, raw and calibrated.
    sample = rng.permutation(count)[:_ROWS_TO_COMPARE, None]
    pair = np.sort(np.argpartition(chances[sample[:, 0]], -2)[:, -2:])
    calibrated = np.log(chances[sample, pair].astype(float) + 1e-300) - fitted.intercepts[pair]
    margins = np.diff([scores[sample, pair], calibrated])[..., 0]
    raw, wanted = np.ptp(np.quantile(margins, [0.2, 0.8], axis=1), axis=0)
    excess = float(raw / wanted) if raw > 0 and wanted > 0 else 1.0

    # Dividing the log-likelihood by `excess` picks the same class as multiplying the log-prior.
    shift = ((excess - 1) * np.log(rows.prior[present])).astype(scores.dtype)
    errors = rows.independent_rows * max(np.mean(best != codes), 1e-9)
    is_off = abs(np.log(excess)) > max(np.log(1.4), 4 / np.sqrt(errors))
    return CalibrationCheck(present[best], present[(scores + shift).argmax(1)], excess, is_off)


def measure_bayes_bias(rows: AuditedRows, scores: Scores, positive: int) -> dict[str, Any]:
    """For two classes, the optimal classifier's bias (Leino et al., Proposition 1), as fields.

    The classes' distance D is the one that the ROC area implies: area = Phi(D / sqrt 2).
    """
    other, *more = (code for code in np.flatnonzero(rows.prior) if code != positive)
    if more:
        return {}
    y, prior = rows.truth == positive, rows.prior[positive]
    area, area_error = _estimate_roc_area(rows, y, scores[:, positive] - scores[:, other])
    pairs = float(y.sum()) * (~y).sum()
    probit = ndtri((area * pairs + 0.5) / (pairs + 1))
    density = np.exp(-(probit**2) / 2) / np.sqrt(2 * np.pi)
    # Equally likely values of both estimates carry their uncertainty through the formula.
    z = ndtri((np.arange(99) + 0.5) / 99)
    distances = np.sqrt(2) * np.maximum(probit + z * area_error / density, 0)
    prior_error = 1 / np.sqrt(rows.independent_rows * prior * (1 - prior))
    priors = expit(logit(prior) + z[:, None] * prior_error).clip(1e-12, 1 - 1e-12)
    biases = theory.bayes_bias(priors, distances)
    return {
        "bayes_bias": float(biases[49, 49]),  # where z is 0 for both
        "bayes_bias_interval": tuple(np.quantile(biases, [0.025, 0.975]).tolist()),
        "bayes_assumption": "It assumes that the model's score is normally distributed in each "
        "class, with equal spread, and that no model separates the classes better; a better one "
        "would have less.",
    }


def _estimate_roc_area(rows: AuditedRows, y: np.ndarray, scores: ByRow) -> tuple[float, Any]:
    """The weighted ROC area, and DeLong's standard error of it."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def share_beaten(own: np.ndarray) -> tuple[float, ByRow]:
        """The chance that a row of `own` outscores another, and each such row's influence on it."""
        others = np.bincount(ranks, rows.weight * ~own)
        beaten = (others.cumsum() - others / 2)[ranks] / others.sum()
        share = rows.weight * own / (rows.weight @ own)
        return share @ beaten, share * (beaten - share @ beaten)

    area, influence = share_beaten(y)
    return area, np.linalg.norm(unit_sums(influence - share_beaten(~y)[1], rows.units))


class Linear(NamedTuple):
    """A linear model's weights, a row for each of its `classes`, and the given rows' features.

    `free_intercept` says that it was trained to convergence with no penalty on the intercept.
    """

    coef: Float[np.ndarray, "classes d"]
    intercept: Float[np.ndarray, " classes"]
    classes: Sequence[Any]
    X: Float[Any, "n d"]
    feature_names: Sequence[str]
    free_intercept: bool


def measure_offset(rows: AuditedRows, model: Linear, positive: int) -> dict[str, Any]:
    """A linear model's score midway between the class means, and each feature's part, as fields.

    The score is in within-class standard deviations, and with equal classes should be 0. It is the
    intercept plus a term for each feature.
    """
    own = np.array([label == rows.classes[positive] for label in model.classes])
    contrast, X, truth = np.where(own, 1, -1 / (len(own) - 1)), model.X, rows.truth
    coef, midpoint = contrast @ model.coef, class_midpoint_weights(truth, rows.weight)

    def less_class_mean(values: ByRow) -> ByRow:
        totals = np.bincount(truth, rows.weight * values)[truth]
        return values - totals / np.bincount(truth, rows.weight)[truth]

    scores = X @ coef + contrast @ model.intercept
    spread = np.sqrt(np.average(less_class_mean(scores) ** 2, weights=rows.weight))
    if not own.any() or not spread > 1e-12 * abs(scores).max():
        return {}

    def at_midpoint(values: ByRow) -> IntervalEstimate:
        error = np.linalg.norm(unit_sums(midpoint * less_class_mean(values), rows.units))
        value, reach = float(midpoint @ values / spread), float(Z95 * error / spread)
        return value, (value - reach, value + reach)

    terms = coef * (midpoint @ X)
    largest = [j for j in np.argsort(-abs(terms), stable=True)[:_MOST_CONTRIBUTIONS] if terms[j]]
    columns = X[:, largest] if isinstance(X, np.ndarray) else X[:, largest].toarray()
    offset, interval = at_midpoint(scores)
    return {
        "asymmetry": float(asymmetry(coef)),
        "offset": offset,
        "offset_interval": interval,
        "contributions": [
            Contribution(model.feature_names[j], *at_midpoint(coef[j] * column))
            for j, column in zip(largest, columns.T, strict=True)
        ],
    }
