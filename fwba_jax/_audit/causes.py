"""Why a model is biased. A cause is named only if undoing it takes a good part of the bias away."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from fwba_jax._audit.calibration_check import CalibrationCheck, check_calibration
from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Cause
from fwba_jax._audit.formatting import names, quoted, signed
from fwba_jax._audit.intervals import ONE_POINT, paired_change
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.skill import Skill
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import class_midpoint_weights
from fwba_jax._inputs.labels import Codes
from fwba_jax.metrics import total_variation

_FAIR_PART, _GOOD_PART, _MOST, _SHIFT_LEVEL = 0.15, 0.25, 0.6, 0.001
_GROSS_EXCESS = 2.5  # scores this many times too extreme are miscalibrated, whatever else is wrong


class Diagnosis(NamedTuple):
    """A cause of a model's bias, the evidence in words, and the fraction of bias explained."""

    cause: Cause
    evidence: str
    part: float = 1


class Clues(NamedTuple):
    """The audited rows and the facts about the model from which the cause of a bias is inferred.

    Attributes:
        positive: The class in whose terms a bias between two classes is worded.
        train_counts: The number of training rows of each class.
        probes: What the model predicts when trained again: "refit", "centered" or "unweighted".
        recalibrated: Each row's likeliest class, once the scores are calibrated on other rows.
    """

    data: AuditData
    positive: int
    model: ModelFacts
    skill: Skill
    train_counts: np.ndarray | None
    probes: Mapping[str, Codes]
    recalibrated: Codes | None

    @property
    def bias(self) -> np.ndarray:
        return self.data.biases(self.data.predicted)

    @property
    def trains_steadily(self) -> bool:
        """Whether a badly fitted intercept can be ruled out as the cause of the model's bias.

        False only for a linear model whose intercept may be absent, penalized or unconverged.
        """
        return self.model.linear is None or self.model.linear.free_intercept

    def after_undoing(
        self, cause: Cause, how: str, predicted: Codes, weight: np.ndarray | None = None
    ) -> Diagnosis:
        """Test a suspected `cause` of bias: report the fraction of the bias that goes without it.

        `predicted` holds the classes predicted with the cause removed, and `how` says how in words.
        """
        left, now = both = self.data.biases(predicted, weight), self.bias
        what, sizes = "total bias", [f"{100 * total_variation(each):.1f}" for each in both]
        if len(now) == 2:
            what = f"bias toward {quoted(self.data.classes[self.positive])}"
            sizes = [signed(each[self.positive]) for each in both]
        said = f"{how}, the {what} is {sizes[0]} points, against {sizes[1]} now."
        return Diagnosis(cause, said, 1 - _slope(left, now))


def broken_model(data: AuditData, skill: Skill) -> Diagnosis | None:
    """Diagnose swapped labels, or a model no better than chance; return None if it is neither."""
    if (meant := skill.relabeling()) is not None:
        moved = [data.classes[code] for code in np.flatnonzero(meant != np.arange(len(meant)))]
        accuracy = np.average(meant[data.predicted] == data.truth, weights=data.weight)
        said = (
            f"With the predictions {names(moved, 'and', 8)} exchanged, accuracy is {accuracy:.1%}."
        )
        return Diagnosis("swapped-labels", said)
    if skill.is_absent:
        return Diagnosis(
            "no-skill",
            f"Its {'predictions' if data.scores is None else 'scores'} are unrelated to the true "
            "classes. Always naming the commonest class would be right for "
            f"{data.prior.max():.1%} of the rows.",
        )
    return None


def prior_has_shifted(data: AuditData, train_counts: np.ndarray | None) -> bool:
    """Test, by chi-squared, whether class shares differ between audited and training rows."""
    if train_counts is None:
        return False
    table = np.array([train_counts, data.prior * data.independent_rows])
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < _SHIFT_LEVEL


