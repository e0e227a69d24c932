"""Fit a correction to a file's scores, and cross-validate it on the file's labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fwba_jax._correction.arguments import label_rates
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.held_out import held_out_choices
from fwba_jax._correction.offsets import class_shares, weighted_to
from fwba_jax._correction.table.decisions import Outcome, Rows, label_codes, split_rows
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Coded, codes_in
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import class_of_high_scores
from fwba_jax._io.inputs import Inputs
from fwba_jax._io.labels import label_key, match_label, match_labels
from fwba_jax._io.score_classes import name_scores, naming_odd_rows
from fwba_jax._io.scores import class_in_name

log = logging.getLogger(__name__)

_CELLS_WORTH_PROGRESS = 2_000_000
_TOP_ONLY = (
    "Each row scores only its top class, so the fix cannot know the runner-up, and sends every row "
    "that it moves to the same class. Save every class's score: in a pipeline, top_k=None."
)


def fit_table(inputs: Inputs, prior_words: Sequence[str]) -> Outcome:
    several = bool(inputs.asked.targets)
    with naming_odd_rows(inputs):
        classes, columns = _name_classes(inputs, prior_words)
    truth, strangers = label_codes(inputs.y, classes)
    if strangers:
        raise Mistake(f"There are no scores for the class {listing(strangers, 10)}.")
    predicted = label_codes(next(iter(inputs.predictions.values()), None), classes)[0]
    reading = read_scores(
        np.asarray(inputs.scores), inputs.kind, truth=truth, predicted=predicted, multilabel=several
    )
    inputs.table.notes += reading.notes
    parts = split_rows(
        inputs, reading.values, reading.kind, labels=(truth, predicted), several=several
    )
    top_label = reading.top_label or (
        len(inputs.chosen["predictions"]) == 1 and _was_spread(inputs)
    )
    warnings = [_TOP_ONLY] if not several and _has_only_top_scores(inputs) else []
    if parts[0].groups and (ungrouped := np.count_nonzero(parts[0].groups.codes < 0)):
        inputs.table.notes.append(f"Rows with no group get the common offsets: {ungrouped:,}.")
    inputs.scores = inputs.raw_scores = None  # only the logits are needed now

    prior = _parse_prior(prior_words, classes, several) if prior_words else None
    progress = log.info if reading.values.size > _CELLS_WORTH_PROGRESS else None
    common: dict[str, Any] = {"kind": reading.kind, "calibrated": True, "progress": progress}
    if several:
        fitted = []
        for rows, rate in zip(parts, label_rates(prior, classes), strict=True):
            given = {"weight": rows.weight, "groups": rows.groups, "group_scores": rows.chances}
            fitted.append(
                Correction._of_one_label(rows.logits, rows.truth, rate, **given, **common)
            )
        correction = Correction._of_labels(fitted, classes, reading.kind, columns)
    else:
        (rows,) = parts
        correction = Correction._from_logits(
            rows.logits,
            classes,
            codes=None if truth is None else rows.truth,
            shares=None if prior is None else class_shares(prior, classes, "--prior"),
            weight=rows.weight,
            groups=rows.groups,
            group_scores=rows.chances,
            columns=columns,
            **common,
        )
    each: Sequence[Any] = correction.per_label or [correction]
    for rows, own in zip(parts, each, strict=True):
        rows.decide(own)
        if truth is not None and own.prior.all():
            _cross_validate(rows, own, reweighted=prior is not None, progress=progress)
    correction = replace(
        correction,
        group_columns=list(inputs.chosen["group"]),
        _percentages=reading.were_percentages,
    )
    return Outcome(correction, parts, reading.kind, [*warnings, *correction.caveats], top_label)


def _has_only_top_scores(inputs: Inputs) -> bool:
    first_rows = np.asarray(inputs.scores)[:1000]
    return first_rows.shape[1] > 2 and np.isfinite(first_rows).sum(axis=1).max() == 1


def _was_spread(inputs: Inputs) -> bool:
    """Whether one column of top-label confidences was expanded to a score column for each class."""
    assert inputs.raw_scores is not None
    lone = len(inputs.raw_scores.names) == 1 and not inputs.raw_scores.partial
    return lone and len(inputs.score_names) > 1


def _name_classes(inputs: Inputs, prior_words: Sequence[str]) -> tuple[list[Any], list[str]]:
    """Work out a file's classes, in the order of the logits, and their score columns' names."""
    assert inputs.raw_scores is not None
    raw, given = inputs.raw_scores, inputs.asked.classes
    named = match_labels(
        [word.rpartition("=")[0] for word in prior_words if "=" in word], raw.stems
    )
    # Predictions may hold stray answers, so they name the classes only where nothing else can.
    lone = len(raw.names) == 1 and not raw.partial
    known = inputs.classes if inputs.y is not None or (lone and inputs.predictions) else named
    name_scores(inputs, known)
    assert inputs.scores is not None
    classes = inputs.scores.columns.tolist()
    if inputs.asked.targets or len(classes) > 1:
        return classes, inputs.score_names

    if len(given) == 2 or not known:
        classes = match_labels(given, known) or [0, 1]
    else:
        own = class_in_name(raw.names[0], given, known)
        # A confidence is never under a half, and is high whichever class is predicted.
        if own is None and inputs.predictions and len(known) == 2 and (raw.values < 0.499).any():
            predicted = codes_in(next(iter(inputs.predictions.values())), known)
            rising = -raw.values if inputs.kind == "losses" else raw.values
            own = class_of_high_scores(rising[:, 0], predicted, known)
        classes = known[::-1] if own == known[0] else known
    if len(set(classes)) != 2:
        raise Mistake(f"One column of scores is for two classes; got {listing(classes, 10)}.")
    inputs.table.notes.append(
        f"{raw.names[0]!r} was read as the score of {classes[1]!r}; see --classes."
    )
    return classes, raw.names


def _parse_prior(words: Sequence[str], classes: list[Any], several: bool) -> Any:
    """Parse the values of --prior into "uniform", a list of shares, or a dict by class."""

    def share(word: str) -> float:
        if isinstance(number := label_key(word.removesuffix("%")), str):
            raise Mistake(
                f"--prior takes uniform, shares such as 0.2, or CLASS=SHARE; got {word!r}."
            )
        return number / 100 if word.endswith("%") else number

    if [word.lower() for word in words] == ["uniform"]:
        return "uniform"
    pairs = [word.rpartition("=") for word in words]
    if not all(equals for _, equals, _ in pairs):
        return [share(word) for word in words]
    named = {match_label(label, classes): share(number) for label, _, number in pairs}
    if len(named) == 1 and len(classes) == 2 and not several:
        named |= {label: 1 - sum(named.values()) for label in classes if label not in named}
    return named


def _cross_validate(rows: Rows, fitted: Correction, *, reweighted: bool, progress: Any) -> None:
    """Store in `rows` the out-of-fold predictions and weights used to measure a correction."""
    usable = (rows.truth >= 0) & (rows.weight > 0)
    known = slice(None) if usable.all() else usable
    truth, weight, shares = (
        rows.truth[known],
        rows.weight[known],
        fitted.prior if reweighted else None,
    )
    rows.judged, rows.judged_weight = rows.after.copy(), rows.weight.copy()
    rows.judged_weight[known] = weighted_to(shares, truth, weight, fitted.classes)[0]
    rows.judged[known] = held_out_choices(
        rows.logits[known],
        truth,
        weight,
        shares,
        groups=rows.groups and Coded(rows.groups.codes[known], rows.groups.names),
        group_scores=None if rows.chances is None else rows.chances[known],
        units=None if rows.units is None else rows.units[known],
        start=fitted.offsets,
        progress=progress,
    )
