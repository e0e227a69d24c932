"""`fwba audit`: audit a file's columns, compare its models, and print and save the result."""

import json
import logging
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fwba_jax._audit.api import run_audit
from fwba_jax._audit.data import AuditInput, prepare
from fwba_jax._audit.formatting import Section, quoted, section_text, shown, signed
from fwba_jax._audit.report import FORMAT, Audit, page
from fwba_jax._audit.verdict import gate_failures, headline, measure
from fwba_jax._cli import AuditFlags
from fwba_jax._inputs.checks import Mistake, listing, typed_flag
from fwba_jax._inputs.scores import Kind
from fwba_jax._io.cells import column_name
from fwba_jax._io.files import check_ours, make_folder, to_csv, write_atomically
from fwba_jax._io.inputs import Inputs, is_own_scores, other_reading, read_inputs
from fwba_jax._io.options import ColumnFlags
from fwba_jax.metrics._table import Interval, Predictions, paired_change, z_for

log = logging.getLogger(__name__)

# Each file that is written, and text by which to recognize one from an earlier audit.
_OUTPUTS = {
    "report.html": b"Made by fwba-jax",
    "audit.json": b'"bias_interval"',
    "coefficients.csv": b"class,feature,coefficient,if_missing",
}


class ModelPair(NamedTuple):
    """Bias and accuracy of model `second` minus those of `first`, on `rows` that both predict."""

    first: str
    second: str
    rows: int
    label: object  # the class that the bias is toward
    bias_change: float
    bias_change_interval: Interval
    accuracy_change: float
    accuracy_change_interval: Interval


def run(path: Path, flags: AuditFlags) -> None:
    """Audit the file, print and save the result, and exit with status 1 if the gate fails."""
    trains = not (flags.predictions or flags.scores or is_own_scores(path, flags))
    if not (flags.target or flags.targets):
        raise Mistake("Name the column of true labels, with --target; or several, with --targets.")
    if flags.max_bias is not None and not 0 <= flags.max_bias < 1:
        raise Mistake(f"--max-bias is a share, as 0.05 is for 5 points; got {flags.max_bias:g}.")
    if trains and (flags.train or flags.targets):
        raise Mistake("--train and --targets go with --predictions or --scores.")
    if flags.out:
        make_folder(flags.out)
        for name in list(_OUTPUTS)[: 3 if trains else 2]:
            if (flags.out / name).resolve() == path.resolve():
                raise Mistake(f"--out would overwrite the input, {path}. Choose another folder.")
            check_ours(flags.out / name, _OUTPUTS[name], flags.overwrite)

    inputs = read_inputs(path, flags, "features" if trains else "skip")
    pairs, coefficients = list[ModelPair](), None
    if trains:
        audit, coefficients = _audit_by_training(inputs, flags)
        audits = {"": audit}
    else:
        audits, pairs = _audit_columns(path, inputs)
    comparison = _comparison(pairs) if pairs else None
    if comparison:
        texts = [f"===== {quoted(name)} =====\n\n{audit}" for name, audit in audits.items()]
        text = "\n\n".join([*texts, section_text(comparison)])
        each = {name: audit.to_dict() for name, audit in audits.items()}
        whole = {"format": FORMAT, "audits": each, "pairs": list(map(ModelPair._asdict, pairs))}
        as_json = json.dumps(whole, indent=2, default=str, allow_nan=False)
    else:
        text, as_json = str(audits[""]), audits[""].to_json()
    gate, has_failed = _check_gate(audits, flags.max_bias)
    if flags.out:
        html = page(
            audits.values(), file=path.name, gate=gate, has_failed=has_failed, comparison=comparison
        )
        _save(flags.out, [html, as_json, coefficients])
    print(as_json if flags.json else text)
    if gate:
        print(gate, file=sys.stderr)
    if has_failed:
        sys.exit(1)


def _audit_input(inputs: Inputs) -> AuditInput:
    """Gather what the audits of a file share: everything but the predictions and the scores."""
    return AuditInput(
        inputs.y,
        None,
        groups=inputs.groups or None,
        pos_label=inputs.positive(inputs.classes),
        sample_weight=inputs.weight,
        units=inputs.units,
        train_labels=inputs.train_labels,
        train_groups=(inputs.trained and inputs.train_groups) or None,
        names=(f"the column {listing(inputs.chosen['target'])}", "the predictions"),
    )


def _audit_by_training(inputs: Inputs, flags: AuditFlags) -> tuple[Audit, str | None]:
    """Train a model on the other columns and audit it. With --out, also give its coefficients."""
    from fwba_jax._audit.cross_validation import audit_by_training  # slow to import
    from fwba_jax._io.features import encode_features

    table, chosen = inputs.table, inputs.chosen
    ignored = [column_name(name, table.data.column_names) for name in flags.ignore]
    skip = {*ignored, *chosen["target"], *chosen["weights"], *chosen["unit"]}
    features = encode_features(table, pd.notna(inputs.y), skip, flags)
    audit, coefficients = audit_by_training(
        _audit_input(inputs), features, flags.model, notes=table.notes, saves=bool(flags.out)
    )
    return audit, None if coefficients is None else to_csv(coefficients)


