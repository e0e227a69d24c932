"""What `fwba fix` prints: what the correction does to the rows, as text or as fields."""

import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fwba_jax._audit.findings import defined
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
from fwba_jax._correction.shift import Readings
from fwba_jax._correction.storage import as_plain
from fwba_jax._inputs.checks import Caution, shorten, typed_flag
from fwba_jax._inputs.labels import Coded
from fwba_jax.metrics._table import Predictions, Tally, macro_mean

_MOST_GROUPS = 200
_LARGE_LOSS = 0.1  # of recall


class FixReport(NamedTuple):
    """What a correction does to the rows of a file that have scores.

    Attributes:
        readings: The estimates of these rows' class shares, if they were asked for.
        shares: Each class's share of the model's own predictions, and of the corrected ones.
        before, after: Those predictions beside the true labels, for the one target or for each of
            several labels a row; empty if there are no labels. After a fit, they are
            cross-validated and weighted to the prior.
    """

    correction: Correction
    readings: Readings | None
    rows: int
    shares: list[np.ndarray]
    before: list[Predictions]
    after: list[Predictions]
    groups: Coded | None

    def text(self, flags: FixFlags, notes: list[str], last: str) -> str:
        """Write the cautions, the tables under the other `notes`, the findings, and `last`."""
        wrap = textwrap.TextWrapper(WIDTH, break_on_hyphens=False, break_long_words=False).fill
        cautions = dict.fromkeys(note for note in notes if isinstance(note, Caution))
        blocks = [wrap(shorten(shown(f"Warning: {caution}"), 1000)) for caution in cautions]
        notes = [shown(note) for note in notes if note not in cautions]
        if self.before and flags.prior and not flags.offsets:
            notes.append(
                "The predicted and corrected shares are those of this file's rows. They will "
                "equal your prior only on data whose classes really occur in those shares. The "
                "false positives are for such data: they weight this file's rows to your prior."
            )
        blocks.append(section_text(self._shares_section(notes)))
        if self.before and self.groups:
            blocks.append(section_text(self._groups_section(self.groups), _MOST_GROUPS))
        findings = [*self._effects(flags), *self._assumptions(flags), last]
        return "\n\n".join([*blocks, "\n".join(wrap(shown(each)) for each in findings)])

    def fields(self, flags: FixFlags, notes: list[str]) -> dict[str, Any]:
        """What `text` says, as plain values. Each list has an entry for each class or group."""
        correction, readings = self.correction, self.readings
        fields: dict[str, Any] = {
            "rows": self.rows,
            "classes": correction.classes,
            "prior": correction.prior,
            "offsets": correction.offsets,
            "predicted": self.shares[0],
            "corrected": self.shares[1],
            "readings": readings,
            "warnings": list(dict.fromkeys(note for note in notes if isinstance(note, Caution))),
            "notes": [note for note in notes if not isinstance(note, Caution)],
            "findings": [*self._effects(flags), *self._assumptions(flags)],
        }
        for key, problems in (("before", self.before), ("after", self.after)) * bool(self.before):
            right = np.mean([problem.accuracy()[0] for problem in problems])
            fields[key] = {"accuracy": right, **_figures(self._tally(problems), 0)}
            if self.groups:
                by_group = self._tally(problems, self.groups)
                each = enumerate(map(str, by_group.groups))
                fields[key]["groups"] = {name: _figures(by_group, code) for code, name in each}
        return as_plain(fields)

    def _tallies(self, groups: Coded | None = None) -> list[Tally]:
        """Count the table before the correction, and after it."""
        return [self._tally(problems, groups) for problems in (self.before, self.after)]

    def _tally(self, problems: list[Predictions], groups: Coded | None = None) -> Tally:
        # Each label is counted alone, since its rows are weighted to its own prior.
        tallies, correction = [problem.tally(groups) for problem in problems], self.correction
        return Tally.join(correction.classes, tallies) if correction.per_label else tallies[0]

    def _shares_section(self, paragraphs: list[str]) -> Section:
        correction, (was, now) = self.correction, self.shares
        columns = {
            "label" if correction.per_label else "class": map(shown, correction.classes),
            "prior": map(percent, correction.prior),
            "predicted": map(percent, was),
            "corrected": map(percent, now),
            "offset to logit": map("{:+z.3f}".format, correction.offsets),
        }
        if found := self.readings:
            columns["by EM"] = map(percent, found.em, found.em_interval.tolist())
            means = found.mean_probability, found.mean_probability_interval.tolist()
            columns["mean probability"] = map(percent, *means)
        if self.before:
            columns["recall"] = map(_change, *(tally.recall[0] for tally in self._tallies()))
            false_positives = (tally.false_positives[0] for tally in self._tallies())
            columns["false positives"] = map("{:,.0f} to {:,.0f}".format, *false_positives)
        rows = list(zip(*columns.values(), strict=True))
        if len(rows) > MOST_ROWS:
            rows = [rows[place] for place in np.argsort(-np.abs(now - was), stable=True)]
            paragraphs.append("Those that change most come first.")
        what = "labels' rates in" if correction.per_label else "classes' shares of"
        return Section(f"The {what} {self.rows:,} rows", paragraphs, list(columns), rows)

    def _groups_section(self, groups: Coded) -> Section:
        classes, tallies = self.correction.classes, self._tallies(groups)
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
        if not (flags.offsets or correction.offsets.any() or correction.group_offsets.any()):
            yield "These rows show no bias beyond chance, so the offsets are zero."
        at_prior = ", at the prior that you gave" if flags.prior else ""
        how = (
            ""
            if flags.offsets
            else " That was measured on rows that the offsets were not fitted to, by "
            f"cross-validation{at_prior}."
        )
        if correction.per_label:
            yield (
                f"The sizes of the labels' biases add up to {100 * was.mean_bias():.1f} points "
                f"before, and {100 * now.mean_bias():.1f} after. Macro F1 goes from "
                f"{_change(*macro_mean(was.f1), *macro_mean(now.f1))}.{how}"
            )
        else:
            (before,), (after,) = self.before, self.after
            yield (
                f"Accuracy goes from {_change(before.accuracy()[0], after.accuracy()[0])}, a "
                f"change of {signed(*after.accuracy_change(before))} points, with its 95% "
                f"interval.{how}"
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
                "The shares were estimated from the scores in two ways, with 95% intervals. EM "
                "(expectation maximization) assumes that only the classes' shares have changed. "
                "The mean probability assumes that a score still stands for the same "
                "probability. The offsets follow EM only if the scores look like a mix of the "
                "old classes, and the move is beyond chance."
            )
        elif flags.prior and not self.before:
            yield (
                "With no labels, nothing here can check the prior that you gave. If it is "
                "wrong by 10 points, the predictions have a bias of 10 points, and may lose as "
                "much accuracy."
            )
        elif not (flags.offsets or flags.prior):
            is_pair = len(classes) == 2 and not flags.targets
            example = typed_flag("prior", f"{classes[-1] if is_pair else 'CLASS'}=0.05")
            yield (
                "The fix assumes that this file's shares of the classes are those that the model "
                "will meet. If they are not, as in a balanced or enriched test set, it can cost "
                f"much accuracy: give the real ones, as in {example}."
            )
        if self.correction.groups:
            yield (
                "Each group is predicted at its own rates. That removes what the model adds to the "
                "gaps between groups, and keeps the data's own gaps: it is not demographic parity. "
                "Deciding by a protected attribute, known or inferred, may be unlawful in some "
                "uses, such as hiring."
            )


def _figures(tally: Tally, group: int) -> dict[str, Any]:
    names = "bias", "recall", "false_positives"
    return {name: list(map(defined, getattr(tally, name)[group])) for name in names}


def _change(was: float, now: float) -> str:
    return "undefined" if np.isnan(was) else f"{percent(was)} to {percent(now)}"
