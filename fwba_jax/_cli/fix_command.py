"""`fwba fix`: read a table, fit a `Correction` or apply a saved one, and write its predictions."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fwba_jax._cli import FixFlags
from fwba_jax._cli.fix_outputs import FixReport, Outputs, SavedFlags, read_offsets_file
from fwba_jax._correction.arguments import coded_groups
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import held_out_choices
from fwba_jax._correction.offsets import weighted_to
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Codes, codes_in, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import as_logits
from fwba_jax._io.cells import from_values, plain
from fwba_jax._io.inputs import (
    ClassScores,
    Inputs,
    in_label_order,
    match_scores,
    read_inputs,
    spread_confidence,
)
from fwba_jax._io.score_columns import class_in_name, classes_in_names, read_score_columns
from fwba_jax._io.spellings import label_key, match_label, match_labels, parse_numbers
from fwba_jax.metrics._table import Predictions

log = logging.getLogger(__name__)

_CELLS_WORTH_PROGRESS = 2_000_000


def run(path: Path, flags: FixFlags) -> None:
    """Correct the file's scores, write the table and its offsets, and print what changed."""
    _check_flags(flags)
    saved, saved_flags = None, SavedFlags()
    if flags.offsets:
        saved, saved_flags = Correction.load(flags.offsets), read_offsets_file(flags.offsets)[1]
        flags = _with_saved_flags(flags, saved, saved_flags)
    outputs = Outputs(path, flags)
    inputs = read_inputs(path, flags, "keep")
    table, warnings = inputs.table, list[str]()
    if not inputs.scores:
        raise Mistake("Name the columns of scores, with --scores.")
    if table.matrix is not None:
        raise Mistake(f"{path} holds a sparse matrix X, which a table cannot keep. Leave it out.")

    if saved:
        correction, rows = _apply(inputs, saved, saved_flags, bool(flags.prior), warnings)
    else:
        correction, rows, saved_flags = _fit(inputs, flags.prior, warnings)
    # Rows that were just fitted to another prior would only be said to have moved.
    labels = correction.predict(rows.scores, **rows.given, warn=(warnings if saved else []).append)
    corrected = labels if correction.per_label else codes_in(labels, correction.classes)
    report = rows.report(correction, corrected, flags)
    added = rows.append_to_table(correction, corrected)
    del rows, inputs  # writing needs the memory
    warnings += outputs.write(table, correction, saved_flags)
    columns = f"column{'s' * (len(added) > 1)} {listing(added, 3)}"
    wrote = f"Wrote {outputs.out}, with the {columns}, and {outputs.beside}."
    print(report.text(flags, warnings, table.notes, wrote))


def _check_flags(flags: FixFlags) -> None:
    estimates = [word.lower() for word in flags.prior] == ["estimate"]
    has_labels = flags.target or flags.targets
    if flags.offsets:
        if flags.prior and not estimates:
            raise Mistake("--offsets are applied as they are, or with --prior estimate.")
    elif estimates:
        raise Mistake(
            "--prior estimate needs --offsets, from an earlier fwba fix with --target: labelled "
            "rows show what each class's scores look like."
        )
    elif not (flags.prior or has_labels):
        raise Mistake("Give the true labels with --target, or their shares with --prior, or both.")
    elif flags.group and not has_labels:
        raise Mistake("--group needs --target, since the labels give each group's own rates.")
    elif flags.group_scores and not flags.group:
        raise Mistake("--group-scores needs --group too, with the true groups of these rows.")


