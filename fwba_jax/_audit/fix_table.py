"""What `fwba fix` does: correct a file's scores, write the result, and report on it."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._audit.formatting import Section, percent, section_text, shown, signed
from fwba_jax._audit.intervals import paired_change
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.held_out import held_out_choices
from fwba_jax._correction.shares import class_shares, weighted_to
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import codes_in, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Codes, as_logits, kind_of
from fwba_jax._io.files import make_folder, to_csv, write_atomically
from fwba_jax._io.inputs import Inputs, read_inputs
from fwba_jax._io.labels import label_key, match_label
from fwba_jax._io.options import Columns
from fwba_jax._io.scores import class_in_name
from fwba_jax._io.table import Table

_NO_LABELS = (
    "With no labels, the prior is your claim, and nothing here can check it. If it is wrong by 10 "
    "points, the predictions have a bias of 10 points, and may lose as much accuracy."
)


def fix_table(
    asked: Columns, file: Path, out: Path, prior: Sequence[str], offsets: Path | None
) -> str:
    """Fit a correction, or apply the saved `offsets`; write `out`, and return the report."""
    saved = Correction.load(offsets) if offsets else None
    beside = _offsets_path(file, out)
    if saved:
        asked = _with_saved_columns(asked, saved)
    named = [match_label(word.rpartition("=")[0], asked.scores) for word in prior if "=" in word]
    inputs = read_inputs(file, asked, whole=True, classes=named)
    if inputs.table.matrix is not None:
        raise Mistake(f"{file} holds a matrix X, which a table cannot keep. Leave it out.")

    kind = found = kind_of(values := np.asarray(inputs.scores))
    if saved and (kind := saved.kind) != found and (found == "logits" or len(values) >= 50):
        other = "other numbers" if found == "logits" else found
        raise Mistake(f"The offsets are for {kind}, and {file} holds {other}.")
    logits = as_logits(values, kind)
    if not (scored := np.isfinite(logits.max(axis=1))).any():
        raise Mistake("No row has all of its scores.")
    if not scored.all():
        logits = logits[scored]
        inputs.table.notes.append(f"Rows that lack a score get no prediction: {sum(~scored):,}.")
    classes = saved.classes if saved else _score_classes(inputs, named)
    codes = None if inputs.y is None else _label_codes(inputs.y, classes)[scored]
    shares = _parse_prior(prior, classes) if prior else None
    correction = saved or Correction._from_logits(
        logits, classes, codes=codes, shares=shares, kind=kind, columns=asked.scores
    )

    before, after = logits.argmax(axis=1), correction._choose(logits)
    said = [f"The scores were read as {kind}."]
    if codes is not None and (known := codes >= 0).any():
        truth, weight, chosen, how = codes[known], np.ones(known.sum()), after[known], ""
        if not saved:
            chosen = held_out_choices(logits[known], truth, weight, correction.prior)
            weight = weighted_to(shares, truth, weight, classes)[0]
            how = f" That is cross-validated{', at the prior that you gave' * bool(prior)}."
        said.append(_accuracy_change(truth, before[known], chosen, weight) + how)
    elif not saved:
        said.append(_NO_LABELS)
    corrected = np.full(len(scored), None)
    corrected[scored] = np.array(classes, object)[after]
    column = _write_table(out, inputs.table, corrected)
    if not (offsets and beside.exists() and beside.samefile(offsets)):
        correction.save(beside)
    said += [*correction.caveats, f"Wrote {out}, with the column {column!r}, and {beside}."]
    wrap = textwrap.TextWrapper(88, break_on_hyphens=False, break_long_words=False).fill
    table = _shares_section(correction, before, after, inputs.table.notes)
    return "\n".join([section_text(table), "", *map(wrap, map(shown, said))])


def _offsets_path(file: Path, out: Path) -> Path:
    """Where the offsets go, after checking that only an earlier run's files will be replaced."""
    beside = out.with_suffix(".offsets.json")
    if out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise Mistake(f"--out must be a .csv, .tsv or .parquet file; got {out}.")
    if out.exists() and file.exists() and out.samefile(file):
        raise Mistake(f"--out is the input, {file}. Choose another file.")
    if file.resolve() in out.resolve().parents:
        raise Mistake(f"--out is inside the input, {file}. Choose another folder.")
    if beside.exists():
        Correction.load(beside)
    elif out.exists():
        raise Mistake(f"{out} exists, and is not from fwba fix. Choose another --out.")
    make_folder(out.parent)
    return beside