def diagnose(clues: Clues) -> Diagnosis:
    """Name the cause of a significant bias.

    Choices and changes (a moved threshold, class weights, shifted class shares) are checked before
    causes that lie in the fitted model itself.
    """
    deliberate = _threshold(clues), _weight_setting(clues)
    changes = list(filter(None, (*deliberate, _prior_shift(clues))))
    if changes and (most := max(changes, key=lambda found: found.part)).part >= _FAIR_PART:
        return most
    if found := _offset(clues) or _weights_by_refit(clues):
        return found
    if clues.recalibrated is None:
        return Diagnosis(
            "unexplained",
            "Predicted labels alone cannot show whether a better threshold would remove this bias, "
            "or whether it is the price of accuracy. The model's scores can.",
        )
    # Beside a threshold or weights that were set, the model's own bias is hard to tell.
    if not any(deliberate):
        check = check_calibration(clues.data)
        for each in (_miscalibration, _weights_by_scores, _prior):
            if found := each(clues, check):
                return found
    found = clues.after_undoing("unexplained", "With its scores recalibrated", clues.recalibrated)
    hint = " Training may have had class weights, or other shares: its labels would help to tell."
    return found._replace(evidence=found.evidence + hint * (clues.train_counts is None))


def _slope(values: np.ndarray, against: np.ndarray) -> float:
    """Return the least-squares slope of `values` on `against`; each has an entry per class."""
    against = against - against.mean()
    return float(values @ against / (against @ against or np.inf))


