"""From a case, and whatever else is known of the model, to an `Audit`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit import diagnose, parts, recommend
from fwba_jax._audit.case import Case, Codes
from fwba_jax._audit.diagnose import Clues
from fwba_jax._audit.findings import Findings
from fwba_jax._audit.groups import Grouping, columns_of, groupings
from fwba_jax._audit.measure import amplification, measure
from fwba_jax._audit.parts import Linear
from fwba_jax._audit.result import Audit
from fwba_jax._correction.prior import held_out_choices
from fwba_jax._inputs.labels import check_aligned, codes_in

_MOST_CLASSES_TO_MATCH = 2000


class Trials(NamedTuple):
    """The labels that each fix predicts for the given rows, and each of `Clues.probes`."""

    fixes: Mapping[str, Any]
    probes: Mapping[str, Any]
    notes: Sequence[str]


@dataclass(frozen=True)
class Known:
    """What is known of the model and its training.

    Attributes:
        train_counts: The training rows of each label, if the model itself recorded them.
        weighting: The name and the value of a setting that weighs the classes.
        tries: Given whether there is a bias to fix, and a new prior to aim at, trains again.
    """

    train_labels: Any = None
    train_groups: Any = None
    train_counts: Mapping[Any, float] | None = None
    weighting: tuple[str, Any] | None = None
    linear: Linear | None = None
    tries: Callable[[bool, Mapping[Any, float] | None], Trials] = lambda *_: Trials({}, {}, ())
    notes: Sequence[str] = field(default_factory=list)


def assemble(
    case: Case,
    known: Known,
    *,
    groups: Any = None,
    predicted_groups: Any = None,
    pos_label: Any = None,
) -> Audit:
    trained = columns_of(known.train_groups)
    check_aligned(train_labels=known.train_labels, **{f"train {k}": v for k, v in trained.items()})
    found, group_notes = groupings(groups, predicted_groups, known.train_groups)
    audit = measure(case, found, pos_label)
    audit = replace(audit, notes=[*known.notes, *case.notes, *group_notes])
    audit = _with_amplification(audit, case, found, known.train_labels)

    positive, counts = case.classes.index(audit.positive), _train_counts(case, known)
    fault = diagnose.broken(case)
    biased = not fault and any(flag.by is None for flag in audit.flags)
    aim = None
    if biased and diagnose.has_shifted(case, counts):
        shares = np.maximum(case.shares(case.truth), 0.5 / len(case.truth))
        aim = dict(zip(case.classes, (shares / shares.sum()).tolist(), strict=True))
    trials = known.tries(biased, aim)
    audit = replace(
        audit, notes=[*audit.notes, *trials.notes], target_prior=list(aim.values()) if aim else None
    )
    predictions = {name: case.coded(labels) for name, labels in trials.fixes.items()}
    audit, removing = _with_fixes(audit, case, predictions, positive)
    scored = case.scores is not None and len(case.classes) <= _MOST_CLASSES_TO_MATCH
    if biased and scored and not any(map(recommend.pays, removing)):
        predictions["match-prior"] = held_out_choices(case.scores, case.truth, case.weight)  # type: ignore[arg-type]
        audit, removing = _with_fixes(audit, case, predictions, positive)

    linear = known.linear
    if linear and not case.keep.all():
        linear = linear._replace(X=linear.X[case.keep])
    best = parts.recalibrated(case, case.scores) if scored and _says_more(case) else None  # type: ignore[arg-type]
    audit = _with_parts(audit, case, linear, best, positive)
    if biased:
        prior = case.shares(case.truth) if counts is None else counts / counts.sum()
        weighting = known.weighting and (
            known.weighting[0],
            diagnose.weights_of(known.weighting[1], case.classes, prior),
        )
        probes = {name: case.coded(labels) for name, labels in trials.probes.items()}
        fault = diagnose.diagnose(case, Clues(counts, weighting, probes, linear, best))
    if fault:
        audit = replace(audit, cause=fault.cause, evidence=fault.evidence)
    elif audit.significant:
        evidence = "Over all rows there is no clear bias; it is within the groups."
        audit = replace(audit, cause="unexplained", evidence=evidence)
    return Audit(**vars(replace(audit, recommendation=recommend.recommend(audit, removing))))


def _train_counts(case: Case, known: Known) -> np.ndarray | None:
    if known.train_labels is not None:
        codes = codes_in(known.train_labels, case.classes)
        return (
            np.bincount(codes[codes >= 0], minlength=len(case.classes))
            if (codes >= 0).any()
            else None
        )
    counts = known.train_counts
    return None if counts is None else np.array([counts.get(label, 0) for label in case.classes])


def _says_more(case: Case) -> bool:
    """Whether the scores are more than the predicted labels written another way."""
    assert case.scores is not None
    return (
        len(np.unique(case.scores[:10_000] - case.scores[:10_000].max(axis=1, keepdims=True))) > 2
    )


def _with_amplification(
    audit: Findings, case: Case, found: list[Grouping], train_labels: Any
) -> Findings:
    if not found:
        return audit
    each = [amplification(case, grouping, train_labels) for grouping in found]
    source = "the audited rows" if found[0].in_training is None else "the training rows"
    notes = [f"Which groups go with which classes was taken from {source}."]
    notes += [
        f"There is no summary by {grouping.by}: the groups are too small."
        for grouping in found
        if grouping.is_sparse and grouping.in_training is None
    ]
    first = {name: value for name, value in vars(each[0]).items() if name != "by"}
    return replace(audit, amplification=each, notes=audit.notes + notes, **first)


def _with_fixes(
    audit: Findings, case: Case, predictions: Mapping[str, Codes], positive: int
) -> tuple[Findings, list[Any]]:
    if not predictions:
        return audit, []
    tried = {"none": case.guess, **predictions}
    code = recommend.watched(case, positive)
    audit = replace(
        audit,
        fixes=[recommend.assess(name, case, codes, positive) for name, codes in tried.items()],
        recall_of=None if code is None else case.classes[code],
    )
    return audit, recommend.removing(audit, case, predictions)


def _with_parts(
    audit: Findings, case: Case, linear: Linear | None, best: Codes | None, positive: int
) -> Findings:
    if linear:
        audit = replace(audit, **parts.offset_part(case, linear, positive))
    if best is None or case.scores is None:
        return audit
    audit = replace(audit, **parts.threshold_part(audit, float(case.biases(best)[positive])))
    present = np.unique(case.truth)
    if len(present) > 2:
        return audit
    lead = case.scores[:, positive] - case.scores[:, present[present != positive][0]]
    return replace(audit, **parts.bayes_part(case.truth == positive, lead, case.weight))