class _ScoredTable:
    """The rows of a file that have scores, as the arguments of a `Correction`'s methods.

    Attributes:
        scored: Marks these rows among the file's.
        truth, predicted: The true and the model's own classes, as codes with -1 for none. With
            several labels a row they are matrices of 0, 1 and -1. A column that the file lacks is
            the scalar -1.
        groups, chances: Frames of each row's protected groups, and of its probability of each
            group; or None. They are spelled as the `fitted_groups` are.
        coded: The groups, crossed and coded; or None.
        given: The keyword arguments that go with `scores` in `predict` and `adapt`.
    """

    def __init__(
        self, inputs: Inputs, scores: ClassScores, scored: np.ndarray, fitted_groups: list[Any]
    ) -> None:
        if not scored.any():
            raise Mistake("No row has all of its scores.")
        self.table, self.scored = inputs.table, scored
        if unscored := np.count_nonzero(~scored):
            self.table.notes.append(f"Rows that lack a score get no prediction: {unscored:,}.")
        keep = scored if unscored else slice(None)  # a slice copies nothing
        self.scores = pd.DataFrame(scores.values[keep], columns=scores.names, copy=False)
        self.truth, self.predicted = (
            np.array(-1) if labels is None else _code_labels(labels, scores.classes)[keep]
            for labels in (inputs.y, inputs.predicted)
        )
        self.weight = np.ones(len(self.scores)) if inputs.weight is None else inputs.weight[keep]
        self.units = None if inputs.units is None else inputs.units[keep]

        # A crossed group's name is its columns' values, joined by " & ".
        known = [part for name in fitted_groups for part in (name, *str(name).split(" & "))]
        columns = {name: _respell(column[keep], known) for name, column in inputs.groups.items()}
        self.groups = pd.DataFrame(columns, dtype=object) if columns else None
        self.coded = coded_groups(self.groups) if columns else None
        self.chances = None
        if inputs.chosen["group_scores"]:
            names = fitted_groups or (self.coded.names if self.coded else [])
            self.chances = pd.DataFrame(_read_group_scores(inputs, names)[keep], columns=names)
        self.given: dict[str, Any] = {
            "groups": self.groups if self.chances is None else None,
            "group_scores": self.chances,
            "kind": inputs.flags.kind,
        }

    def report(self, correction: Correction, corrected: Codes, flags: FixFlags) -> FixReport:
        """Set the `corrected` predictions beside the model's own, and beside any true labels."""
        logits = correction.logits(self.scores, kind=self.given["kind"])
        own = np.where(self.predicted >= 0, self.predicted, logits.argmax(axis=-1).T)

        def counted(truth: Codes, predicted: Codes) -> Predictions:
            return Predictions(correction.classes, truth, predicted, self.weight, self.units)

        shares = [counted(each, each).tally().share[0] for each in (own, corrected)]
        before, after = [], []
        if self.truth.ndim and (self.weight @ (self.truth >= 0)).all():
            before, after = (counted(self.truth, each).split() for each in (own, corrected))
        if before and not flags.offsets:
            each_logits = logits if correction.per_label else [logits]
            for j, part in enumerate(correction.per_label or [correction]):
                after[j] = self._cross_validate(part, each_logits[j], after[j], bool(flags.prior))
                before[j] = replace(before[j], weight=after[j].weight)
        return FixReport(correction, len(own), shares, before, after, self.coded)

    def _cross_validate(
        self, fitted: Correction, logits: np.ndarray, rows: Predictions, has_prior: bool
    ) -> Predictions:
        """Predict each labelled row from the other folds, and weight the rows to the prior."""
        if not fitted.prior.all():  # a label that no row has, or that all do
            return rows
        known: Any = slice(None) if rows.counted.all() else rows.counted
        truth, shares = rows.truth[known], fitted.prior if has_prior else None
        predicted, weight = rows.predicted.copy(), rows.weight.copy()
        predicted[known] = held_out_choices(
            logits[known],
            truth,
            weight[known],
            shares,
            groups=self.coded and self.coded.subset(known),
            group_scores=None if self.chances is None else self.chances.to_numpy()[known],
            units=None if self.units is None else self.units[known],
            start=fitted.offsets,
            progress=log.info if logits.size > _CELLS_WORTH_PROGRESS else None,
        )
        weight[known] = weighted_to(shares, truth, weight[known], fitted.classes)[0]
        return replace(rows, predicted=predicted, weight=weight)

    def append_to_table(self, correction: Correction, corrected: Codes) -> list[str]:
        """Add the column of predictions, or one for each label, and return the names they got."""
        names, values = ["corrected"], correction.classes
        if correction.per_label:
            names, values = [f"corrected_{label}" for label in values], [0, 1]
        rows = pa.array(self.scored.cumsum() - 1, mask=~self.scored)
        for name, codes in zip(names, np.atleast_2d(corrected.T), strict=True):
            while name in self.table.data.column_names:
                name += "_again"
            column = from_values(values).take(codes).take(rows)
            self.table.data = self.table.data.append_column(name, column)
        return self.table.data.column_names[-len(names) :]


def _respell(labels: Any, known: Sequence[Any]) -> np.ndarray:
    """Spell labels as the `known` ones are; leave others as they are, and missing ones as None."""
    codes, names = encode("labels", labels)
    return np.array([*match_labels(names, known), None], object)[codes]


def _code_labels(labels: Any, classes: list[Any]) -> Codes:
    """Code labels by their place in `classes`, or -1. Several labels a row keep their 0 and 1."""
    if isinstance(labels, pd.DataFrame):
        return labels.fillna(-1).to_numpy(int)
    return codes_in(_respell(labels, classes), classes)


