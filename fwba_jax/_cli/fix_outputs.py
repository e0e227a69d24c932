"""What `fwba fix` leaves: the corrected table, its offsets, and the report that it prints.

The offsets file records a checksum of itself and of each table written beside it. So a file is
known by its content, and one that the user has made or edited is never overwritten.
"""

import hashlib
import json
import os
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fwba_jax._audit.formatting import (
    MOST_ROWS,
    WIDTH,
    Section,
    percent,
    quoted,
    section_text,
    shown,
    signed,
)
from fwba_jax._cli import FixFlags
from fwba_jax._correction.correction import Correction
from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import Coded
from fwba_jax._io.cells import FileTable
from fwba_jax._io.files import make_folder, reading, replacing, write_atomically
from fwba_jax._io.writers import write_table
from fwba_jax.metrics._table import Predictions, Tally, macro_mean

_MOST_GROUPS = 200
_LARGE_LOSS = 0.1  # of recall


class SavedFlags(msgspec.Struct):
    """What `fwba fix` keeps under the key "command" of an offsets file.

    Attributes:
        scores, predictions, group_scores: The flags with which to read a later file.
        other_columns: The fitted file's columns that were not scores.
        digests: Checksums of the correction, then of the tables written beside it.
    """

    scores: tuple[str, ...] = ()
    predictions: tuple[str, ...] = ()
    group_scores: tuple[str, ...] = ()
    other_columns: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()


def read_offsets_file(path: Path) -> tuple[dict[str, Any], SavedFlags]:
    """Split an offsets file into the correction's JSON and the saved flags, if it has any."""
    with reading(path):
        content = json.loads(path.read_bytes())
        try:
            return content, msgspec.convert(content.pop("command", {}), SavedFlags)
        except msgspec.ValidationError:
            raise Mistake('its "command" must hold lists of names. Undo any edit to it.') from None


class Outputs:
    """The two files that `fwba fix` writes: the table `out`, and the offsets file `beside` it.

    The constructor refuses paths that must not be written, before any work is done.
    """

    def __init__(self, source: Path, flags: FixFlags) -> None:
        self.flags, self.out = flags, flags.out
        if self.out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
            raise Mistake(f"--out must be a .csv, .tsv or .parquet file; got {self.out}.")
        if _same_file(self.out, source):
            raise Mistake(f"--out is the input, {source}. Choose another file.")
        if source.resolve() in self.out.resolve().parents:
            raise Mistake(f"--out is inside the input, {source}. Choose another folder.")
        self.beside = self.out.with_suffix(".offsets.json")
        self._applies_beside = flags.offsets and _same_file(self.beside, flags.offsets)
        if self._applies_beside and flags.prior:
            raise Mistake(f"The new offsets would replace {flags.offsets}. Choose another --out.")
        self._check_ours(None)
        make_folder(self.out.parent)

    def write(self, table: FileTable, correction: Correction, saved: SavedFlags) -> list[str]:
        """Write the table and its offsets, and return any warning about the table's cells."""
        with replacing(self.out) as unfinished:
            with unfinished.open("wb") as file:
                warnings = write_table(file, self.out.suffix.lower(), table, self.flags)
                file.flush()
                os.fsync(file.fileno())
            # Again, since the work may have taken a while.
            known = self._check_ours(digest := _file_digest(unfinished))
            if self._applies_beside:  # only its list of tables changes, if it has one
                content, own = read_offsets_file(self.beside)[0], known[:1]
            else:
                content = json.loads(correction.to_json())
                own = (_json_digest(content),)
            # The offsets go first, and list the old tables too, so a killed run can be repeated.
            if own:
                saved.digests = tuple(dict.fromkeys([*own, digest, *known[1:]]))
                content["command"] = msgspec.to_builtins(saved)
                write_atomically(self.beside, json.dumps(content, indent=2) + "\n")
        return warnings

    def _check_ours(self, new_digest: str | None) -> tuple[str, ...]:
        """Refuse to replace a file whose checksum is not recorded; return those that are.

        Offsets saved from Python record none, and we leave them as they are. A table beside them is
        known to be ours only once we have made the very same again, which has the `new_digest`.
        """
        digests: tuple[str, ...] = ()
        if self.beside.exists():
            try:
                content, saved = read_offsets_file(self.beside)
            except Mistake:
                raise _not_ours(self.beside) from None
            if _json_digest(content) not in (digests := saved.digests) and not self._applies_beside:
                raise _not_ours(self.beside)
        if self._applies_beside and not digests and not new_digest:
            return digests
        ours = *digests, new_digest
        if self.out.exists() and not (self.out.is_file() and _file_digest(self.out) in ours):
            raise _not_ours(self.out)
        return digests


