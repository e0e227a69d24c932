"""Correct one file: read it, fit or apply the offsets, and write it with the new predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fwba_jax._correction.correction import Correction
from fwba_jax._correction.table.applying import apply_table, with_saved_flags
from fwba_jax._correction.table.decisions import Outcome
from fwba_jax._correction.table.fitting import fit_table
from fwba_jax._correction.table.outputs import COLUMN, Outputs, Record
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.cells import Column, from_values, to_text
from fwba_jax._io.inputs import Inputs, read_columns
from fwba_jax._io.labels import label_key
from fwba_jax._io.options import Columns
from fwba_jax._io.writers import write_table


@dataclass(frozen=True)
class Fixed:
    """The result of `fwba fix`: the correction, its predictions, notes and the output paths.

    `fitted` is false if saved offsets were applied.
    """

    outcome: Outcome
    fitted: bool
    prior_given: bool
    notes: list[str]
    new_columns: list[str]
    outputs: Outputs


def fix_file(
    path: Path, asked: Columns, out: Path, prior: Sequence[str], offsets: Path | None
) -> Fixed:
    """Fit offsets to the file, or apply saved `offsets`; then write `out` and its offsets."""
    saved, adapts = Correction.load(offsets) if offsets else None, bool(offsets and prior)
    record = Record.load(offsets) if offsets else Record()
    outputs = Outputs(path, out, offsets, adapts=adapts)
    inputs = _read_whole(path, with_saved_flags(asked, saved, record) if saved else asked)
    table = inputs.table
    if saved:
        outcome = apply_table(inputs, saved, record, adapts=adapts)
    else:
        outcome = fit_table(inputs, prior)
        record = _record(inputs, outcome)
    for rows in outcome.parts:
        rows.logits = rows.logits[:0].copy()  # writing needs the memory
    is_old_output = partial(_was_written_with, out, outputs.beside, list(table.columns))
    added = _corrected_columns(outcome, list(table.columns))
    table.columns |= added
    write = partial(write_table, suffix=out.suffix.lower(), table=table, layout=asked)
    outcome.warnings += outputs.write(write, outcome.correction, record, is_old_output)
    return Fixed(outcome, not saved, bool(prior), table.notes, list(added), outputs)


def _read_whole(path: Path, asked: Columns) -> Inputs:
    inputs = read_columns(path, asked, "keep")
    if inputs.raw_scores is None:
        raise Mistake("Name the columns of scores, with --scores.")
    if inputs.table.matrix is not None:
        raise Mistake(f"{path} holds a sparse matrix X, which a table cannot keep. Leave it out.")
    return inputs


def _record(inputs: Inputs, outcome: Outcome) -> Record:
    chosen = inputs.chosen
    patterns = [word for word in inputs.asked.scores if "*" in word]
    return Record(
        # A pattern is kept, so that a later file's new columns are noticed.
        scores=patterns
        if len(patterns) == len(inputs.asked.scores) == 1
        else list(chosen["scores"]),
        predictions=list(chosen["predictions"]) if outcome.top_label else [],
        group_scores=list(chosen["group_scores"]),
        other_columns=[name for name in inputs.table.columns if name not in chosen["scores"]],
    )


def _corrected_columns(outcome: Outcome, taken: list[str]) -> dict[str, Column]:
    """Build the output column of corrected predictions, or one per label, under unused names."""
    correction, columns = outcome.correction, {}
    names = (
        [f"{COLUMN}_{label}" for label in correction.classes] if correction.per_label else [COLUMN]
    )
    classes = from_values([0, 1] if correction.per_label else correction.classes)
    for name, rows in zip(names, outcome.parts, strict=True):
        while name in taken or name in columns:
            name += "_again"
        codes = np.zeros(len(rows.scored), int)
        codes[rows.scored] = rows.after
        columns[name] = classes.take(pa.array(codes, mask=~rows.scored))
    return columns


def _was_written_with(out: Path, offsets: Path, own_columns: list[str]) -> bool:
    """Whether the table `out` is just the input's columns plus the predictions of `offsets`.

    That identifies a table from an earlier release, which recorded no digests.
    """
    try:
        saved = Correction.load(offsets)
        inputs = _read_whole(out, with_saved_flags(Columns(), saved, Record()))
        found = dict(inputs.table.columns)
        outcome = apply_table(inputs, saved, Record(), adapts=False)
    except Mistake:
        return False
    expected = _corrected_columns(outcome, own_columns)

    def labels(column: Column) -> list[object]:
        return [label_key((cell or "").removeprefix("'")) for cell in to_text(column).to_pylist()]

    return found.keys() <= {*own_columns, *expected} and all(
        name in found and labels(found[name]) == labels(expected[name]) for name in expected
    )
