"""Why a model is biased. A cause is named only if undoing it takes a good part of the bias away."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, expit

from fwba_jax._audit import evidence
from fwba_jax._audit.data import AuditData, AuditedRows
from fwba_jax._audit.findings import Cause, Findings
from fwba_jax._audit.formatting import join_labels, quoted, signed
from fwba_jax._correction.cross_fitting import class_midpoint_weights, recalibrated_choices
from fwba_jax._correction.offsets import matching_offsets
from fwba_jax._inputs.labels import Codes, codes_in, rows_stood_for
from fwba_jax.metrics._table import ONE_POINT, total_variation

# How much of the bias must go when a cause is undone, for that cause to be named: a fair part for a
# moved threshold, a weight setting or a shifted prior; a good part for the offset; and most of it
# for causes that are inferred from the scores or a plain refit. Then the significance level of a
# shift in the classes' shares. All were set on seeds of benchmarks.causes other than those it
# reports.
_FAIR_PART, _GOOD_PART, _MOST, _SHIFT_LEVEL = 0.15, 0.25, 0.6, 0.001
_GROSS_EXCESS = 2.5  # scores this many times too extreme are miscalibrated, whatever else is wrong


class ModelFacts(NamedTuple):
    """What is known of the model and its training. Any of it may be absent.

    Attributes:
        retrain: Trains versions of the model, and returns the labels that each predicts for the
            given rows. It takes whether the model is biased, any class shares to aim at, and a list
            for its notes. Some versions are fixes. The others probe for a cause: "refit" is trained
            as it was, "centered" on centered features, and "unweighted" without class weights.
        weighting: The name and the value of a setting that weighs the classes.
        train_counts: The number of training rows of each label, if the model recorded them.
        has_probabilities: Whether the scores' scale means anything; an SVM's does not.
    """

    linear: evidence.Linear | None = None
    retrain: Callable[..., Mapping[str, Any]] = lambda *_: {}
    weighting: tuple[str, Any] | None = None
    train_counts: Mapping[Any, float] = {}
    has_probabilities: bool = True


class Diagnosis(NamedTuple):
    """A cause of a model's bias, the evidence in words, and the fraction of bias explained."""

    cause: Cause
    evidence: str
    part: float = 1


def explain(
    audit: Findings, data: AuditData, model: ModelFacts
) -> tuple[Findings, dict[str, Codes]]:
    """Add the cause of a bias, and the measurements behind it, for rows that have one class each.

    Also returns what each retrained version of the model predicts.
    """
    (rows,) = data.problems
    positive, scores = rows.classes.index(audit.positive), rows.scores
    skill, counts = evidence.measure_skill(rows), _count_training_rows(data, model)
    diagnosis = _diagnose_broken_model(rows, skill)
    is_biased = not diagnosis and bool(audit.overall_flags)

    aim = recalibrated = None
    if is_biased and counts is not None and _shares_differ(rows, counts):
        shares = np.maximum(rows.prior, 0.5 / len(rows.truth))
        aim = dict(zip(rows.classes, (shares / shares.sum()).tolist(), strict=True))
    fields: dict[str, Any] = {"target_prior": aim and list(aim.values())}
    if aim and counts is not None and counts.all():
        fields["train_prior"] = (counts / counts.sum()).tolist()
    notes: list[str] = []
    versions = model.retrain(is_biased, aim, notes)
    retrained = {name: codes_in(labels, rows.classes) for name, labels in versions.items()}
    if linear := model.linear:
        linear = linear if rows.keep.all() else linear._replace(X=linear.X[rows.keep])
        model = model._replace(linear=linear)
        fields |= evidence.measure_offset(rows, linear, positive)
    if scores is not None and rows.can_correct and _are_graded(scores):
        recalibrated = recalibrated_choices(rows.for_fitting())
        rest = float(rows.bias_of(recalibrated)[positive])
        fields["threshold_bias"] = audit.bias - rest
        fields["threshold_bias_interval"] = tuple(end - rest for end in audit.bias_interval)
        fields |= evidence.measure_bayes_bias(rows, scores, positive)
    if is_biased:
        probes = {name: codes[rows.keep] for name, codes in retrained.items()}
        biased = BiasedModel(rows, positive, model, skill, counts, bool(aim), probes, recalibrated)
        diagnosis = biased.diagnose()
    if diagnosis:
        fields["cause"], fields["evidence"], _ = diagnosis
    return replace(audit, notes=[*audit.notes, *dict.fromkeys(notes)], **fields), retrained