def _with_saved_columns(asked: Columns, saved: Correction) -> Columns:
    """Ask for the saved score columns, unless the user names as many under other names."""
    scores = asked.scores or tuple(saved.columns)
    own, keys = list(map(label_key, saved.columns)), list(map(label_key, scores))
    if len(own) != len(keys) or (own != keys and set(own) & set(keys)):
        raise Mistake(f"The offsets are for the columns {listing(saved.columns)}, in that order.")
    return replace(asked, scores=scores, classes=tuple(map(str, saved.classes)))


def _score_classes(inputs: Inputs, named: list[Any]) -> list[Any]:
    """The classes in the order of the logits, where a lone column's own class comes last."""
    assert inputs.scores is not None
    if len(names := inputs.scores.columns.tolist()) > 1:
        return names
    known, given = named if inputs.y is None else encode("y", inputs.y).names, inputs.asked.classes
    if len(given) == 2 or not known:
        classes = [match_label(label, known) for label in given] or [0, 1]
    else:
        classes = known[::-1] if class_in_name(names[0], given, known) == known[0] else known
    if len(set(classes)) != 2:
        raise Mistake(f"One column of scores is for two classes; got {listing(classes, 10)}.")
    note = f"{names[0]!r} was read as the score of {classes[1]!r}; see --classes."
    inputs.table.notes.append(note)
    return classes


def _label_codes(y: np.ndarray, classes: list[Any]) -> Codes:
    codes, names = encode("the target", y)
    places = codes_in([match_label(str(name), classes) for name in names], classes)
    if strangers := [name for name, place in zip(names, places, strict=True) if place < 0]:
        raise Mistake(f"There are no scores for the class {listing(strangers, 10)}.")
    return np.append(places, -1)[codes]


def _parse_prior(words: Sequence[str], classes: list[Any]) -> np.ndarray:
    def share(word: str) -> float:
        if isinstance(number := label_key(word.removesuffix("%")), str):
            raise Mistake(
                f"--prior takes uniform, shares such as 0.2, or CLASS=SHARE; got {word!r}."
            )
        return number / 100 if word.endswith("%") else number

    if [word.lower() for word in words] == ["uniform"]:
        return class_shares("uniform", classes, "--prior")
    pairs = [word.rpartition("=") for word in words]
    if all(equals for _, equals, _ in pairs):
        named = {match_label(label, classes): share(number) for label, _, number in pairs}
        if len(named) == 1 and len(classes) == 2:
            named |= {label: 1 - sum(named.values()) for label in classes if label not in named}
        return class_shares(named, classes, "--prior")
    return class_shares([share(word) for word in words], classes, "--prior")


def _accuracy_change(truth: Codes, before: Codes, after: Codes, weight: np.ndarray) -> str:
    was, now = (np.average(chosen == truth, weights=weight) for chosen in (before, after))
    gain = signed(*paired_change(after == truth, before == truth, weight))
    return f"Accuracy goes from {percent(was)} to {percent(now)}: {gain} points, at 95%."


def _shares_section(fix: Correction, before: Codes, after: Codes, notes: list[str]) -> Section:
    shares = [np.bincount(c, minlength=len(fix.classes)) / len(c) for c in (before, after)]
    rows = zip(fix.classes, fix.prior, *shares, fix.offsets, strict=True)
    return Section(
        f"The classes' shares of {len(after):,} rows",
        list(map(shown, notes)),
        ("class", "prior", "predicted", "corrected", "offset"),
        tuple((shown(c), *map(percent, own), f"{offset:+.3f}") for c, *own, offset in rows),
    )


def _write_table(path: Path, table: Table, corrected: np.ndarray) -> str:
    """Write the table with the corrected predictions as one more column, and return its name."""
    name = "corrected"
    while name in table.columns:
        name += "_again"
    frame = pd.DataFrame(table.columns | {name: pd.Series(corrected).convert_dtypes()}, copy=False)
    separators = {".csv": ";" if table.separator == ";" else ",", ".tsv": "\t"}
    separator = separators.get(path.suffix.lower())
    write_atomically(path, to_csv(frame, separator) if separator else frame.to_parquet(index=False))
    return name
