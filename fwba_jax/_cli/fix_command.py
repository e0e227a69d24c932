"""`fwba fix`: read a table, fit a `Correction` or apply a saved one, and write its predictions."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fwba_jax._cli import FixFlags
from fwba_jax._cli.fix_outputs import Outputs, SavedFlags, read_offsets_file
from fwba_jax._cli.fix_report import FixReport
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import held_out_choices
from fwba_jax._correction.matching import FittingRows, fitting_groups
from fwba_jax._correction.offsets import weighted_to
from fwba_jax._correction.shift import Readings
from fwba_jax._inputs.checks import Caution, Mistake, listing
from fwba_jax._inputs.class_names import label_key, match_label, match_labels, plain
from fwba_jax._inputs.labels import Codes, as_weights, coded_groups, encode
from fwba_jax._inputs.logits import Clues, LabeledLogits, code_labels
from fwba_jax._io.cells import from_values
from fwba_jax._io.inputs import Inputs, ScoreColumns, read_inputs, read_score_columns
from fwba_jax.metrics._table import Predictions


def run(path: Path, flags: FixFlags) -> None:
    """Correct the file's scores, write the table and its offsets, and print what changed."""
    estimates = [word.lower() for word in flags.prior] == ["estimate"]
    saved, saved_flags = None, SavedFlags()
    if flags.offsets:
        if flags.prior and not estimates:
            raise Mistake("--offsets are applied as they are, or with --prior estimate.")
        saved, saved_flags = Correction.load(flags.offsets), read_offsets_file(flags.offsets)[1]
        flags = _with_saved_flags(flags, saved, saved_flags)
    elif estimates:
        raise Mistake(
            "--prior estimate needs --offsets, from an earlier fwba fix with --target: labelled "
            "rows show what each class's scores look like."
        )
    outputs = Outputs(path, flags)
    inputs = read_inputs(path, flags, "keep")
    table, scores = inputs.table, inputs.scores
    if not scores:
        raise Mistake("Name the columns of scores, with --scores.")
    if table.matrix is not None:
        raise Mistake(f"{path} holds a sparse matrix X, which a table cannot keep. Leave it out.")

    if saved:
        rows = _ScoredRows(inputs, _read_later_scores(inputs, scores, saved, saved_flags))
        correction = rows.adapt(saved) if estimates else saved
    else:
        rows = _ScoredRows(inputs, _read_first_scores(inputs, scores, flags.prior))
        correction, saved_flags = rows.fit(flags.prior), _flags_to_save(inputs, rows.logits)
    # Rows that were just fitted to another prior would only be said to have moved.
    warn = rows.warn if saved else lambda _: None
    labels = correction.predict(rows.logits, **rows.given, warn=warn)
    corrected = labels if correction.per_label else code_labels(labels, correction.classes)
    report = rows.report(correction, corrected, flags)
    if saved and not estimates:  # the offsets may hold the readings of the rows that made them
        report = report._replace(readings=rows.read_shift(saved) if flags.json else None)
    added = rows.append_to_table(corrected)
    del rows, inputs, scores  # writing needs the memory
    table.notes += map(Caution, outputs.write(table, correction, saved_flags))
    columns = f"column{'s' * (len(added) > 1)} {listing(added, 3)}"
    wrote = f"Wrote {outputs.out}, with the {columns}, and {outputs.beside}."
    files = {"out": str(outputs.out), "offsets_file": str(outputs.beside), "columns": added}
    as_json = json.dumps(report.fields(flags, table.notes) | files, indent=2) if flags.json else ""
    print(as_json or report.text(flags, table.notes, wrote))