def explain_labels(audit: Findings, data: AuditData) -> Findings:
    """Add the cause of a bias in several labels a row: a moved threshold, rarity, or unknown."""
    if not audit.overall_flags:
        return audit
    now = moved = against_rare = in_chances = 0.0
    for flag in audit.overall_flags:
        rows = data.problems[data.predictions.classes.index(flag.label)]
        if rows.scores is None:
            text = "Predicted labels alone cannot show the cause. The model's scores can."
            return replace(audit, cause="unexplained", evidence=text)
        now += abs(flag.bias)
        moved += abs(flag.bias - rows.bias_of(rows.scores.argmax(axis=1))[1])
        against_rare += abs(flag.bias) * ((flag.bias < 0) == (flag.prior < 0.5))
        chances = expit(rows.scores[:, 1] - rows.scores[:, 0])
        in_chances += abs(np.average(chances, weights=rows.weight) - flag.prior)
    if moved > max(now / 2, ONE_POINT / 2):
        text = f"Cutting the scores at one half would move the biases by {100 * moved:.1f} points."
        return replace(audit, cause="threshold", evidence=text)
    text = (
        "Summed over the biased labels, the mean probabilities miss the true rates by "
        f"{100 * in_chances:.1f} points, and the predictions miss them by {100 * now:.1f}."
    )
    is_rarity = in_chances < now / 3 and against_rare > 0.8 * now
    return replace(audit, cause="prior" if is_rarity else "unexplained", evidence=text)


def _count_training_rows(data: AuditData, model: ModelFacts) -> np.ndarray | None:
    """The number of training rows of each audited class, if it is known."""
    classes, labels = data.predictions.classes, data.given.train_labels
    if labels is None:
        counts = np.array([model.train_counts.get(label, 0) for label in classes])
    else:
        counts = np.bincount(codes_in(labels, classes) + 1, minlength=len(classes) + 1)[1:]
    return counts if counts.any() else None


def _shares_differ(rows: AuditedRows, train_counts: np.ndarray) -> bool:
    """Test, by chi-squared, whether class shares differ between audited and training rows."""
    table = np.array([train_counts, rows.prior * rows.independent_rows])
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < _SHIFT_LEVEL