def _read_group_scores(inputs: Inputs, groups: list[Any]) -> np.ndarray:
    """Read each row's probability of being in each of the protected `groups`, in their order."""
    values, names, _ = read_score_columns(inputs.table, inputs.chosen["group_scores"], inputs.flags)
    if len(names) == 1 and len(groups) == 2:
        found = groups[::-1] if class_in_name(min(names), groups) == groups[0] else groups
        inputs.table.notes.append(f"{listing(names)} was read as the chance of {found[1]!r}.")
        values = np.hstack([1 - values, values])
    elif set(found := classes_in_names(names, groups)) != set(groups):
        raise Mistake(
            f"--group-scores needs a column named after each group: {listing(groups, 10)}. Got "
            f"{listing(names, 10)}."
        )
    return values[:, list(map(found.index, groups))]


def _fit(
    inputs: Inputs, prior: Sequence[str], warnings: list[str]
) -> tuple[Correction, _ScoredTable, SavedFlags]:
    """Fit a correction to a file. Also return its scored rows, and the flags for later files."""
    assert inputs.scores
    flags, chosen, several = inputs.flags, inputs.chosen, bool(inputs.flags.targets)
    known = inputs.classes
    # Predictions may hold stray answers, so they name the classes only where nothing else can.
    if inputs.y is None and not (inputs.scores.is_lone and known):
        named = [word.rpartition("=")[0] for word in prior if "=" in word]
        known = match_labels(named, inputs.scores.names.values())
    scores = match_scores(inputs, known, several=several)
    truth, predicted = (
        None if labels is None else _code_labels(labels, scores.classes)
        for labels in (inputs.y, inputs.predicted)
    )
    # The predictions may show what kind the scores are, and `fit` does not take them.
    values, kind, notes, _ = read_scores(
        scores.values, flags.kind, truth=truth, predicted=predicted, multilabel=several
    )
    inputs.table.notes += notes
    scored = ~np.isnan(values.max(1)) if several else np.isfinite(as_logits(values, kind).max(1))
    rows = _ScoredTable(inputs, scores, scored, [])
    if not several and len(scores.classes) > 2 and rows.scores[:1000].count(axis=1).max() == 1:
        warnings.append(
            "Each row scores only its top class, so the fix cannot know the runner-up, and sends "
            "every row that it moves to the same class. Save every class's score: in a pipeline, "
            "top_k=None."
        )
    if rows.coded and (ungrouped := np.count_nonzero(rows.coded.codes < 0)):
        inputs.table.notes.append(f"Rows with no group get the common offsets: {ungrouped:,}.")
    correction = Correction.fit(
        rows.scores,
        y=None if truth is None else np.asarray(inputs.y)[rows.scored],
        prior=_parse_prior(prior, scores.classes, several) if prior else None,
        groups=rows.groups,
        group_scores=rows.chances,
        sample_weight=rows.weight,
        kind=kind,
        classes=scores.classes,
        warn=lambda _: None,  # its cautions are among the notes, and its caveats are below
    )
    warnings += correction.caveats
    is_pattern = len(flags.scores) == 1 and "*" in flags.scores[0]
    saved_flags = SavedFlags(
        scores=flags.scores if is_pattern else tuple(chosen["scores"]),
        predictions=tuple(chosen["predictions"] if scores.top_label else ()),
        group_scores=tuple(chosen["group_scores"]),
        other_columns=tuple(n for n in rows.table.data.column_names if n not in chosen["scores"]),
    )
    return correction, rows, saved_flags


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
    if not all("=" in word for word in words):
        return list(map(share, words))
    pairs = (word.rsplit("=", 1) for word in words)
    named = {match_label(label, classes): share(number) for label, number in pairs}
    if len(named) == 1 and len(classes) == 2 and not several:
        return dict.fromkeys(classes, 1 - sum(named.values())) | named
    return named


def _with_saved_flags(flags: FixFlags, saved: Correction, saved_flags: SavedFlags) -> FixFlags:
    """Default the column flags (--scores, --group, ...) to those used in fitting the offsets."""
    if flags.target if saved.per_label else flags.targets:
        wanted = "several labels a row" if saved.per_label else "one label a row"
        raise Mistake(f"These offsets are for {wanted}; use --target{'s' * bool(saved.per_label)}.")
    if flags.group_scores and not saved.infers_groups:
        raise Mistake("These offsets were fitted without --group-scores; leave it out.")
    if not (flags.group or flags.group_scores):
        group = () if saved_flags.group_scores else tuple(saved.group_columns)
        flags = replace(flags, group=group, group_scores=saved_flags.group_scores)
    if saved.groups and not (flags.group or flags.group_scores):
        raise Mistake("These offsets differ by group. Name the groups' columns, with --group.")
    scores = flags.scores or saved_flags.scores or tuple(saved.columns)
    return replace(flags, scores=scores, predictions=flags.predictions or saved_flags.predictions)


