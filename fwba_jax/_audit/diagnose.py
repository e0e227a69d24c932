"""Why a model is biased. A cause is named only if undoing it takes a good part of the bias away."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from fwba_jax._audit import skill
from fwba_jax._audit.case import Case, Codes
from fwba_jax._audit.findings import Cause
from fwba_jax._audit.intervals import ONE_POINT, change, effective_rows
from fwba_jax._audit.parts import Linear, midway
from fwba_jax._correction.prior import matched
from fwba_jax._inputs.names import listing

_FAIR_PART, _GOOD_PART, _SHIFT_LEVEL = 0.15, 0.25, 0.001


class Diagnosis(NamedTuple):
    cause: Cause
    evidence: str
    part: float = 1


@dataclass(frozen=True)
class Clues:
    """What is known beside the predictions.

    Attributes:
        train_counts: The training rows of each class.
        weighting: The setting by which the model weighs its classes, and the weight of each.
        probes: What it predicts when trained again: "refit" as it is, "centered", or "unweighted".
        best: The likeliest classes, by its recalibrated scores.
    """

    train_counts: np.ndarray | None = None
    weighting: tuple[str, np.ndarray] | None = None
    probes: Mapping[str, Codes] = field(default_factory=dict)
    linear: Linear | None = None
    best: Codes | None = None


def broken(case: Case) -> Diagnosis | None:
    """What makes any bias beside the point."""
    if (meant := skill.relabeling(case)) is not None:
        moved = [case.classes[code] for code in np.flatnonzero(meant != np.arange(len(meant)))]
        accuracy = np.average(meant[case.guess] == case.truth, weights=case.weight)
        return Diagnosis(
            "swapped-labels",
            f"With the predictions {listing(moved, 8)} exchanged, accuracy is {accuracy:.1%}.",
        )
    if skill.lacks_skill(case):
        return Diagnosis(
            "no-skill",
            f"Its {'predictions' if case.scores is None else 'scores'} are unrelated to the true "
            "classes. Always naming the commonest class would be right for "
            f"{case.shares(case.truth).max():.1%} of the rows.",
        )
    return None


def has_shifted(case: Case, train_counts: np.ndarray | None) -> bool:
    """Whether the classes' shares differ from those of training by more than chance."""
    if train_counts is None or not train_counts.any():
        return False
    table = np.array([train_counts, case.shares(case.truth) * effective_rows(case.weight)])
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return bool(
        chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < _SHIFT_LEVEL
    )


def diagnose(case: Case, clues: Clues) -> Diagnosis:
    """For a significant bias. What was chosen or changed comes before what is hard to avoid."""
    changes = [
        found for each in (_threshold, _class_weight, _prior_shift) if (found := each(case, clues))
    ]
    if changes and (most := max(changes, key=lambda found: found.part)).part >= _FAIR_PART:
        return most
    if (found := _offset(case, clues)) and found.part >= _GOOD_PART:
        return found
    # Beside a threshold or weights that were set, the model's own leaning is hard to tell.
    if all(each.cause == "prior-shift" for each in changes) and (found := _prior(case, clues)):
        return found
    if clues.best is None:
        return Diagnosis(
            "unexplained",
            "Predicted labels alone cannot show whether a better threshold would remove this bias, "
            "or whether it is the price of accuracy. The model's scores can.",
        )
    best = _undone(case, "unexplained", "With its scores recalibrated", case.biases(clues.best))
    if clues.train_counts is None:
        return best._replace(
            evidence=f"{best.evidence} Were the classes' shares different in training? "
            "The training labels would show."
        )
    return best


def _undone(case: Case, cause: Cause, how: str, left: np.ndarray) -> Diagnosis:
    """From the biases that are `left` once the cause is undone."""
    now = case.biases(case.guess)
    if len(now) == 2:
        what, sizes = f"bias toward {case.classes[now.argmax()]!r}", (left[now.argmax()], now.max())
    else:
        what, sizes = "total bias", (np.abs(left).sum() / 2, np.abs(now).sum() / 2)
    evidence = (
        f"{how}, the {what} is {100 * sizes[0]:z.1f} points, against {100 * sizes[1]:.1f} now."
    )
    return Diagnosis(cause, evidence, 1 - _along(left, now))