def _not_ours(path: Path) -> Mistake:
    return Mistake(
        f"{path} exists, and is not from fwba fix, or has been changed since. Choose another "
        "--out, or remove it."
    )


def _same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _json_digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


class FixReport(NamedTuple):
    """What a correction does to the rows of a file that have scores.

    Attributes:
        shares: Each class's share of the model's own predictions, and of the corrected ones.
        before, after: Those predictions beside the true labels, for the one target or for each of
            several labels a row; empty if there are no labels. After a fit, they are
            cross-validated and weighted to the prior.
    """

    correction: Correction
    rows: int
    shares: list[np.ndarray]
    before: list[Predictions]
    after: list[Predictions]
    groups: Coded | None

    def text(self, flags: FixFlags, notes: list[str], last: str) -> str:
        """Write the cautions, the tables under the other `notes`, the findings, and `last`."""
        wrap = textwrap.TextWrapper(WIDTH, break_on_hyphens=False, break_long_words=False).fill
        cautions = dict.fromkeys(note for note in notes if isinstance(note, Caution))
        blocks = [wrap(shown(f"Warning: {caution}")) for caution in cautions]
        notes = [shown(note) for note in notes if note not in cautions]
        if self.before and flags.prior and not flags.offsets:
            notes.append(
                "These are this file's rows as they are. The corrected shares equal the prior "
                "only on rows whose classes have that prior."
            )
        blocks.append(section_text(self._shares_section(notes)))
        if self.before and self.groups:
            blocks.append(section_text(self._groups_section(self.groups), _MOST_GROUPS))
        findings = [*self._effects(flags), *self._assumptions(flags), last]
        return "\n\n".join([*blocks, "\n".join(wrap(shown(each)) for each in findings)])

    def _tallies(self, groups: Coded | None = None) -> Iterator[Tally]:
        """Count the table before the correction, and after it."""
        for problems in (self.before, self.after):
            tallies = [problem.tally(groups) for problem in problems]
            # Each label is counted alone, since its rows are weighted to its own prior.
            labels = self.correction.classes
            yield Tally.join(labels, tallies) if self.correction.per_label else tallies[0]

    def _shares_section(self, paragraphs: list[str]) -> Section:
        correction, (was, now) = self.correction, self.shares
        intervals: Any = correction.prior_interval
        intervals = [None] * len(was) if intervals is None else intervals.tolist()
        columns = {
            "label" if correction.per_label else "class": map(shown, correction.classes),
            "prior": map(percent, correction.prior, intervals),
            "predicted": map(percent, was),
            "corrected": map(percent, now),
            "offset": map("{:+z.3f}".format, correction.offsets),
        }
        if self.before:
            columns["recall"] = map(_change, *(tally.recall[0] for tally in self._tallies()))
        rows = list(zip(*columns.values(), strict=True))
        if len(rows) > MOST_ROWS:
            rows = [rows[place] for place in np.argsort(-np.abs(now - was), stable=True)]
            paragraphs.append("Those that change most come first.")
        what = "labels' rates in" if correction.per_label else "classes' shares of"
        return Section(f"The {what} {self.rows:,} rows", paragraphs, list(columns), rows)

    def _groups_section(self, groups: Coded) -> Section:
        classes, tallies = self.correction.classes, list(self._tallies(groups))
        if tallies[0].is_binary:
            meaning = f"The bias is toward {quoted(classes[1])}, in points."
            biases = [map(signed, tally.bias[:, 1]) for tally in tallies]
            recalls = {
                f"recall of {shown(classes[code])}": [tally.recall[:, code] for tally in tallies]
                for code in (1, 0)
            }
        else:
            meaning = "The bias is the total over all classes, in points; the recall is their mean."
            biases = [map("{:.1f}".format, 100 * tally.total_bias()) for tally in tallies]
            recalls = {"recall": [macro_mean(tally.recall) for tally in tallies]}
        sizes = np.bincount(groups.codes + 1, minlength=len(groups.names) + 1)[1:]
        bias = np.where(tallies[0].total.any(1), [*map("{} to {}".format, *biases)], "undefined")
        changes = (map(_change, *each) for each in recalls.values())
        rows = zip(map(shown, groups.names), map("{:,}".format, sizes), bias, *changes, strict=True)
        header = ["group", "rows", "bias", *recalls]
        return Section("Each group, before and after", [meaning], header, list(rows))

    def _effects(self, flags: FixFlags) -> Iterator[str]:
        """Say what the correction gains or costs on the labelled rows."""
        correction = self.correction
        if not self.before:
            return
        was, now = self._tallies()
        at_prior = ", at the prior that you gave" if flags.prior else ""
        how = "" if flags.offsets else f" That is cross-validated{at_prior}."
        if correction.per_label:
            yield (
                f"The sizes of the labels' biases add up to {100 * was.mean_bias():.1f} points "
                f"before, and {100 * now.mean_bias():.1f} after. Macro F1 goes from "
                f"{_change(*macro_mean(was.f1), *macro_mean(now.f1))}.{how}"
            )
        else:
            (before,), (after,) = self.before, self.after
            yield (
                f"Accuracy goes from {_change(before.accuracy()[0], after.accuracy()[0])}: "
                f"{signed(*after.accuracy_change(before))} points, at 95%.{how}"
            )
        is_rare = correction.prior < 0.5 / len(self.before[0].classes)
        lost = np.nan_to_num(was.recall - now.recall)[0] * is_rare
        if lost[worst := lost.argmax()] >= _LARGE_LOSS:
            yield (
                f"The recall of {quoted(correction.classes[worst])} falls from "
                f"{_change(was.recall[0, worst], now.recall[0, worst])}. If the model "
                "over-predicts it on purpose, as a screening test does, keep the model's own "
                "predictions."
            )

    def _assumptions(self, flags: FixFlags) -> Iterator[str]:
        classes = self.correction.classes
        if flags.offsets and flags.prior:
            yield (
                "The prior was estimated from these rows' scores, with a 95% interval. That "
                "assumes that each class looks as it did when the offsets were fitted, and that "
                "only the shares have moved."
            )
        elif flags.prior and not self.before:
            yield (
                "With no labels, the prior is your claim, and nothing here can check it. If it is "
                "wrong by 10 points, the predictions have a bias of 10 points, and may lose as "
                "much accuracy."
            )
        elif not (flags.offsets or flags.prior):
            is_pair = len(classes) == 2 and not flags.targets
            example = shlex.quote(f"{classes[-1]}=0.05") if is_pair else "CLASS=SHARE for each"
            yield (
                "The fix assumes that this file's shares of the classes are those that the model "
                "will meet. If they are not, as in a balanced or enriched test set, it can cost "
                f"much accuracy: give the real ones, as in --prior {example}."
            )
        if self.correction.groups:
            yield (
                "Each group is predicted at its own rates. That removes what the model adds to the "
                "gaps between groups, and keeps the data's own gaps: it is not demographic parity. "
                "Deciding by a protected attribute, known or inferred, may be unlawful in some "
                "uses, such as hiring."
            )


def _change(was: float, now: float) -> str:
    return "undefined" if np.isnan(was) else f"{percent(was)} to {percent(now)}"
