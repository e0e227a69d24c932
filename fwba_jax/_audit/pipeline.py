"""The steps of an audit, in order: measure the bias, try fixes, name the cause, and recommend."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fwba_jax._audit import causes, decomposition, fixes, recommend
from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Findings
from fwba_jax._audit.fixes import Trial
from fwba_jax._audit.groups import Grouping, columns_of, grouping_to_fix, groupings
from fwba_jax._audit.measure import amplification_fields, measure
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.result import Audit
from fwba_jax._audit.skill import Skill
from fwba_jax._correction.held_out import recalibrated_choices
from fwba_jax._inputs.checks import Caution
from fwba_jax._inputs.labels import check_aligned, codes_in

_MOST_CLASSES_TO_CORRECT = 2000


def run_audit(
    data: AuditData, model: ModelFacts, groups: Any, pos_label: Any, predicted_groups: Any = None
) -> Audit:
    """Audit single-label predictions: measure the bias, try fixes, name the cause, recommend."""
    trained = {f"train {by}": column for by, column in columns_of(model.train_groups).items()}
    check_aligned(train_labels=model.train_labels, **trained)
    found, group_notes = groupings(groups, predicted_groups, model.train_groups)
    audit = measure(data, found, pos_label)
    amplification, link_notes = amplification_fields(audit, data, found, model.train_labels)
    positive, counts = data.classes.index(audit.positive), _train_counts(data, model)
    skill = Skill(data)
    diagnosis = causes.broken_model(data, skill)
    biased = not diagnosis and bool(audit.overall_flags)

    aim = None
    if biased and causes.prior_has_shifted(data, counts):
        shares = np.maximum(data.prior, 0.5 / len(data.truth))
        aim = (shares / shares.sum()).tolist()
    retrained = model.retrain(biased, aim and dict(zip(data.classes, aim, strict=True)))
    notes = [*model.notes, *data.notes, *group_notes, *link_notes, *retrained.notes]
    audit = replace(audit, notes=notes, target_prior=aim, **amplification)
    scores = data.scores if len(data.classes) <= _MOST_CLASSES_TO_CORRECT else None
    if scores is None and data.scores is not None:
        limit = f"With over {_MOST_CLASSES_TO_CORRECT:,} classes, the scores were not tried."
        audit.notes.append(Caution(limit))
    can_correct = scores is not None and not diagnosis and bool(audit.flags)
    recall_of = fixes.recall_class(data, positive, pos_label is not None)
    audit, trials = _try_fixes(audit, data, model, retrained.fixes, found, recall_of, can_correct)

    linear, recalibrated = model.linear, None
    if linear:
        linear = linear if data.keep.all() else linear._replace(X=linear.X[data.keep])
        audit = replace(audit, **decomposition.offset_fields(data, linear, positive))
    if scores is not None and _says_more_than_labels(scores):
        report, given = fixes.progress(data, "Recalibrating"), (scores, data.truth, data.weight)
        recalibrated = recalibrated_choices(*given, units=data.units, progress=report)
        audit = replace(audit, **decomposition.score_fields(audit, data, recalibrated, positive))
    if biased:
        probes, facts = data.encode_each(retrained.probes), replace(model, linear=linear)
        clues = causes.Clues(data, positive, facts, skill, counts, probes, recalibrated)
        diagnosis = causes.diagnose(clues)
    if diagnosis:
        audit = replace(audit, cause=diagnosis.cause, evidence=diagnosis.evidence)
    return conclude(audit, trials)


def conclude(audit: Findings, trials: Mapping[str, Trial]) -> Audit:
    """Finish an audit: choose which bias mitigation in `trials` to recommend, if any."""
    if audit.significant and not audit.cause:
        evidence = "Over all rows there is no clear bias; it is within the groups."
        audit = replace(audit, cause="unexplained", evidence=evidence)
    return Audit(**vars(replace(audit, recommendation=recommend.recommend(audit, trials))))


def with_trials(
    audit: Findings, trials: Mapping[str, Trial], commands: Mapping[str, str]
) -> Findings:
    """Copy an audit, adding each tried mitigation's results and the command that applies it."""
    tried = [replace(trial.fix, command=commands.get(name)) for name, trial in trials.items()]
    return replace(audit, fixes=tried)


def _try_fixes(
    audit: Findings,
    data: AuditData,
    model: ModelFacts,
    retrained: Mapping[str, Any],
    found: Sequence[Grouping],
    recall_of: int | None,
    can_correct: bool,
) -> tuple[Findings, dict[str, Trial]]:
    """Measure the bias and accuracy of each retrained model and, if needed, of corrected scores."""
    if not retrained and not can_correct:
        return audit, {}
    grouping, notes = grouping_to_fix(found)
    trials: dict[str, Trial] = {}

    def assess(name: str, after: np.ndarray) -> None:
        positive = data.classes.index(audit.positive)
        trials[name] = fixes.assess(name, data, after, positive, recall_of, grouping)

    for name, after in {"none": data.predicted, **data.encode_each(retrained)}.items():
        assess(name, after)
    is_fixed = any(recommend.keeps_accuracy(trial.fix) for trial in recommend.effective(trials))
    if can_correct and audit.overall_flags and not is_fixed:
        assess("match-prior", fixes.corrected(data))
    if can_correct and grouping and "match-groups" in model.commands:
        assess("match-groups", fixes.corrected(data, grouping))
    whose = None if recall_of is None else data.classes[recall_of]
    audit = replace(audit, notes=audit.notes + notes * can_correct)
    if len(trials) == 1:
        return audit, {}
    commands = model.commands if data.prior.all() else {}  # they need rows of every class
    return with_trials(replace(audit, recall_of=whose), trials, commands), trials


def _train_counts(data: AuditData, model: ModelFacts) -> np.ndarray | None:
    """The number of training rows of each audited class, if it is known."""
    if model.train_labels is not None:
        codes = codes_in(model.train_labels, data.classes)
        counts = np.bincount(codes[codes >= 0], minlength=len(data.classes))
    else:
        counts = np.array([(model.train_counts or {}).get(label, 0) for label in data.classes])
    return counts if counts.any() else None


def _says_more_than_labels(scores: np.ndarray) -> bool:
    """Whether the scores are graded, and not just the predicted labels written as 0 and 1."""
    some = scores[: max(100, 20_000 // scores.shape[1])]
    return len(np.unique(some - some.max(axis=1, keepdims=True))) > 2