def _are_graded(scores: np.ndarray) -> bool:
    """Whether the scores are more than the predicted labels written as 0 and 1."""
    some = scores[: max(100, 20_000 // scores.shape[1])]
    return len(np.unique(some - some.max(axis=1, keepdims=True))) > 2


def _diagnose_broken_model(rows: AuditedRows, skill: evidence.Skill) -> Diagnosis | None:
    """Diagnose swapped labels, or a model no better than chance; return None if it is neither."""
    if (meant := skill.relabeling) is not None:
        moved = [label for code, label in enumerate(rows.classes) if meant[code] != code]
        accuracy, _ = replace(rows, predicted=meant[rows.predicted]).accuracy()
        which = join_labels(moved, "and", 8)
        text = f"With the predictions {which} exchanged, accuracy is {accuracy:.1%}."
        return Diagnosis("swapped-labels", text)
    if skill.is_absent:
        return Diagnosis(
            "no-skill",
            f"Its {'predictions' if rows.scores is None else 'scores'} are unrelated to the true "
            "classes. Always naming the commonest class would be right for "
            f"{rows.prior.max():.1%} of the rows.",
        )
    return None


@dataclass(frozen=True)
class BiasedModel:
    """What is known of a biased model. Each `blame_` method tests one cause, and may return None.

    Attributes:
        positive: The class in whose terms a bias between two classes is worded.
        train_counts: The number of training rows of each class.
        has_shifted: Whether the audited rows' shares differ significantly from those.
        probes: What each retrained version of the model predicts.
        recalibrated: Each row's likeliest class, once the scores are calibrated on other rows.
    """

    rows: AuditedRows
    positive: int
    model: ModelFacts
    skill: evidence.Skill
    train_counts: Any
    has_shifted: bool
    probes: Mapping[str, Codes]
    recalibrated: Any

    def diagnose(self) -> Diagnosis:
        """Name the cause of the bias.

        Choices and changes (a moved threshold, class weights, shifted class shares) are checked
        before causes that lie in the fitted model itself.
        """
        deliberate = self.blame_threshold(), self.blame_weight_setting()
        changes = list(filter(None, (*deliberate, self.blame_prior_shift())))
        if changes and (most := max(changes, key=lambda found: found.part)).part >= _FAIR_PART:
            return most
        if found := self.blame_offset() or self.blame_weights_by_refit():
            return found
        if self.recalibrated is None:
            return Diagnosis(
                "unexplained",
                "Predicted labels alone cannot show whether a better threshold would remove this "
                "bias, or whether it is the price of accuracy. The model's scores can.",
            )
        # Beside a threshold or weights that were set, the model's own bias is hard to tell.
        if not any(deliberate):
            check = evidence.check_calibration(self.rows, self.rows.scores)  # type: ignore[arg-type]
            for blame in (
                self.blame_miscalibration,
                self.blame_weights_by_scores,
                self.blame_prior,
            ):
                if found := blame(check):
                    return found
        text = self.undo("unexplained", "With its scores recalibrated", self.recalibrated).evidence
        if self.train_counts is None:
            text += (
                " The model may have been trained with class weights, or on other shares of the "
                "classes. Give the training labels (--train, or train_labels= in Python) to find "
                "out."
            )
        return Diagnosis("unexplained", text)

    @cached_property
    def bias(self) -> np.ndarray:
        return self.rows.bias_of(self.rows.predicted)

    @property
    def has_sound_intercept(self) -> bool:
        """False only for a linear model whose intercept may be absent, penalized or unconverged."""
        return self.model.linear is None or self.model.linear.free_intercept

    @property
    def favors_rare_classes(self) -> bool:
        """Whether the model over-predicts classes that are rare in training and here alike."""
        prior = self.rows.prior
        if self.train_counts is None or self.has_shifted or prior.min() > 0.7 * prior.max():
            return False
        return self.has_sound_intercept and _are_correlated(-prior, self.bias)

    def undo(self, cause: Cause, how: str, predicted: Codes, **changes: Any) -> Diagnosis:
        """Measure the fraction of the bias that goes when a suspected `cause` is undone.

        `predicted` is what the model predicts then, `changes` are to other fields of the rows, and
        `how` says in words what was done.
        """
        left, now = both = replace(self.rows, **changes).bias_of(predicted), self.bias
        what, sizes = "total bias", [f"{100 * total_variation(each):.1f}" for each in both]
        if len(now) == 2:
            what = f"bias toward {quoted(self.rows.classes[self.positive])}"
            sizes = [signed(each[self.positive]) for each in both]
        text = f"{how}, the {what} is {sizes[0]} points, against {sizes[1]} now."
        return Diagnosis(cause, text, 1 - _slope(left, now))

    def blame_threshold(self) -> Diagnosis | None:
        """Blame a moved threshold, if predictions often differ from the top-scoring class."""
        scores, predicted = self.rows.scores, self.rows.predicted
        if scores is None:
            return None
        differs = scores[np.arange(len(scores)), predicted] != scores.max(axis=1)
        if differs.mean() < min(ONE_POINT / 2, total_variation(self.bias) * _GOOD_PART):
            return None
        best = np.where(differs, scores.argmax(axis=1), predicted)
        return self.undo("threshold", "If it predicted the class with the best score", best)

    def blame_weight_setting(self) -> Diagnosis | None:
        """Blame a setting such as class_weight, if it favors the over-predicted classes."""
        if self.model.weighting is None:
            return None
        (name, value), counts = self.model.weighting, self.train_counts
        if isinstance(value, Mapping):
            weights = np.maximum([value.get(label, 1) for label in self.rows.classes], 1e-9)
        else:  # a prior that it was told to assume; "balanced" and the like assume equal classes
            prior = self.rows.prior if counts is None else counts / counts.sum()
            assumed = value if np.shape(value) == prior.shape else 1
            weights = np.maximum(assumed, 1e-9) / np.maximum(prior, 1e-9)
        if np.ptp(np.log(weights)) < 0.1:
            return None
        if "unweighted" in self.probes:
            how = f"Trained again without {name}"
            return self.undo("class-weight", how, self.probes["unweighted"])
        if not _are_correlated(np.log(weights), self.bias):
            return None
        return Diagnosis(
            "class-weight", f"Its {name} favors the classes that it over-predicts.", 0.5
        )

    def blame_prior_shift(self) -> Diagnosis | None:
        """Blame shifted shares, for the bias that goes once rows are weighted back."""
        if not self.has_shifted:
            return None
        rows = self.rows
        then, now = self.train_counts / self.train_counts.sum(), rows.prior
        weight = rows.weight * then[rows.truth] / now[rows.truth]
        most = self.positive if len(now) == 2 else abs(then - now).argmax()
        how = (
            f"{quoted(rows.classes[most])} is {then[most]:.1%} of the training rows and "
            f"{now[most]:.1%} of these. At the training shares"
        )
        return (
            self.undo("prior-shift", how, rows.predicted, weight=weight) if weight.any() else None
        )

    def blame_offset(self) -> Diagnosis | None:
        """Blame uncentered features, if they shift a score more than the intercept cancels."""
        rows, model, probes = self.rows, self.model.linear, self.probes
        if model is None or rows.scores is None or not set(rows.classes) <= set(model.classes):
            return None
        if "centered" in probes and "refit" in probes:
            found = self.undo("offset", "Trained again on centered features", probes["centered"])
            # Training again may undo something else, such as weights that were not recorded.
            moved = rows.bias_of(probes["refit"]) - rows.bias_of(probes["centered"])
            if total_variation(moved) < _GOOD_PART * total_variation(self.bias):
                return None
        elif model.free_intercept or self.recalibrated is None:
            return None
        else:
            found = self.undo("offset", "With the intercept set right", self.recalibrated)
        if found.part < _GOOD_PART:
            return None
        # The features must shift the scores the opposite way to the offsets that would fix them.
        present, codes = np.unique(rows.truth, return_inverse=True)
        scores, places = rows.scores[:, present], codes_in(rows.classes, model.classes)[present]
        weight = rows.weight
        offsets = matching_offsets(
            scores, codes, rows.prior[present], weight, rows_stood_for(weight)
        )
        shift = model.coef[places] @ (class_midpoint_weights(codes, weight) @ model.X)
        slopes = (_slope(each, -offsets) for each in (shift, shift + model.intercept[places]))
        return found if min(slopes) >= _GOOD_PART else None

    def blame_weights_by_refit(self) -> Diagnosis | None:
        """Blame sample weights or resampling, if training without them removes most of the bias."""
        if "refit" not in self.probes or not self.favors_rare_classes:
            return None
        how = "Trained again with no sample weights or resampling"
        found = self.undo("class-weight", how, self.probes["refit"])
        return found if found.part >= _MOST else None

    def blame_miscalibration(self, check: evidence.CalibrationCheck) -> Diagnosis | None:
        """Blame over- or underconfident scores, if recalibrating them removes most of the bias."""
        if not (check.is_off and self.model.has_probabilities and self.has_sound_intercept):
            return None
        way = "overconfident" if check.excess > 1 else "underconfident"
        how = f"They are {way}: their log-odds are {check.excess:,.1f} times the calibrated ones."
        found = self.undo("miscalibration", f"{how} Recalibrated", check.best)
        tempered = self.undo("miscalibration", "", check.tempered)
        # A shift of the prior, or class weights, would also be undone by recalibrating.
        may_be_shift = self.train_counts is None and check.excess > 1
        is_scale = tempered.part >= _MOST * found.part and not may_be_shift
        return found if found.part >= _MOST and (is_scale or check.excess > _GROSS_EXCESS) else None

    def blame_weights_by_scores(self, check: evidence.CalibrationCheck) -> Diagnosis | None:
        """Blame class weights if the scores favor the rare classes.

        Training again does not show weights that the model keeps in its own loss.
        """
        if not self.favors_rare_classes:
            return None
        how = (
            "Its scores rate the rarer classes as commoner than they were in training, as after "
            "class weights or resampling. Shifted back"
        )
        found = self.undo("class-weight", how, check.best)
        return found if found.part >= _MOST and check.excess < _GROSS_EXCESS else None

    def blame_prior(self, check: evidence.CalibrationCheck) -> Diagnosis | None:
        """Blame unequal classes, if the model favors common ones as an accurate one would."""
        rows, prior = self.rows, self.rows.prior
        imbalance = total_variation(prior - 1 / np.count_nonzero(prior))
        is_unequal = np.ptp(prior) >= 0.05 * prior.max() and 4 * imbalance > total_variation(
            self.bias
        )
        if not (is_unequal and self.skill.is_clear and _are_correlated(prior, self.bias)):
            return None
        _, (least_gain, _) = replace(rows, predicted=self.recalibrated).accuracy_change(rows)
        found = self.undo("prior", "At the threshold that is most accurate", check.best)
        return found if least_gain <= ONE_POINT and found.part < _MOST else None


def _slope(values: np.ndarray, against: np.ndarray) -> float:
    """Return the least-squares slope of `values` on `against`; each has an entry per class."""
    against = against - against.mean()
    return float(values @ against / (against @ against or np.inf))


def _are_correlated(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors over the classes have a correlation above one half."""
    return _slope(first, second) > 0 and _slope(first, second) * _slope(second, first) > 0.25
