"""Match a file's scores to its classes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution, Mistake
from fwba_jax._inputs.labels import codes_in, encode
from fwba_jax._inputs.names import listing
from fwba_jax._io.inputs import Inputs
from fwba_jax._io.multilabel import in_label_order
from fwba_jax._io.scores import (
    classes_of,
    nearest_classes,
)


def name_scores(inputs: Inputs, known: Sequence[Any]) -> None:
    """Work out which class each column of model scores read from the user's file belongs to.

    Stores the scores in `inputs.scores`, as a data frame whose columns are named by class. `known`
    lists the class labels that the scores must cover.
    """
    assert inputs.raw_scores is not None
    (values, names, stems, partial), given = inputs.raw_scores, inputs.asked.classes
    classes: Any = names
    if inputs.asked.targets:
        targets = dict(zip(inputs.chosen["targets"], known, strict=True))
        order = in_label_order(stems, targets, given, "--scores", inputs.table)
        values, classes, names = values[:, order], known, [names[place] for place in order]
    elif partial:
        classes = classes_of(stems, given, []) if given else stems
        classes = nearest_classes(classes, known, trim=not given)
        unlisted = [label for label in known if label not in classes]
        if unlisted and set(classes) - set(known):  # a label may be listed under another name
            classes_of(stems, given, known)
        values = np.pad(values, [(0, 0), (0, len(unlisted))], constant_values=np.nan)
        classes, names = classes + unlisted, names + list(map(str, unlisted))
    elif len(names) > 1:
        classes = classes_of(stems, given, known)
        spare = [name for name, label in zip(names, classes, strict=True) if label not in known]
        if inputs.y is not None and spare and stems != names:
            note = f"--scores also matched {listing(spare, 5)}, whose class no row has."
            inputs.table.notes.append(Caution(note))
    elif len(known) > 2 and inputs.predictions:
        values, classes, names = top_label_matrix(inputs, known), known, list(map(str, known))
    inputs.score_names = names
    inputs.scores = pd.DataFrame(values, columns=pd.Index(classes, object), copy=False)


def top_label_matrix(inputs: Inputs, classes: Sequence[Any]) -> np.ndarray:
    """Build a [row, class] matrix from each row's probability for its predicted class alone.

    The other classes' entries are NaN.
    """
    assert inputs.raw_scores is not None
    (predicted,) = inputs.predictions.values()
    score, said = inputs.raw_scores.values[:, 0], codes_in(predicted, classes)
    if (score < 1 / len(classes) - 0.01).any() or (score > 1.001).any():
        raise Mistake(
            f"--scores needs a column for each of the {len(classes):,} classes, or one with the "
            f"probability of the predicted class, which is between 1/{len(classes)} and 1."
        )
    note = f"{inputs.raw_scores.names[0]!r} was read as the confidence in the predicted class."
    inputs.table.notes.append(note)
    return np.where(said[:, None] == np.arange(len(classes)), score[:, None], np.nan)


@contextmanager
def naming_odd_rows(inputs: Inputs) -> Iterator[None]:
    """Extend an error raised in the block with the row of any one-off label, such as "Total"."""
    try:
        yield
    except Mistake as error:
        if inputs.y is None or inputs.asked.targets:
            raise
        codes, names = encode("the target", inputs.y)
        once = np.flatnonzero(np.bincount(codes[codes >= 0]) == 1)
        if not 0 < len(once) <= 2:
            raise
        raise Mistake(
            f"{error} The label {names[once[0]]!r} is only in data row "
            f"{np.argmax(codes == once[0]) + 1:,}. If that is a total or a remark, remove the row."
        ) from None