def _audit_columns(path: Path, inputs: Inputs) -> tuple[dict[str, Audit], list[ModelPair]]:
    """Audit each column of predictions, or else the scores. A lone audit has the name ""."""
    given, doubt, logits, command = _audit_input(inputs), other_reading(inputs), None, None
    if inputs.scores:
        # Scores that agree with the predictions are in no doubt, even if the model is a bad one.
        logits = inputs.read_logits(inputs.classes, None if inputs.predictions else inputs.y)
        command = partial(_write_fix_line, path, inputs.flags, logits.kind)
        inputs.table.data = pa.table({})  # a wide table is as large as its scores
        pa.default_memory_pool().release_unused()

    audits, models = {}, {}
    for name, predicted in inputs.predictions.items() or [("", None)]:
        scores = f"the scores {listing(inputs.flags.scores or [path.name], 5)}"
        model = f"the column {name!r}" if name else scores
        given = replace(given, y_pred=predicted, names=(given.names[0], model))
        data = prepare(given, logits)
        audit = run_audit(data, inputs.table.notes, command)
        if doubt and name:
            marker, other = doubt
            reread = replace(given, y_true=other.y, y_pred=other.predictions[name])
            audit = _unless_readings_disagree(audit, reread, marker)
        audits[name], models[name] = audit, data.predictions
        given = replace(given, pos_label=audit.positive)  # so that all figures refer to one class
    if len(audits) == 1:
        return {"": audit}, []
    return audits, _compare_in_pairs(models, audit.positive)


def _write_fix_line(path: Path, flags: ColumnFlags, kind: Kind, by_group: bool, prior: Any) -> str:
    """Write the `fwba fix` line of a fix, so that it reads the scores as we did."""
    if flags.predictions:  # they may be what showed the kind
        flags = replace(flags, kind=kind)
    names = "target", "targets", "predictions", "scores", "kind", "classes", "positive"
    words = flags.as_flags(*names, "weights", "unit", *["group"] * by_group)
    if prior:
        words.append(typed_flag("prior", *(f"{label}={share}" for label, share in prior.items())))
    out = "fixed-again.csv" if path.name == "fixed.csv" else "fixed.csv"
    file = f"./{path}" if str(path).startswith("-") else str(path)
    return " ".join(["fwba fix", shlex.quote(file), *words, "--out", out])


def _unless_readings_disagree(audit: Audit, reread: AuditInput, marker: str) -> Audit:
    """Withhold an audit's verdict if it changes when a `marker` such as NA is read as a label."""
    try:
        other = measure(prepare(replace(reread, pos_label=None)))
    except Mistake:  # then there is only one way to read the file
        return audit
    also = {(flag.label, flag.group, flag.bias > 0) for flag in other.flags}
    worst = {(flag.label, flag.group, flag.bias > 0) for flag in audit.flags[:1]}
    if audit.is_binary:  # too many of one class is too few of the other, which may show instead
        labels = {rates.label for rates in audit.classes}
        worst |= {(label, group, False) for own, group, _ in worst for label in labels - {own}}
    if worst & also or not (worst or also):
        return audit
    verdicts = (
        headline(a) if a.significant else "Nothing is beyond chance." for a in (audit, other)
    )
    if_missing, if_label = (verdict[0].lower() + verdict[1:] for verdict in verdicts)
    return audit.without_verdict(
        f"It depends on what {quoted(marker)} means. If it marks a missing value, {if_missing} If "
        f"it is a label, {if_label} Say which, with --missing {marker} or with --missing ''."
    )


def _compare_in_pairs(models: Mapping[str, Predictions], positive: Any) -> list[ModelPair]:
    """Compare each pair of models in bias and accuracy, with Bonferroni-corrected intervals."""
    couples, pairs = list(combinations(models, 2)), []
    for first, second in couples:
        new, old = models[second], models[first]
        if not (shared := new.counted & old.counted).any():
            raise Mistake(f"No row has a prediction in both {first!r} and {second!r}.")
        rows = new.weight[shared], None if new.units is None else new.units[shared]
        favored = [each.predicted == each.classes.index(positive) for each in (new, old)]
        bias, accuracy = (
            paired_change(after[shared], before[shared], *rows, z_for(len(couples)))
            for after, before in (favored, (new.correct, old.correct))
        )
        pairs.append(ModelPair(first, second, int(shared.sum()), positive, *bias, *accuracy))
    return pairs


def _comparison(pairs: Sequence[ModelPair]) -> Section:
    rows = []
    for pair in pairs:
        bias = signed(pair.bias_change, pair.bias_change_interval)
        accuracy = signed(pair.accuracy_change, pair.accuracy_change_interval)
        rows.append((shown(pair.first), shown(pair.second), f"{pair.rows:,}", bias, accuracy))
    text = f"Changes are in points, on the same rows. The bias is toward {quoted(pairs[0].label)}."
    header = "from", "to", "rows", "change in bias", "change in accuracy"
    return Section("How do the models compare?", [text], header, rows)


def _check_gate(audits: Mapping[str, Audit], max_bias: float | None) -> tuple[str, bool]:
    """Give the result of --max-bias in words, and whether it is a failure.

    It fails if a bias is over the limit, or if rows that cannot be used could hide one that is.
    """
    if max_bias is None:
        return "", False
    flag = f"--max-bias {max_bias:g}"
    reasons: dict[str, list[str]] = {f"It fails {flag}": [], f"{flag} cannot be checked": []}
    for name, audit in audits.items():
        for found, own in zip(reasons.values(), gate_failures(audit, max_bias), strict=True):
            found += [f"in {quoted(name)}, {each}" if name else each for each in own]
    text = " ".join(f"{lead}: {'; '.join(found[:5])}." for lead, found in reasons.items() if found)
    return text or f"It passes {flag}: no bias is significantly over that limit.", bool(text)


def _save(folder: Path, contents: Sequence[str | None]) -> None:
    for name, text in zip(_OUTPUTS, contents, strict=True):
        if text:
            write_atomically(folder / name, text)
            log.info("Wrote %s.", folder / name)
        elif (folder / name).exists():
            log.warning("%s is from an earlier audit, not from this one.", folder / name)
