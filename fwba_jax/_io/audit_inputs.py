"""Read what `fwba audit` needs from a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import class_code
from fwba_jax._io.chosen import scores_itself
from fwba_jax._io.inputs import Inputs, read_columns
from fwba_jax._io.labels import match_label
from fwba_jax._io.options import Columns
from fwba_jax._io.score_classes import name_scores, naming_odd_rows
from fwba_jax._io.scores import (
    class_in_name,
)


def must_train(path: Path, asked: Columns) -> bool:
    """Whether an audit has neither predictions nor scores, and so must train its own model."""
    return not (asked.predictions or asked.scores or scores_itself(path, asked))


def read_inputs(path: Path, asked: Columns) -> Inputs:
    """Read what an audit needs: the named columns, or all of them if it must train a model."""
    trains = must_train(path, asked)
    if trains and (asked.train or asked.targets):
        flag = "--train" if asked.train else "--targets"
        raise Mistake(f"{flag} goes with --predictions or --scores.")
    inputs = read_columns(path, asked, "features" if trains else "skip")
    classes = inputs.classes
    if asked.positive is not None:
        inputs.positive = classes[class_code(match_label(asked.positive, classes), classes)]
    if inputs.raw_scores:
        with naming_odd_rows(inputs):
            name_scores(inputs, classes)
            if len(inputs.score_names) == 1 and not asked.targets:
                inputs.score_of = _lone_scores_class(inputs.score_names[0], asked.classes, classes)
        inputs.fix_command = _fix_command(path, inputs)
        inputs.table.columns.clear()  # a wide table is as large as its scores
        pa.default_memory_pool().release_unused()
    return inputs


def _lone_scores_class(name: str, given: Sequence[str], classes: list[Any]) -> Any:
    if len(classes) != 2:
        raise Mistake(f"--scores needs a column for each of the {len(classes):,} classes.")
    return class_in_name(name, given, classes)


def _fix_command(path: Path, inputs: Inputs) -> list[str]:
    asked = inputs.asked
    flags = ["target", "targets", "scores", "kind", "classes", "weights", "unit"]
    if inputs.raw_scores and len(inputs.raw_scores.names) == 1 and not asked.targets:
        flags.append("predictions")
        named = class_in_name(inputs.raw_scores.names[0], asked.classes, inputs.classes)
        if named is None and asked.positive is not None and not asked.predictions:
            asked = replace(asked, classes=(asked.positive,))
    return ["fwba", "fix", str(path), *asked.as_flags(*flags)]