def _along(vector: np.ndarray, direction: np.ndarray) -> float:
    """Its length along `direction`, in lengths of that. What all classes share does not count."""
    direction = direction - direction.mean()
    return float(vector @ direction / (direction @ direction or np.inf))


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they are within 60 degrees."""
    return _along(first, second) > 0 and _along(first, second) * _along(second, first) > 0.25


def _threshold(case: Case, _: Clues) -> Diagnosis | None:
    if case.scores is None:
        return None
    rows = np.arange(len(case.guess))
    own = np.where(case.scores[rows, case.guess] == case.scores.max(axis=1), case.guess, -1)
    if np.mean(own < 0) < ONE_POINT / 2:
        return None
    own = np.where(own >= 0, own, case.scores.argmax(axis=1))
    return _undone(
        case, "threshold", "If it predicted the class with the best score", case.biases(own)
    )


def _class_weight(case: Case, clues: Clues) -> Diagnosis | None:
    if clues.weighting is None or np.ptp(np.log(clues.weighting[1])) < 0.1:
        return None
    setting, weights = clues.weighting
    if "unweighted" in clues.probes:
        left = case.biases(clues.probes["unweighted"])
        return _undone(case, "class-weight", f"Trained again without {setting}", left)
    if not _agree(np.log(weights), case.biases(case.guess)):
        return None
    return Diagnosis(
        "class-weight", f"Its {setting} favors the classes that it over-predicts.", 0.5
    )


def _prior_shift(case: Case, clues: Clues) -> Diagnosis | None:
    if clues.train_counts is None or not has_shifted(case, clues.train_counts):
        return None
    then, now = clues.train_counts / clues.train_counts.sum(), case.shares(case.truth)
    weight = case.weight * then[case.truth] / now[case.truth]
    if not weight.any():
        return None
    most = int(np.where(len(now) == 2, then - now, np.abs(then - now)).argmax())
    how = (
        f"{case.classes[most]!r} is {then[most]:.1%} of the training rows and {now[most]:.1%} of "
        "these. At the training shares"
    )
    return _undone(case, "prior-shift", how, case.biases(case.guess, weight))


def _offset(case: Case, clues: Clues) -> Diagnosis | None:
    """The features' mean pushes the scores, and the intercept has not caught up."""
    model, present = clues.linear, np.unique(case.truth)
    places = [model.classes.index(c) for c in case.classes if c in model.classes] if model else []
    if model is None or case.scores is None or len(places) != len(case.classes):
        return None
    if {"centered", "refit"} <= set(clues.probes):
        centered, refit = (case.biases(clues.probes[name]) for name in ("centered", "refit"))
        found = _undone(case, "offset", "Trained again on centered features", centered)
        # Training again may undo something else, such as weights that the model does not record.
        moved = np.abs(refit - centered).sum() / np.abs(case.biases(case.guess)).sum()
        if moved < _GOOD_PART:
            return None
    elif model.free_intercept or clues.best is None:
        return None
    else:
        found = _undone(case, "offset", "With the intercept set right", case.biases(clues.best))
    codes = np.searchsorted(present, case.truth)
    excess = -matched(case.scores[:, present], codes, None, present, case.weight)[0]
    pushed = (model.coef @ (midway(case) @ model.X))[places][present]
    offset = pushed + model.intercept[places][present]
    return found if min(_along(pushed, excess), _along(offset, excess)) >= _GOOD_PART else None


def _prior(case: Case, clues: Clues) -> Diagnosis | None:
    """It leans to the commoner classes, and so would the most accurate use of its scores."""
    prior, now = case.shares(case.truth), case.biases(case.guess)
    if clues.best is None or np.ptp(prior) < 0.05 * prior.max() or not _agree(prior, now):
        return None
    gain, (least, _) = change(clues.best == case.truth, case.guess == case.truth, case.weight)
    found = _undone(
        case, "prior", "With its scores cut where they are most accurate", case.biases(clues.best)
    )
    lopsided = np.abs(prior - 1 / np.count_nonzero(prior)).sum() > np.abs(now).sum() / 4
    if not lopsided or least > ONE_POINT or (found.part > 0.65 and gain > ONE_POINT):
        return None
    return found if skill.has_clear_skill(case) else None


def weights_of(setting: Any, classes: list[Any], prior: np.ndarray) -> np.ndarray:
    """Each class's weight under a class_weight, or the like, given the shares in training."""
    if isinstance(setting, Mapping):
        return np.maximum([setting.get(label, 1) for label in classes], 1e-9)
    assumed = 1 if isinstance(setting, str | bool) or len(setting) != len(prior) else setting
    return np.maximum(assumed, 1e-9) / np.maximum(prior, 1e-9)