def _apply(
    inputs: Inputs, saved: Correction, saved_flags: SavedFlags, adapts: bool, warnings: list[str]
) -> tuple[Correction, _ScoredTable]:
    """Match a later file to a saved correction. If it `adapts`, estimate these rows' prior."""
    classes = saved.classes
    inputs.predictions = {
        name: _respell(labels, classes)
        for name, labels in inputs.predictions.items()
        if not saved.per_label
    }
    values, names, found, top_label = _match_later_scores(inputs, saved, saved_flags)
    unseen = [name for name, label in zip(names, found, strict=False) if label not in classes]
    if len(saved_flags.scores) > 1:  # a pattern would have matched a new class's column itself
        unseen += _new_fractional_columns(inputs, saved_flags)
    if unseen:
        warnings.append(
            f"The offsets have never seen {listing(unseen, 10)}, which is ignored. If it scores a "
            "new class, that class is never predicted: fit the offsets again."
        )
    if targets := inputs.chosen["targets"]:
        inputs.y = inputs.y.iloc[:, in_label_order(inputs, "--targets", targets, classes)]
    elif inputs.y is not None and (new := {*match_labels(inputs.classes, classes)} - {*classes}):
        warnings.append(
            f"The offsets have never seen the class {listing(sorted(new, key=str), 10)}, so they "
            "never predict it, and its rows are left out of the figures. Fit them again."
        )
    if top_label:
        inputs.flags = replace(inputs.flags, kind="probabilities")

    if found != classes:
        values = values[:, list(map(found.index, classes))]
    width = values.shape[1]
    names = saved.columns if len(saved.columns) == width else list(map(str, classes[-width:]))
    logits = saved.logits(pd.DataFrame(values, columns=names, copy=False), kind=inputs.flags.kind)
    scored = np.isfinite(np.atleast_2d(logits.max(axis=-1)).min(axis=0))
    rows = _ScoredTable(inputs, ClassScores(values, names, classes), scored, saved.groups)
    if adapts:
        saved = saved.adapt(
            rows.scores, **rows.given, sample_weight=rows.weight, warn=warnings.append
        )
    return saved, rows


def _match_later_scores(inputs: Inputs, saved: Correction, saved_flags: SavedFlags) -> ClassScores:
    """Find the classes of a later file's scores, and refuse a lone score of another class.

    A column with a fitted name has that column's class. Others are read as in fitting. But if no
    name shows a class, a list's items, or columns typed one by one, are in the fitted order.
    """
    assert inputs.scores
    flags, names, classes = inputs.flags, inputs.scores.names, saved.classes
    if saved_flags.predictions and inputs.scores.is_lone:
        return spread_confidence(inputs, classes)
    given, in_names = list[Any](), classes_in_names(names, classes)
    class_of = dict(zip(map(plain, saved.columns[::-1]), classes[::-1], strict=False))
    is_ordered = len(names) == len(flags.scores) or "0" in names
    if class_of.keys() & map(plain, names):
        given = list(map(class_of.get, map(plain, names), in_names))
    elif is_ordered and len(names) == len(classes) and set(in_names).isdisjoint(classes):
        given = classes
    flags = replace(
        flags,
        classes=flags.classes or tuple(map(str, given)),
        positive=str(classes[-1]),
        kind=flags.kind or saved.kind,
    )
    scores = match_scores(replace(inputs, flags=flags), classes, several=bool(saved.per_label))
    if len(scores.names) < len(classes) and (scores.classes != classes or saved.columns[1:]):
        raise Mistake(
            f"{scores.names[0]!r} is the score of {scores.classes[-1]!r} alone, and the offsets "
            f"are for {listing(saved.columns or classes[1:], 10)}. Give the same scores, or fit "
            "the offsets again."
        )
    return scores


def _new_fractional_columns(inputs: Inputs, saved_flags: SavedFlags) -> list[str]:
    """Find the columns of fractions that no flag names, and that the fitted file did not have."""
    table, new = inputs.table, []
    old = {
        plain(n) for names in (*inputs.chosen.values(), saved_flags.other_columns) for n in names
    }
    for name in table.data.column_names:
        if plain(name) not in old:
            with suppress(Mistake, KeyError):  # it does not hold numbers
                values = parse_numbers({name: table.data[name]}, inputs.flags, table.separator)[
                    name
                ]
                new += [name] * (values > np.floor(values)).any().item()
    return new
