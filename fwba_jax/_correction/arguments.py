"""Turn the arguments of `Correction`'s methods into arrays and codes, or say what is wrong."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._correction.groups import Chances, Membership, one_hot
from fwba_jax._inputs.checks import Mistake, check_share
from fwba_jax._inputs.class_names import (
    label_key,
    match_columns,
    match_labels,
    match_lone_column,
    select_classes,
)
from fwba_jax._inputs.labels import ByRow, Coded, as_weights, check_aligned, encode
from fwba_jax._inputs.logits import (
    Clues,
    LabeledLogits,
    known_classes,
    read_logits,
)
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import worse_than_chance
from fwba_jax._inputs.scores import ByClass, Scores, as_columns, as_table, column_names, is_matrix


class FittingRows(NamedTuple):
    """The checked arguments of `fit`. `codes` are the true classes, with -1 for none; or None."""

    logits: Scores
    codes: Any
    weight: ByRow
    groups: Coded | None
    group_scores: Chances | None

    def counted(self) -> "FittingRows":
        """The rows that have weight, and a label if there are labels."""
        keep = (self.weight > 0) & (self.codes is None or self.codes >= 0)
        if keep.all():
            return self
        return FittingRows(
            self.logits[keep],
            None if self.codes is None else self.codes[keep],
            self.weight[keep],
            self.groups and self.groups.subset(keep),
            None if self.group_scores is None else self.group_scores[keep],
        )


def fitting_logits(scores: Any, y: Any, prior: Any, clues: Clues) -> LabeledLogits:
    """Read the scores that a prior is to be matched on. Those already read pass unchanged.

    Without `y`, the columns' names or positions are the classes. Labels that are positions go by
    them, unless the columns' names say otherwise.
    """
    if prior is None and y is None:
        raise Mistake(
            "Give the prior to match, such as uniform, or the true labels, or both: --prior and "
            "--target, or in Python, prior= and y=."
        )
    if isinstance(scores, LabeledLogits):
        return scores
    table = as_table(scores, "scores")
    positions = list(range(max(table.shape[1], 2)))
    if y is None:
        known = list(clues.classes) or (column_names(table) if table.shape[1] > 1 else [])
        known = known or positions
        clues = clues._replace(classes=known)
    else:
        known = known_classes(y, table)
    if is_matrix(y):  # the labels keep the order of the scores, which predictions will have too
        known = list(clues.classes) or match_columns(table, known, "scores", [])
    return read_logits(table, known, clues._replace(in_order=known == positions), y)


def label_rates(prior: Any, labels: list[Any]) -> list[Any]:
    """For multi-label data, each label's target positive rate; None means its observed rate."""
    if prior is None:
        return [None] * len(labels)
    rates: Any = list(map(prior.get, labels)) if isinstance(prior, Mapping | pd.Series) else prior
    if np.shape(rates) != (len(labels),) or None in list(rates):
        raise Mistake(
            f"With several labels a row, prior needs a rate for each of {listing(labels)}."
        )
    check_share("prior", rates)
    return list(rates)


def read_offsets(offsets: Any, classes: list[Any]) -> ByClass:
    values = as_columns(offsets, "offsets").ravel().astype(float)
    if len(values) != len(classes) or not np.isfinite(values).all():
        raise Mistake(f"offsets must be a finite number for each of {listing(classes, 10)}.")
    return values


def aligned_weights(sample_weight: Any, rows: Any) -> ByRow:
    """Check and return a sample weight per row. A pandas series must have the index of `rows`."""
    if isinstance(sample_weight, pd.Series):
        check_aligned(rows=rows, sample_weight=sample_weight)
    return as_weights(sample_weight, np.shape(rows)[0] if hasattr(rows, "shape") else len(rows))


def coded_groups(groups: Any, name: str = "groups") -> Coded:
    """Code each row's protected group as an integer.

    Several columns, such as sex and race, are crossed into names such as "Female & Asian".
    """
    if not is_matrix(groups):
        return encode(name, groups)
    table = pd.DataFrame(groups)
    codes = table.groupby(list(table), observed=True).ngroup().fillna(-1).to_numpy(int)
    kinds, first = np.unique(codes, return_index=True)
    examples = table.iloc[first[kinds >= 0]].itertuples(index=False)
    return Coded(codes, [" & ".join(map(str, row)) for row in examples])


def fitting_groups(groups: Any, group_scores: Any) -> tuple[Coded | None, Chances | None]:
    """Code the protected `groups` given to `fit`, in the order of the columns of `group_scores`.

    Groups that come as `Coded` are in that order already.
    """
    if group_scores is None:
        return None if groups is None else coded_groups(groups), None
    if groups is None:
        raise Mistake(
            "Give the true groups beside group_scores (--group beside --group-scores); it is "
            "their shares that must match."
        )
    coded, table = coded_groups(groups), as_table(group_scores, "group_scores")
    if not isinstance(groups, Coded):
        names = known_classes(coded, table)
        if table.shape[1] > 1:
            in_order = not column_names(table) or names == list(range(len(names)))
            names = match_columns(table, names, "group_scores", [], in_order=in_order)
        coded = Coded(coded.among(names), names)
    chances = group_chances(table, coded.names)
    if worse_than_chance(chances, "probabilities", coded.codes):
        raise Mistake(
            "group_scores do worse than chance at telling the groups apart, so their columns may "
            "be in another order. Give a column named after each group."
        )
    return coded, chances


def group_chances(group_scores: Any, groups: list[Any]) -> Chances:
    """Check `group_scores`, and return each row's probability of each of the protected `groups`.

    A single column is that of the group in its name, or else of the second of two.
    """
    table = as_table(group_scores, "group_scores")
    if table.shape[1] == 1:
        both = np.hstack([1 - (own := as_columns(table, "group_scores")), own])
        values = both if match_lone_column(table, groups, []) == groups else both[:, ::-1]
    else:
        values = as_columns(select_classes(table, groups, "group_scores", []), "group_scores")
    if not (values.min() >= -0.001 and values.sum(axis=1).max() <= 1.05):
        raise Mistake(
            "group_scores must hold each row's probability of being in each group; got values "
            f"from {values.min():.3g} to {values.max():.3g}, and sums up to "
            f"{values.sum(axis=1).max():.3g}."
        )
    return values


def known_membership(
    groups: Any, fitted: list[Any], columns: list[str], notes: list[str]
) -> Membership:
    """Mark each new row's group among the `fitted` ones, and add a note if some have none of them.

    A data frame with the fitted `columns` is read in their order. A value may be spelled otherwise
    than it was, such as 1.0 for 1.
    """

    def values_of(name: Any) -> tuple[Any, ...]:
        return tuple(map(label_key, str(name).split(" & ")))

    given = {str(column): column for column in column_names(groups)}
    if len(given) > 1 and set(given) == set(columns):
        groups = groups[[given[column] for column in columns]]
    codes, names = coded_groups(groups)
    places = Coded(codes, match_labels(names, fitted, values_of)).among(fitted)
    if (unseen := places < 0).any():
        strangers = [(*names, None)[code] for code in np.unique(codes[unseen])]
        notes.append(
            f"{unseen.sum():,} rows have a group that is missing, or was not seen in fitting: "
            f"{listing(strangers, 10)}. They get the offsets that are common to all rows."
        )
    return one_hot(places, len(fitted))
