"""The audit of a file's columns, and its report in each form that `fwba audit` gives."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from fwba_jax._audit import compare, report
from fwba_jax._audit.assemble import Known, assemble
from fwba_jax._audit.case import Case, logits_by_label, prepare
from fwba_jax._audit.intervals import least_size
from fwba_jax._audit.result import FORMAT, Audit
from fwba_jax._audit.wording import points, quoted
from fwba_jax._io.inputs import Inputs


@dataclass(frozen=True)
class Report:
    """One audit, whose name is empty; or one for each column of predictions, compared in pairs."""

    audits: dict[str, Audit]
    pairs: list[compare.Pair]
    coefficients: str | None = None

    def text(self) -> str:
        if not self.pairs:
            return str(self.audits[""])
        each = [f"===== {quoted(name)} =====\n\n{audit}" for name, audit in self.audits.items()]
        return "\n\n".join([*each, report.section_text(compare.section(self.pairs))])

    def json(self) -> str:
        if not self.pairs:
            return self.audits[""].to_json()
        each = {name: audit.to_dict() for name, audit in self.audits.items()}
        whole = {"format": FORMAT, "audits": each, "pairs": list(map(asdict, self.pairs))}
        return json.dumps(whole, indent=2, default=str, allow_nan=False)

    def page(self) -> str:
        return report.page(self.audits, compare.section(self.pairs) if self.pairs else None)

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
        return Report({"": audit}, [], saved)
    audits, cases, positive = dict[str, Audit](), dict[str, Case](), inputs.positive
    logits = None if inputs.scores is None else _logits(inputs, inputs.scores)
    known = Known(inputs.train_labels, inputs.train_groups, notes=inputs.table.notes)
    for name, predicted in inputs.predictions.items() or [("the scores", None)]:
        cases[name] = prepare(
            inputs.y,
            predicted,
            logits=logits,
            sample_weight=inputs.weight,
            names=(f"the column {inputs.target!r}", f"the column {name!r}"),
        )
        audits[name] = assemble(cases[name], known, groups=inputs.groups, pos_label=positive)
        positive = audits[name].positive
    if len(audits) == 1:
        return Report({"": audits[name]}, [])
    return Report(audits, compare.pairs(cases, positive))


def _logits(inputs: Inputs, scores: pd.DataFrame) -> pd.DataFrame:
    predicted = next(iter(inputs.predictions.values()), None)
    score_of = inputs.positive if inputs.score_of is None else inputs.score_of
    logits = logits_by_label(scores, inputs.y, predicted, score_of)
    if scores.shape[1] == 1:
        note = f"{scores.columns[0]!r} was read as the score of {logits.columns[1]!r}."
        inputs.table.notes.append(note)
    return logits
