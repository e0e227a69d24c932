"""Why a model is biased. A cause is named only if undoing it takes a good part of the bias away."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from fwba_jax._audit import skill
from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Cause
from fwba_jax._audit.intervals import ONE_POINT, paired_change
from fwba_jax._audit.model_facts import Linear
from fwba_jax._correction.centering import class_midpoint_weights
from fwba_jax._correction.correction import Correction
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Codes
from fwba_jax._inputs.weights import effective_rows
from fwba_jax.metrics import total_variation

_FAIR_PART, _GOOD_PART, _SHIFT_LEVEL = 0.15, 0.25, 0.001


class Diagnosis(NamedTuple):
    """A cause, the measurement behind it in words, and the part of the bias that it explains."""

    cause: Cause
    evidence: str
    part: float = 1


def broken_model(data: AuditData) -> Diagnosis | None:
    """Swapped labels or a lack of skill, either of which matters more than any bias."""
    if (meant := skill.relabeling(data)) is not None:
        moved = [data.classes[code] for code in np.flatnonzero(meant != np.arange(len(meant)))]
        accuracy = np.average(meant[data.predicted] == data.truth, weights=data.weight)
        said = f"With the predictions {listing(moved, 8)} exchanged, accuracy is {accuracy:.1%}."
        return Diagnosis("swapped-labels", said)
    if skill.lacks_skill(data):
        return Diagnosis(
            "no-skill",
            f"Its {'predictions' if data.scores is None else 'scores'} are unrelated to the true "
            "classes. Always naming the commonest class would be right for "
            f"{data.prior.max():.1%} of the rows.",
        )
    return None


def prior_has_shifted(data: AuditData, train_counts: np.ndarray | None) -> bool:
    """Whether the classes' shares differ from those of training, by a chi-squared test."""
    if train_counts is None:
        return False
    table = np.array([train_counts, data.prior * effective_rows(data.weight)])
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < _SHIFT_LEVEL


def diagnose(
    data: AuditData,
    train_counts: np.ndarray | None,
    weighting: tuple[str, Any] | None,
    probes: Mapping[str, Codes],
    linear: Linear | None,
    recalibrated: Codes | None,
) -> Diagnosis:
    """The cause of a significant bias. What was set or has changed is preferred to what is innate.

    `recalibrated` is each row's likeliest class, once the scores are calibrated on other rows.
    """
    deliberate = _threshold(data), _class_weight(data, weighting, train_counts, probes)
    changes = list(filter(None, (*deliberate, _prior_shift(data, train_counts))))
    if changes and (most := max(changes, key=lambda found: found.part)).part >= _FAIR_PART:
        return most
    if linear and (found := _offset(data, linear, probes, recalibrated)):
        return found
    if recalibrated is None:
        return Diagnosis(
            "unexplained",
            "Predicted labels alone cannot show whether a better threshold would remove this bias, "
            "or whether it is the price of accuracy. The model's scores can.",
        )
    # Beside a threshold or weights that were set, the model's own leaning is hard to tell.
    if not any(deliberate) and (found := _prior(data, recalibrated)):
        return found
    found = _after_undoing(data, "unexplained", "With its scores recalibrated", recalibrated)
    hint = " Were the classes' shares different in training? The training labels would show."
    return found._replace(evidence=found.evidence + hint * (train_counts is None))


def _after_undoing(
    data: AuditData, cause: Cause, how: str, predicted: Codes, weight: np.ndarray | None = None
) -> Diagnosis:
    """Compare the model's bias with that of what is `predicted` once the cause is undone."""
    now, left = data.biases(data.predicted), data.biases(predicted, weight)
    what, sizes = "total bias", (total_variation(left), total_variation(now))
    if len(now) == 2:
        what, sizes = f"bias toward {data.classes[now.argmax()]!r}", (left[now.argmax()], now.max())
    said = f"{how}, the {what} is {100 * sizes[0]:z.1f} points, against {100 * sizes[1]:.1f} now."
    return Diagnosis(cause, said, 1 - _slope(left, now))


def _slope(values: np.ndarray, against: np.ndarray) -> float:
    """The least-squares slope of one vector over the classes against another."""
    against = against - against.mean()
    return float(values @ against / (against @ against or np.inf))


