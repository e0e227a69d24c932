"""The audit of a file's columns, and its report in each form that `fwba audit` gives."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from fwba_jax._audit import report
from fwba_jax._audit.data import AuditData, logits_by_label, prepare
from fwba_jax._audit.formatting import Section, points, quoted, section_text, shown, signed
from fwba_jax._audit.intervals import Interval, least_size, paired_change, z_for
from fwba_jax._audit.model_facts import ModelFacts
from fwba_jax._audit.pipeline import run_audit
from fwba_jax._audit.result import FORMAT, Audit
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.inputs import Inputs


class Pair(NamedTuple):
    """Two models compared: the `second` less the `first`, on the `rows` that both predict."""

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
    """One audit, whose name is empty; or one for each column of predictions, compared in pairs."""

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
        """A sentence that names the biases significantly over `max_bias`, if there are any."""
        over = [
            f"{f'{quoted(name)} on ' * bool(name)}{quoted(flag.label)}"
            f"{f' among {quoted(flag.group)}' * bool(flag.by)}, at {points(flag.bias)}"
            for name, audit in self.audits.items()
            for flag in audit.flags
            if least_size(flag.bias_interval) > max_bias
        ]
        return f"Significantly over --max-bias: {'; '.join(over[:10])}." if over else None


def audit_table(inputs: Inputs, *, model: str, ignore: Sequence[str], coefficients: bool) -> Report:
    """Audit the predictions or scores. With neither, train `model` on the other columns."""
    if not inputs.predictions and inputs.scores is None:
        from fwba_jax._audit.cross_validation import audit_by_training  # slow to import

        audit, saved = audit_by_training(inputs, model, ignore, saves=coefficients)
        return Report({"": audit}, coefficients=saved)
    audits, data, positive = dict[str, Audit](), dict[str, AuditData](), inputs.positive
    logits = None if inputs.scores is None else _logits(inputs, inputs.scores)
    facts = ModelFacts(inputs.train_labels, inputs.train_groups, notes=inputs.table.notes)
    for name, predicted in inputs.predictions.items() or [("the scores", None)]:
        names = f"the column {inputs.target!r}", f"the column {name!r}"
        data[name] = prepare(inputs.y, predicted, logits, inputs.weight, names=names)
        audits[name] = run_audit(data[name], facts, inputs.groups, positive)
        positive = audits[name].positive
    if len(audits) == 1:
        return Report({"": audits[name]})
    return Report(audits, _compare_in_pairs(data, positive))


def _logits(inputs: Inputs, scores: pd.DataFrame) -> pd.DataFrame:
    predicted = next(iter(inputs.predictions.values()), None)
    score_of = inputs.positive if inputs.score_of is None else inputs.score_of
    logits = logits_by_label(scores, inputs.y, predicted, score_of)
    if scores.shape[1] == 1:
        note = f"{scores.columns[0]!r} was read as the score of {logits.columns[1]!r}."
        inputs.table.notes.append(note)
    return logits


def _compare_in_pairs(models: Mapping[str, AuditData], positive: Any) -> list[Pair]:
    """Each pair of models, with intervals that are widened to hold for all the pairs at once."""
    couples, found = list(combinations(models, 2)), []
    for names in couples:
        second, first = both = [models[name] for name in names[::-1]]
        shared, z = first.keep & second.keep, z_for(len(couples))
        if not shared.any():
            raise Mistake(f"No row has a prediction in both {names[0]!r} and {names[1]!r}.")
        right = [(m.predicted == m.truth)[shared[m.keep]] for m in both]
        said = [(m.predicted == m.classes.index(positive))[shared[m.keep]] for m in both]
        weight = first.weight[shared[first.keep]]
        bias, accuracy = (paired_change(new, old, weight, z=z) for new, old in (said, right))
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
