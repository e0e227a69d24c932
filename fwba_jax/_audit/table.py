"""The audit of a file's columns, and its report in each form that `fwba audit` gives."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from fwba_jax._audit import report
from fwba_jax._audit.api import run_audit
from fwba_jax._audit.data import AuditData, AuditInput, prepare
from fwba_jax._audit.formatting import Section, quoted, section_text, shown, signed
from fwba_jax._audit.report import FORMAT, Audit
from fwba_jax._audit.verdict import gate_failures, headline, measure
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.features import features
from fwba_jax._io.files import to_csv
from fwba_jax._io.inputs import Inputs
from fwba_jax._io.table import column_name
from fwba_jax.metrics._intervals import Interval, paired_change, z_for
from fwba_jax.metrics._table import Predictions


class Pair(NamedTuple):
    """Bias and accuracy of model `second` minus those of `first`, on `rows` that both predict."""

    first: str
    second: str
    rows: int
    label: object  # the class that the bias is toward
    bias_change: float
    bias_change_interval: Interval
    accuracy_change: float
    accuracy_change_interval: Interval


@dataclass(frozen=True)
class Report:
    """The result of `fwba audit`: an audit per prediction column, and their pairwise comparisons.

    A lone audit has the name "".
    """

    audits: dict[str, Audit]
    pairs: Sequence[Pair] = ()
    coefficients: str | None = None

    def text(self) -> str:
        if not self.pairs:
            return str(self.audits[""])
        each = [f"===== {quoted(name)} =====\n\n{audit}" for name, audit in self.audits.items()]
        return "\n\n".join([*each, section_text(_comparison(self.pairs))])

    def json(self) -> str:
        if not self.pairs:
            return self.audits[""].to_json()
        each = {name: audit.to_dict() for name, audit in self.audits.items()}
        whole = {"format": FORMAT, "audits": each, "pairs": list(map(Pair._asdict, self.pairs))}
        return json.dumps(whole, indent=2, default=str, allow_nan=False)

    def page(self) -> str:
        return report.page(self.audits, _comparison(self.pairs) if self.pairs else None)

    def gate_failure(self, max_bias: float) -> str | None:
        """Say why a bias is, or in the unusable rows could be, over `max_bias`; else None."""
        over, unseen = list[str](), list[str]()
        for name, audit in self.audits.items():
            large, hidden = gate_failures(audit, max_bias)
            over += [f"{quoted(name)} on " * bool(name) + each for each in large]
            unseen += [f"in {quoted(name)}, " * bool(name) + each for each in hidden]
        reasons = {"Significantly over --max-bias": over, "--max-bias cannot be checked": unseen}
        said = [f"{lead}: {'; '.join(found[:10])}." for lead, found in reasons.items() if found]
        return " ".join(said) or None


def audit_table(inputs: Inputs, *, model: str, ignore: Sequence[str], coefficients: bool) -> Report:
    """Audit a file's predictions or scores. With neither, train `model` on its other columns."""
    table, target = inputs.table, f"the column {inputs.target!r}"
    given = AuditInput(
        inputs.y,
        None,
        inputs.scores,
        inputs.groups,
        inputs.positive,
        None,
        inputs.weight,
        inputs.train_labels,
        inputs.train_groups,
        inputs.units,
        inputs.kind,
        inputs.score_of,
        (target, "the scores"),
    )
    if not inputs.predictions and inputs.scores is None:
        from fwba_jax._audit.cross_validation import audit_by_training  # slow to import

        unused = [*ignore, *inputs.chosen["weights"], *inputs.chosen["unit"]]
        skip = {inputs.target, *(column_name(name, list(table.columns)) for name in unused)}
        encoded = features(
            table, pd.notna(inputs.y), skip, inputs.asked.missing, inputs.asked.decimal
        )
        audit, saved = audit_by_training(
            given, encoded, model, notes=table.notes, saves=coefficients
        )
        return Report({"": audit}, coefficients=None if saved is None else to_csv(saved))

    audits, models = dict[str, Audit](), dict[str, Predictions]()
    for name, predicted in inputs.predictions.items() or [("the scores", None)]:
        given = replace(given, y_pred=predicted, names=(target, f"the column {name!r}"))
        data = prepare(given)
        commands = _fix_commands(inputs, data)
        audit = run_audit(data, table.notes, commands)
        audits[name], models[name] = (
            _unless_readings_disagree(audit, given, inputs, name),
            data.predictions,
        )
        given = replace(given, pos_label=audit.positive)
    if len(audits) == 1:
        return Report({"": audits[name]})
    return Report(audits, _compare_in_pairs(models, audit.positive))