def _are_correlated(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors over the classes have a correlation above one half."""
    return _slope(first, second) > 0 and _slope(first, second) * _slope(second, first) > 0.25


def _threshold(data: AuditData) -> Diagnosis | None:
    """Are the predictions other than the classes with the best score?"""
    if data.scores is None:
        return None
    follows = data.scores[np.arange(len(data.truth)), data.predicted] == data.scores.max(axis=1)
    if np.mean(~follows) < ONE_POINT / 2:
        return None
    best = np.where(follows, data.predicted, data.scores.argmax(axis=1))
    return _after_undoing(data, "threshold", "If it predicted the class with the best score", best)


def _class_weight(
    data: AuditData,
    weighting: tuple[str, Any] | None,
    train_counts: np.ndarray | None,
    probes: Mapping[str, Codes],
) -> Diagnosis | None:
    """Does a setting such as class_weight favor the classes that are over-predicted?"""
    if weighting is None:
        return None
    name, value = weighting
    if isinstance(value, Mapping):
        weights = np.maximum([value.get(label, 1) for label in data.classes], 1e-9)
    else:  # a prior that it was told to assume; "balanced" and the like assume equal classes
        prior = data.prior if train_counts is None else train_counts / train_counts.sum()
        assumed = 1 if isinstance(value, str | bool) or len(value) != len(prior) else value
        weights = np.maximum(assumed, 1e-9) / np.maximum(prior, 1e-9)
    if np.ptp(np.log(weights)) < 0.1:
        return None
    if "unweighted" in probes:
        how = f"Trained again without {name}"
        return _after_undoing(data, "class-weight", how, probes["unweighted"])
    if not _are_correlated(np.log(weights), data.biases(data.predicted)):
        return None
    return Diagnosis("class-weight", f"Its {name} favors the classes that it over-predicts.", 0.5)


def _prior_shift(data: AuditData, train_counts: np.ndarray | None) -> Diagnosis | None:
    """Would the bias be smaller if these rows had the classes' shares of training?"""
    if train_counts is None or not prior_has_shifted(data, train_counts):
        return None
    then, now = train_counts / train_counts.sum(), data.prior
    weight = data.weight * then[data.truth] / now[data.truth]
    most = int(np.where(len(now) == 2, then - now, np.abs(then - now)).argmax())
    how = (
        f"{data.classes[most]!r} is {then[most]:.1%} of the training rows and {now[most]:.1%} of "
        "these. At the training shares"
    )
    return _after_undoing(data, "prior-shift", how, data.predicted, weight) if any(weight) else None


def _offset(
    data: AuditData, model: Linear, probes: Mapping[str, Codes], recalibrated: Codes | None
) -> Diagnosis | None:
    """Does the features' mean push a linear model's scores further than its intercept cancels?"""
    if data.scores is None or not all(label in model.classes for label in data.classes):
        return None
    if {"centered", "refit"} <= set(probes):
        how = "Trained again on centered features"
        found = _after_undoing(data, "offset", how, probes["centered"])
        # Training again may undo something else, such as weights that the model does not record.
        moved = total_variation(data.shares(probes["refit"]) - data.shares(probes["centered"]))
        if moved < _GOOD_PART * total_variation(data.biases(data.predicted)):
            return None
    elif model.free_intercept or recalibrated is None:
        return None
    else:
        found = _after_undoing(data, "offset", "With the intercept set right", recalibrated)
    present, codes = np.unique(data.truth, return_inverse=True)
    places = [model.classes.index(data.classes[code]) for code in present]
    fix = Correction._from_logits(data.scores[:, present], places, codes=codes, weight=data.weight)
    pushed = model.coef[places] @ (class_midpoint_weights(data.truth, data.weight) @ model.X)
    explained = (_slope(each, -fix.offsets) for each in (pushed, pushed + model.intercept[places]))
    return found if min(found.part, *explained) >= _GOOD_PART else None


def _prior(data: AuditData, recalibrated: Codes) -> Diagnosis | None:
    """Does the model lean to the commoner classes, as the most accurate use of its scores would?"""
    prior, now = data.prior, data.biases(data.predicted)
    if np.ptp(prior) < 0.05 * prior.max() or not _are_correlated(prior, now):
        return None
    right = recalibrated == data.truth, data.predicted == data.truth
    gain, (least_gain, _) = paired_change(*right, data.weight)
    how = "With its scores cut where they are most accurate"
    found = _after_undoing(data, "prior", how, recalibrated)
    lopsided = total_variation(prior - 1 / np.count_nonzero(prior)) > total_variation(now) / 4
    if not lopsided or least_gain > ONE_POINT or (found.part > 0.65 and gain > ONE_POINT):
        return None
    return found if skill.has_clear_skill(data) else None