def _are_correlated(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors over the classes have a correlation above one half."""
    return _slope(first, second) > 0 and _slope(first, second) * _slope(second, first) > 0.25


def _threshold(clues: Clues) -> Diagnosis | None:
    """Blame a moved decision threshold, if predictions often differ from the top-scoring class."""
    data = clues.data
    if data.scores is None:
        return None
    follows = data.scores[np.arange(len(data.truth)), data.predicted] == data.scores.max(axis=1)
    if np.mean(~follows) < min(ONE_POINT / 2, total_variation(clues.bias) * _GOOD_PART):
        return None
    best = np.where(follows, data.predicted, data.scores.argmax(axis=1))
    return clues.after_undoing("threshold", "If it predicted the class with the best score", best)


def _weight_setting(clues: Clues) -> Diagnosis | None:
    """Blame a model setting such as class_weight, if it favors the over-predicted classes."""
    if clues.model.weighting is None:
        return None
    (name, value), data, counts = clues.model.weighting, clues.data, clues.train_counts
    if isinstance(value, Mapping):
        weights = np.maximum([value.get(label, 1) for label in data.classes], 1e-9)
    else:  # a prior that it was told to assume; "balanced" and the like assume equal classes
        prior = data.prior if counts is None else counts / counts.sum()
        assumed = value if np.shape(value) == prior.shape else 1
        weights = np.maximum(assumed, 1e-9) / np.maximum(prior, 1e-9)
    if np.ptp(np.log(weights)) < 0.1:
        return None
    if "unweighted" in clues.probes:
        how = f"Trained again without {name}"
        return clues.after_undoing("class-weight", how, clues.probes["unweighted"])
    if not _are_correlated(np.log(weights), clues.bias):
        return None
    return Diagnosis("class-weight", f"Its {name} favors the classes that it over-predicts.", 0.5)


def _favors_rare_classes(clues: Clues) -> bool:
    """Whether the model over-predicts classes that are rare in both training and audited rows."""
    counts, prior = clues.train_counts, clues.data.prior
    if counts is None or prior_has_shifted(clues.data, counts) or prior.min() > 0.7 * prior.max():
        return False
    return clues.trains_steadily and _are_correlated(-prior, clues.bias)


def _weights_by_refit(clues: Clues) -> Diagnosis | None:
    """Blame sample weights or resampling, if retraining without them removes most of the bias."""
    if "refit" not in clues.probes or not _favors_rare_classes(clues):
        return None
    how = "Trained again with no sample weights or resampling"
    found = clues.after_undoing("class-weight", how, clues.probes["refit"])
    return found if found.part >= _MOST else None


def _weights_by_scores(clues: Clues, check: CalibrationCheck) -> Diagnosis | None:
    """Blame class weights, without retraining, if the scores are shifted toward rare classes."""
    if "refit" in clues.probes or not _favors_rare_classes(clues):
        return None
    how = (
        "Its scores rate the rarer classes as commoner than they were in training, as after class "
        "weights or resampling. Shifted back"
    )
    found = clues.after_undoing("class-weight", how, check.best)
    return found if found.part >= _MOST and check.excess < _GROSS_EXCESS else None


def _prior_shift(clues: Clues) -> Diagnosis | None:
    """Measure how much bias goes if audited rows are reweighted to the training class shares."""
    data, counts = clues.data, clues.train_counts
    if counts is None or not prior_has_shifted(data, counts):
        return None
    then, now = counts / counts.sum(), data.prior
    weight = data.weight * then[data.truth] / now[data.truth]
    most = clues.positive if len(now) == 2 else int(np.abs(then - now).argmax())
    how = (
        f"{quoted(data.classes[most])} is {then[most]:.1%} of the training rows and "
        f"{now[most]:.1%} of these. At the training shares"
    )
    return clues.after_undoing("prior-shift", how, data.predicted, weight) if weight.any() else None


def _offset(clues: Clues) -> Diagnosis | None:
    """Blame uncentered features, if they shift a linear score more than its intercept cancels."""
    data, model, probes = clues.data, clues.model.linear, clues.probes
    if model is None or data.scores is None or not all(c in model.classes for c in data.classes):
        return None
    if {"centered", "refit"} <= set(probes):
        how = "Trained again on centered features"
        found = clues.after_undoing("offset", how, probes["centered"])
        # Training again may undo something else, such as weights that the model does not record.
        moved = total_variation(data.shares(probes["refit"]) - data.shares(probes["centered"]))
        if moved < _GOOD_PART * total_variation(clues.bias):
            return None
    elif model.free_intercept or clues.recalibrated is None:
        return None
    else:
        found = clues.after_undoing("offset", "With the intercept set right", clues.recalibrated)
    present, codes = np.unique(data.truth, return_inverse=True)
    places = [model.classes.index(data.classes[code]) for code in present]
    scores, weight = data.scores[:, present], data.weight
    fix = Correction.fit(scores, y=codes, sample_weight=weight, kind="logits", warn=lambda _: None)
    pushed = model.coef[places] @ (class_midpoint_weights(data.truth, data.weight) @ model.X)
    explained = (_slope(each, -fix.offsets) for each in (pushed, pushed + model.intercept[places]))
    return found if min(found.part, *explained) >= _GOOD_PART else None


def _miscalibration(clues: Clues, check: CalibrationCheck) -> Diagnosis | None:
    """Blame over- or underconfident scores, if recalibrating them removes most of the bias."""
    if not (check.is_off and clues.model.has_probabilities and clues.trains_steadily):
        return None
    way = "overconfident" if check.excess > 1 else "underconfident"
    how = f"They are {way}, with log-odds {check.excess:,.1f} times what the rows bear out."
    found = clues.after_undoing("miscalibration", f"{how} Recalibrated", check.best)
    tempered = clues.after_undoing("miscalibration", "", check.tempered)
    # A shift of the prior, or class weights, would also be undone by recalibrating.
    may_be_shift = clues.train_counts is None and check.excess > 1
    is_enough = tempered.part >= _MOST * found.part and not may_be_shift
    return found if found.part >= _MOST and (is_enough or check.excess > _GROSS_EXCESS) else None


def _prior(clues: Clues, check: CalibrationCheck) -> Diagnosis | None:
    """Blame class imbalance, if the model favors common classes as an accurate classifier would."""
    data, now, prior = clues.data, clues.bias, clues.data.prior
    if np.ptp(prior) < 0.05 * prior.max() or not _are_correlated(prior, now):
        return None
    right, was_right = data.truth == clues.recalibrated, data.truth == data.predicted
    _, (least_gain, _) = paired_change(right, was_right, data.weight, data.units)
    how = "With its scores cut where they are most accurate"
    found = clues.after_undoing("prior", how, check.best)
    lopsided = total_variation(prior - 1 / np.count_nonzero(prior)) > total_variation(now) / 4
    if not lopsided or least_gain > ONE_POINT or found.part >= _MOST:
        return None
    return found if clues.skill.is_clear else None