class _ScoredRows:
    """The rows of a file that have scores, as the arguments of a `Correction`'s methods.

    Attributes:
        scored: Marks these rows among the file's.
        own: The model's own predictions, beside the true labels if there are any.
        groups, chances: Frames of each row's protected groups, and of its probability of each
            group; or None.
        given: The keyword arguments that go with `logits` in `predict` and `adapt`.
    """

    def __init__(self, inputs: Inputs, logits: LabeledLogits) -> None:
        self.table, self.scored = inputs.table, np.atleast_2d(logits.best.T).min(axis=0) >= 0
        if not self.scored.any():
            raise Mistake("No row has all of its scores.")
        self.table.notes += logits.notes
        if unscored := np.count_nonzero(~self.scored):
            self.table.notes.append(f"Rows that lack a score get no prediction: {unscored:,}.")
        keep = self.scored if unscored else slice(None)  # a slice copies nothing
        groups = pd.DataFrame(inputs.groups, dtype=object) if inputs.groups else None
        names = inputs.chosen["group_scores"]
        chances = read_score_columns(self.table, names, inputs.flags).table if names else None
        truth, predicted = (
            np.full_like(logits.best, -1) if each is None else code_labels(each, logits.classes)
            for each in (inputs.y, inputs.predicted)
        )
        self.y, self.groups, self.chances, weight, units = (
            None if column is None else column[keep]
            for column in (inputs.y, groups, chances, inputs.weight, inputs.units)
        )
        self.logits = replace(logits, values=[each[keep] for each in logits.values])
        predicted = np.where(predicted >= 0, predicted, logits.best)[keep]
        weight = as_weights(weight, len(predicted))
        self.own = Predictions(logits.classes, truth[keep], predicted, weight, units)
        self.given: dict[str, Any] = (
            {"group_scores": self.chances} if names else {"groups": self.groups}
        )

    def warn(self, warning: str) -> None:
        self.table.notes.append(Caution(warning))

    def fit(self, prior: Sequence[str]) -> Correction:
        """Fit a correction to these rows, for the words of --prior if there are any."""
        logits = self.logits
        if self.groups is not None and (ungrouped := pd.isna(self.groups).any(axis=1).sum()):
            self.table.notes.append(f"Rows with no group get the common offsets: {ungrouped:,}.")
        return Correction.fit(
            logits,
            y=self.y,
            prior=_parse_prior(prior, logits) if prior else None,
            groups=self.groups,
            group_scores=self.chances,
            sample_weight=self.own.weight,
            units=self.own.units,
            warn=self.warn,
        )

    def adapt(self, saved: Correction) -> Correction:
        return saved.adapt(self.logits, **self.given, sample_weight=self.own.weight, warn=self.warn)

    def read_shift(self, saved: Correction) -> Readings | None:
        """Estimate these rows' class shares, if the saved correction and the rows allow it."""
        with suppress(Mistake):
            return saved.adapt(self.logits, sample_weight=self.own.weight, warn=str).readings
        return None

    def report(self, correction: Correction, corrected: Codes, flags: FixFlags) -> FixReport:
        """Set the `corrected` predictions beside the model's own, and beside any true labels."""
        both = self.own, replace(self.own, predicted=corrected)
        shares = [replace(each, truth=each.predicted).tally().share[0] for each in both]
        before, after = (each.split() if each.counted.any(axis=0).all() else [] for each in both)
        if before and not flags.offsets:
            for j, part in enumerate(correction.per_label or [correction]):
                logits = self.logits.values[j]
                after[j] = self._cross_validate(part, logits, after[j], bool(flags.prior))
                before[j] = replace(before[j], weight=after[j].weight)
        groups = None if self.groups is None else coded_groups(self.groups)
        return FixReport(
            correction, correction.readings, len(corrected), shares, before, after, groups
        )

    def _cross_validate(
        self, fitted: Correction, logits: np.ndarray, rows: Predictions, has_prior: bool
    ) -> Predictions:
        """Predict each labelled row from the other folds, and weight the rows to the prior."""
        if not fitted.prior.all():  # a label that no row has, or that all do
            return rows
        known, shares = rows.counted, fitted.prior if has_prior else None
        grouping = fitting_groups(self.groups, self.chances)
        labelled = FittingRows(logits, rows.truth, rows.weight, rows.units, *grouping).counted()
        predicted, weight = rows.predicted.copy(), rows.weight.copy()
        predicted[known] = held_out_choices(labelled, shares, fitted.offsets)
        if has_prior:
            weight[known] = weighted_to(fitted.prior, labelled.codes, labelled.weight)[0]
        return replace(rows, predicted=predicted, weight=weight)

    def append_to_table(self, corrected: Codes) -> list[str]:
        """Add the column of predictions, or one for each label, and return the names they got."""
        names, values = ["corrected"], self.logits.classes
        if self.logits.multilabel:
            names, values = [f"corrected_{label}" for label in values], [0, 1]
        rows = pa.array(self.scored.cumsum() - 1, mask=~self.scored)
        for name, codes in zip(names, np.atleast_2d(corrected.T), strict=True):
            while name in self.table.data.column_names:
                name += "_again"
            column = from_values(values).take(codes).take(rows)
            self.table.data = self.table.data.append_column(name, column)
        return self.table.data.column_names[-len(names) :]


def _read_first_scores(inputs: Inputs, scores: ScoreColumns, prior: Sequence[str]) -> LabeledLogits:
    """Read the scores that a correction is to be fitted to."""
    known = inputs.classes
    # Predictions may hold stray answers, so they name the classes only where nothing else can.
    if inputs.y is None and not (scores.is_lone and known):
        known = match_labels(
            [word.rpartition("=")[0] for word in prior if "=" in word], scores.stems
        )
    logits = inputs.read_logits(known, inputs.y, strict=True)
    is_top_only = scores.table[:1000].count(axis=1).max() == 1
    if is_top_only and len(logits.classes) > 2 and not logits.multilabel:
        warning = (
            "Each row scores only its top class, so the fix cannot know the runner-up, and sends "
            "every row that it moves to the same class. Save every class's score: in a pipeline, "
            "top_k=None."
        )
        inputs.table.notes.append(Caution(warning))
    return logits