def _fix_commands(inputs: Inputs, data: AuditData) -> dict[str, str]:
    """Write the `fwba fix` line of each fix of the scores, and note how a lone score was read."""
    read, words = data.reading, inputs.fix_command
    if read is None or inputs.scores is None:
        return {}
    if read.lone_class is not None and not read.is_top_label:
        data.notes.append(
            f"{inputs.scores.columns[0]!r} was read as the score of {read.lone_class!r}."
        )
    if inputs.predictions and "--predictions" not in words and not inputs.kind:
        words = [*words, "--kind", read.kind]  # the predictions may be what showed it
    out = "fixed-again.csv" if words[2].endswith("fixed.csv") else "fixed.csv"
    extra = {"match-prior": [], "match-groups": ["--group", *inputs.typed_groups]}
    return {name: shlex.join([*words, *more, "--out", out]) for name, more in extra.items()}


def _unless_readings_disagree(audit: Audit, given: AuditInput, inputs: Inputs, name: str) -> Audit:
    """Withhold an audit's verdict if it depends on whether a value such as NA is a real label."""
    other = inputs.other_reading
    if other is None or name not in other.predictions:
        return audit
    try:
        theirs = measure(
            prepare(
                replace(
                    given,
                    y_true=other.y,
                    y_pred=other.predictions[name],
                    scores=None,
                    pos_label=None,
                )
            )
        )
    except Mistake:  # then there is only one way to read the file
        return audit
    also = {(flag.label, flag.group, flag.bias > 0) for flag in theirs.flags}
    same = {(flag.label, flag.group, flag.bias > 0) for flag in audit.flags[:1]}
    if audit.is_binary:  # too many of one class is too few of the other, which may show instead
        same |= {
            (r.label, group, False)
            for own, group, _ in same
            for r in audit.classes
            if r.label != own
        }
    if same & also or not (same or also):
        return audit
    marker, neutral = other.marker, "Nothing is beyond chance."
    said = [headline(each) if each.significant else neutral for each in (audit, theirs)]
    said = [sentence[0].lower() + sentence[1:] for sentence in said]
    reason = (
        f"It depends on what {quoted(marker)} means. If it marks a missing value, {said[0]} If it "
        f"is a label, {said[1]} Say which, with --missing {marker} or with --missing ''."
    )
    return audit.without_verdict(reason)


def _compare_in_pairs(models: Mapping[str, Predictions], positive: Any) -> list[Pair]:
    """Compare each pair of models in bias and accuracy, with Bonferroni-corrected intervals."""
    couples, found = list(combinations(models, 2)), []
    for names in couples:
        second, first = both = [models[name] for name in names[::-1]]
        shared, z = first.counted & second.counted, z_for(len(couples))
        if not shared.any():
            raise Mistake(f"No row has a prediction in both {names[0]!r} and {names[1]!r}.")
        right = [m.correct[shared] for m in both]
        said = [(m.predicted == m.classes.index(positive))[shared] for m in both]
        weight, units = first.weight[shared], None if first.units is None else first.units[shared]
        bias, accuracy = (paired_change(new, old, weight, units, z) for new, old in (said, right))
        found.append(Pair(*names, len(weight), positive, *bias, *accuracy))
    return found


def _comparison(pairs: Sequence[Pair]) -> Section:
    rows = []
    for pair in pairs:
        bias = signed(pair.bias_change, pair.bias_change_interval)
        accuracy = signed(pair.accuracy_change, pair.accuracy_change_interval)
        rows.append((shown(pair.first), shown(pair.second), f"{pair.rows:,}", bias, accuracy))
    said = f"Changes are in points, on the same rows. The bias is toward {quoted(pairs[0].label)}."
    header = "from", "to", "rows", "change in bias", "change in accuracy"
    return Section("How do the models compare?", [said], header, rows)
