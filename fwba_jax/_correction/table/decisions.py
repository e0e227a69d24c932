"""What a correction decided for a file's rows, and the columns that it decided from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._correction.arguments import coded_groups, group_chances
from fwba_jax._correction.correction import Correction
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import ByRow, Coded, Codes, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import Kind, Scores, as_logits
from fwba_jax._io.inputs import Inputs
from fwba_jax._io.labels import match_labels
from fwba_jax._io.scores import class_in_name, nearest_classes, score_columns


@dataclass
class Rows:
    """A file's scored rows and their predictions, for one target: the class, or one of its labels.

    Attributes:
        scored: Which of the file's rows these are.
        truth, before: The true class (-1 if unknown), and the model's own choice.
        groups, chances: Each row's group, and its probability of each group.
        after: The corrected choice, which is written.
        judged, judged_weight: The choices and weights that accuracy is measured with. After a fit
            they are cross-validated, and weighted to the prior.
    """

    scored: np.ndarray
    logits: Scores
    truth: Codes
    before: Codes
    weight: ByRow
    groups: Coded | None
    chances: np.ndarray | None
    units: Codes | None
    after: Codes = field(init=False)
    judged: Codes = field(init=False)
    judged_weight: ByRow = field(init=False)

    @property
    def membership(self) -> dict[str, Any]:
        """The rows' protected groups, as keyword arguments for a `Correction`'s methods.

        They are the group probabilities if the file has them, and otherwise the groups themselves.
        """
        return {"groups": self.groups} if self.chances is None else {"group_scores": self.chances}

    def decide(self, correction: Correction) -> None:
        self.after = self.judged = correction._choose(self.logits, **self.membership)
        self.judged_weight = self.weight


@dataclass
class Outcome:
    """The result of correcting a file: the correction, each target's predictions, and warnings."""

    correction: Correction
    parts: list[Rows]
    kind: Kind
    warnings: list[str]
    top_label: bool = False


def split_rows(
    inputs: Inputs,
    values: np.ndarray,
    kind: Kind,
    *,
    labels: tuple[Codes | None, Codes | None],
    several: bool,
    group_names: list[Any] | None = None,
) -> list[Rows]:
    """Convert checked scores to logits, as one `Rows`, or one for each label if `several`.

    Rows that lack scores are left out. `labels` are the true and predicted codes, where known.
    """
    groups, chances = _groups(inputs, group_names)
    weight = np.ones(len(values)) if inputs.weight is None else inputs.weight
    truth, predicted = (
        np.full((len(values), 1), -1) if codes is None else codes.reshape(len(values), -1)
        for codes in labels
    )
    parts, unscored = [], np.zeros(len(values), bool)
    for place, own in enumerate(np.hsplit(values, values.shape[1] if several else 1)):
        logits = as_logits(own, kind)
        if not (scored := np.isfinite(logits.max(axis=1))).any():
            raise Mistake("No row has all of its scores.")
        unscored |= ~scored
        keep = slice(None) if scored.all() else scored  # a slice copies nothing
        true, said = (codes[keep, place % codes.shape[1]] for codes in (truth, predicted))
        parts.append(
            Rows(
                scored=scored,
                logits=logits[keep],
                truth=true,
                before=np.where(said >= 0, said, logits.argmax(axis=1)[keep]),
                weight=weight[keep],
                groups=groups and Coded(groups.codes[keep], groups.names),
                chances=None if chances is None else chances[keep],
                units=None if inputs.units is None else inputs.units[keep],
            )
        )
    if unscored.any():
        inputs.table.notes.append(f"Rows that lack a score get no prediction: {unscored.sum():,}.")
    return parts


def label_codes(labels: Any, classes: list[Any]) -> tuple[Codes | None, list[Any]]:
    """Code labels by position in `classes`, however spelled, or -1; also list the unknown labels.

    A frame of several labels a row becomes a matrix of 0, 1 and -1.
    """
    if labels is None or isinstance(labels, pd.DataFrame):
        return None if labels is None else labels.fillna(-1).to_numpy(int), []
    codes, names = encode("the target", labels)
    place = {label: code for code, label in enumerate(classes)}
    places = [place.get(label, -1) for label in match_labels(names, classes)]
    strangers = [name for name, code in zip(names, places, strict=True) if code < 0]
    return np.array([*places, -1])[codes], strangers


def _groups(inputs: Inputs, fitted: list[Any] | None) -> tuple[Coded | None, np.ndarray | None]:
    """Read each row's protected group and its group probabilities; either is None if not given.

    Several group columns are crossed, and names are spelled as the `fitted` ones are.
    """
    groups = coded_groups(pd.DataFrame(inputs.groups, dtype=object)) if inputs.groups else None
    if groups and fitted:
        groups = Coded(groups.codes, match_labels(groups.names, fitted))
    if not inputs.chosen["group_scores"]:
        return groups, None
    names = fitted or (groups.names if groups else [])
    found = score_columns(inputs.table, inputs.chosen["group_scores"], inputs.asked)
    if len(found.names) == 1 and len(names) == 2:
        own = class_in_name(found.names[0], (), names)
        values = 1 - found.values if own == names[0] else found.values
        note = f"{found.names[0]!r} was read as the chance of {names[own != names[0]]!r}."
        inputs.table.notes.append(note)
    elif sorted(map(str, named := nearest_classes(found.stems, names))) == sorted(map(str, names)):
        values = found.values[:, [named.index(name) for name in names]]
    else:
        raise Mistake(
            f"--group-scores needs a column named after each group: {listing(names, 10)}. Got "
            f"{listing(found.names, 10)}."
        )
    return groups, group_chances(values, groups.codes if groups and not fitted else None)