def _flags_to_save(inputs: Inputs, logits: LabeledLogits) -> SavedFlags:
    typed, chosen = inputs.flags.scores, inputs.chosen
    return SavedFlags(
        scores=typed if len(typed) == 1 and "*" in typed[0] else tuple(chosen["scores"]),
        predictions=tuple(chosen["predictions"] if logits.top_label else ()),
        group_scores=tuple(chosen["group_scores"]),
        other_columns=tuple(n for n in inputs.table.data.column_names if n not in chosen["scores"]),
    )


def _parse_prior(words: Sequence[str], logits: LabeledLogits) -> Any:
    """Parse the values of --prior into "uniform", a list of shares, or a dict by class."""

    def share(word: str) -> float:
        if isinstance(number := label_key(word.removesuffix("%")), str):
            raise Mistake(
                "--prior takes uniform, shares such as 0.2, or CLASS=SHARE, with spaces between "
                f"them; got {word!r}."
            )
        return number / 100 if word.endswith("%") else number

    if [word.lower() for word in words] == ["uniform"]:
        return "uniform"
    if not all("=" in word for word in words):
        if len(shares := [*map(share, words)]) == 1 < len(logits.columns):
            raise Mistake(f"Which class has that share? Write --prior CLASS={words[0]}.")
        return shares
    pairs, classes = (word.rsplit("=", 1) for word in words), logits.classes
    named = {match_label(label, classes): share(number) for label, number in pairs}
    if len(named) == 1 and len(classes) == 2 and not logits.multilabel:
        return dict.fromkeys(classes, 1 - sum(named.values())) | named
    return named


def _with_saved_flags(flags: FixFlags, saved: Correction, saved_flags: SavedFlags) -> FixFlags:
    """Default the column flags (--scores, --group, ...) to those used in fitting the offsets."""
    if flags.target if saved.per_label else flags.targets:
        wanted = "several labels a row" if saved.per_label else "one label a row"
        raise Mistake(f"These offsets are for {wanted}; use --target{'s' * bool(saved.per_label)}.")
    if not (flags.group or flags.group_scores):
        group = () if saved_flags.group_scores else tuple(saved.group_columns)
        flags = replace(flags, group=group, group_scores=saved_flags.group_scores)
    scores = flags.scores or saved_flags.scores or tuple(saved.columns)
    return replace(flags, scores=scores, predictions=flags.predictions or saved_flags.predictions)


def _read_later_scores(
    inputs: Inputs, scores: ScoreColumns, saved: Correction, saved_flags: SavedFlags
) -> LabeledLogits:
    """Read a later file's scores for a saved correction, and warn of any class that is new."""
    flags, classes, notes = inputs.flags, saved.classes, inputs.table.notes
    if not saved.per_label:
        inputs.predictions = {name: _respell(p, classes) for name, p in inputs.predictions.items()}
    if flags.target:
        inputs.y = _respell(inputs.y, classes)
        if new := [label for label in inputs.classes if label not in classes]:
            warning = (
                f"The offsets have never seen the class {listing(new, 10)}, so they never predict "
                "it, and its rows are left out of the figures. Fit them again."
            )
            notes.append(Caution(warning))
    old = set(map(plain, chain(saved_flags.other_columns, *inputs.chosen.values())))
    new = [name for name in inputs.table.data.column_names if plain(name) not in old]
    if new and len(saved_flags.scores) > 1:  # a pattern would have matched a new class's column
        notes.append(
            f"The new column {listing(new, 10)} is ignored. If it scores a new class, that class "
            "is never predicted: fit the offsets again."
        )
    table, given = scores.completed(classes, flags.classes)
    clues = Clues(
        flags.kind,
        given,
        inputs.predicted,
        inputs.positive(classes),
        # A list's items have an order, and so have columns that were typed one by one.
        in_order=len(scores.stems) == len(flags.scores) or "0" in table or bool(saved.per_label),
        top_label=scores.is_lone and bool(saved_flags.predictions),
    )
    return saved.read(table, clues)


def _respell(labels: Any, classes: list[Any]) -> np.ndarray:
    """Spell labels as the `classes` are; leave others as they are, and missing ones as None."""
    codes, names = encode("labels", labels)
    return np.array([*match_labels(names, classes), None], object)[codes]
