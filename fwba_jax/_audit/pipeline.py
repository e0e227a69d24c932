"""The steps of an audit, in order: measure the bias, try fixes, name the cause, and recommend."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fwba_jax._audit import causes, decomposition, fixes
from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Findings, Fix
from fwba_jax._audit.groups import columns_of, groupings
from fwba_jax._audit.measure import amplification_fields, measure
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.result import Audit
from fwba_jax._correction.held_out import held_out_choices, recalibrated_choices
from fwba_jax._inputs.labels import check_aligned, codes_in
from fwba_jax._inputs.scores import Codes

_MOST_CLASSES_TO_CORRECT = 2000


def run_audit(
    data: AuditData, model: ModelFacts, groups: Any, pos_label: Any, predicted_groups: Any = None
) -> Audit:
    """Audit prepared rows. Every way in, from Python or from a file, ends here."""
    trained = {f"train {by}": column for by, column in columns_of(model.train_groups).items()}
    check_aligned(train_labels=model.train_labels, **trained)
    found, group_notes = groupings(groups, predicted_groups, model.train_groups)
    audit = measure(data, found, pos_label)
    amplification, link_notes = amplification_fields(data, found, model.train_labels)
    positive, counts = data.classes.index(audit.positive), _train_counts(data, model)
    diagnosis = causes.broken_model(data)
    biased = not diagnosis and bool(audit.overall_flags)

    aim = None
    if biased and causes.prior_has_shifted(data, counts):
        shares = np.maximum(data.prior, 0.5 / len(data.truth))
        aim = (shares / shares.sum()).tolist()
    retrained = model.retrain(biased, aim and dict(zip(data.classes, aim, strict=True)))
    notes = [*model.notes, *data.notes, *group_notes, *link_notes, *retrained.notes]
    audit = replace(audit, notes=notes, target_prior=aim, **amplification)
    scores = data.scores if len(data.classes) <= _MOST_CLASSES_TO_CORRECT else None
    tried = data.encode_each(retrained.fixes)
    audit, candidates = _with_fixes(audit, data, tried)
    if biased and scores is not None and not any(map(fixes.keeps_accuracy, candidates)):
        tried["match-prior"] = held_out_choices(scores, data.truth, data.weight)
        audit, candidates = _with_fixes(audit, data, tried)

    linear, recalibrated = model.linear, None
    if linear:
        linear = linear if data.keep.all() else linear._replace(X=linear.X[data.keep])
        audit = replace(audit, **decomposition.offset_fields(data, linear, positive))
    if scores is not None and _says_more_than_labels(scores):
        recalibrated = recalibrated_choices(scores, data.truth, data.weight)
        audit = replace(audit, **decomposition.score_fields(audit, data, recalibrated, positive))
    if biased:
        probes = data.encode_each(retrained.probes)
        diagnosis = causes.diagnose(data, counts, model.weighting, probes, linear, recalibrated)
    if diagnosis:
        audit = replace(audit, cause=diagnosis.cause, evidence=diagnosis.evidence)
    elif audit.significant:
        evidence = "Over all rows there is no clear bias; it is within the groups."
        audit = replace(audit, cause="unexplained", evidence=evidence)
    return Audit(**vars(replace(audit, recommendation=fixes.recommend(audit, candidates))))


def _train_counts(data: AuditData, model: ModelFacts) -> np.ndarray | None:
    """The number of training rows of each audited class, if it is known."""
    if model.train_labels is not None:
        codes = codes_in(model.train_labels, data.classes)
        counts = np.bincount(codes[codes >= 0], minlength=len(data.classes))
    else:
        counts = np.array([(model.train_counts or {}).get(label, 0) for label in data.classes])
    return counts if counts.any() else None


def _says_more_than_labels(scores: np.ndarray) -> bool:
    """Whether the scores are more than the predicted labels written another way, as 0 and 1."""
    return len(np.unique(scores[:10_000] - scores[:10_000].max(axis=1, keepdims=True))) > 2


def _with_fixes(
    audit: Findings, data: AuditData, tried: Mapping[str, Codes]
) -> tuple[Findings, list[Fix]]:
    """The audit with a row for each fix that was tried, and those that remove the bias."""
    if not tried:
        return audit, []
    positive, tried = data.classes.index(audit.positive), {"none": data.predicted, **tried}
    assessed = {name: fixes.assess(name, data, codes, positive) for name, codes in tried.items()}
    code = fixes.recall_class(data, positive)
    recall_of = None if code is None else data.classes[code]
    audit = replace(audit, fixes=list(assessed.values()), recall_of=recall_of)
    return audit, fixes.effective(assessed, data, tried)
