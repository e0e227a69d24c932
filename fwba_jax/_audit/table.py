"""The audit of a file's columns, and its report in each form that `fwba audit` gives."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from fwba_jax._audit import report
from fwba_jax._audit.commands import shell_commands
from fwba_jax._audit.data import AuditData, prepare
from fwba_jax._audit.formatting import Section, quoted, section_text, shown, signed
from fwba_jax._audit.gate import gate_failures
from fwba_jax._audit.groups import groupings
from fwba_jax._audit.intervals import Interval, paired_change, z_for
from fwba_jax._audit.measure import measure
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.multilabel import audit_labels
from fwba_jax._audit.pipeline import run_audit
from fwba_jax._audit.report.verdict import headline
from fwba_jax._audit.result import FORMAT, Audit
from fwba_jax._audit.scores import logits_by_label
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.inputs import Inputs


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
    if not inputs.predictions and inputs.scores is None:
        from fwba_jax._audit.cross_validation import audit_by_training  # slow to import

        audit, saved = audit_by_training(inputs, model, ignore, saves=coefficients)
        return Report({"": audit}, coefficients=saved)
    facts = ModelFacts(inputs.train_labels, inputs.train_groups, notes=inputs.table.notes)
    first, logits = next(iter(inputs.predictions.values()), None), None
    if isinstance(inputs.y, pd.DataFrame):
        if inputs.scores is not None:
            facts = replace(facts, commands=shell_commands(inputs.fix_command, inputs.typed_groups))
        rows = inputs.groups, inputs.positive, inputs.weight, inputs.units
        return Report({"": audit_labels(inputs.y, first, inputs.scores, inputs.kind, facts, *rows)})
    if inputs.scores is not None:
        logits, facts = _read_scores(inputs, inputs.scores, first, facts)

    audits, data, positive = dict[str, Audit](), dict[str, AuditData](), inputs.positive
    for name, predicted in inputs.predictions.items() or [("the scores", None)]:
        names = f"the column {inputs.target!r}", f"the column {name!r}"
        data[name] = prepare(inputs.y, predicted, logits, inputs.weight, (), names, inputs.units)
        audit = run_audit(data[name], facts, inputs.groups, positive)
        audits[name], positive = _unless_readings_disagree(audit, inputs, name), audit.positive
    if len(audits) == 1:
        return Report({"": audits[name]})
    return Report(audits, _compare_in_pairs(data, positive))


def _read_scores(
    inputs: Inputs, scores: pd.DataFrame, predicted: Any, facts: ModelFacts
) -> tuple[pd.DataFrame, ModelFacts]:
    """Convert the model scores read from a file to logits, for an audit.

    Also returns `facts`, with notes on how they were read and `fwba fix` commands to correct them.
    """
    read = logits_by_label(
        scores, inputs.y, predicted, inputs.kind, inputs.positive, inputs.score_of
    )
    notes, words = [*facts.notes, *read.notes], inputs.fix_command
    if read.is_lone and not read.is_top_label:
        notes.append(f"{scores.columns[0]!r} was read as the score of {read.frame.columns[1]!r}.")
    if predicted is not None and "--predictions" not in words and not inputs.kind:
        words = [*words, "--kind", read.kind]  # the predictions may be what showed it
    commands = shell_commands(words, inputs.typed_groups)
    return read.frame, replace(facts, notes=notes, commands=commands)


def _unless_readings_disagree(audit: Audit, inputs: Inputs, name: str) -> Audit:
    """Withhold an audit's verdict if it depends on whether a value such as NA is a real label."""
    other = inputs.other_reading
    if other is None or name not in other.predictions:
        return audit
    try:
        data = prepare(other.y, other.predictions[name], None, inputs.weight, units=inputs.units)
        theirs = measure(data, groupings(inputs.groups, None, None)[0], None)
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
    undecided = dict.fromkeys(("significant", "cause", "evidence", "recommendation"))
    return replace(audit, no_verdict=reason, flags=(), fixes=[], **undecided)  # type: ignore[arg-type]


def _compare_in_pairs(models: Mapping[str, AuditData], positive: Any) -> list[Pair]:
    """Compare each pair of models in bias and accuracy, with Bonferroni-corrected intervals."""
    couples, found = list(combinations(models, 2)), []
    for names in couples:
        second, first = both = [models[name] for name in names[::-1]]
        shared, z = first.keep & second.keep, z_for(len(couples))
        if not shared.any():
            raise Mistake(f"No row has a prediction in both {names[0]!r} and {names[1]!r}.")
        right = [(m.predicted == m.truth)[shared[m.keep]] for m in both]
        said = [(m.predicted == m.classes.index(positive))[shared[m.keep]] for m in both]
        weight, units = first.weight[shared[first.keep]], first.units_of(shared[first.keep])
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
