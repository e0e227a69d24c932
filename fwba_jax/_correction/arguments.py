"""Turn the arguments of `Correction`'s methods into arrays and codes, or say what is wrong."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._correction.groups import Chances, Membership, one_hot
from fwba_jax._inputs.checks import Mistake, check_share
from fwba_jax._inputs.labels import ByRow, Coded, Codes, as_weights, check_aligned, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import ranking_doubt
from fwba_jax._inputs.scores import ByClass, Columns, Scores, as_columns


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


class NewRows(NamedTuple):
    """The checked arguments of `predict` or `adapt`, and the warnings that they have led to."""

    logits: Scores
    member: Membership | None
    notes: list[str]


def column_names(table: Any) -> list[Any]:
    """The names of a data frame's columns, or of a series; none if they are only positions."""
    if isinstance(table, pd.Series):
        return [] if table.name is None else [table.name]
    named = isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex)
    return table.columns.tolist() if named else []


def is_matrix(values: Any) -> bool:
    """Whether `values` have two columns or more."""
    shape = values.shape if hasattr(values, "shape") else np.array(values, object).shape
    return len(shape) == 2 and shape[1] > 1


def read_classes(
    names: list[Any], width: int, y: Any, prior: Any, classes: Sequence[Any] | None = None
) -> tuple[list[Any], Codes | None]:
    """Return the class of each of `width` score columns, and `y` as indexes into those classes.

    With several labels a row, `y` becomes a matrix of 0 and 1. A missing label has the code -1.
    """
    if prior is None and y is None:
        raise Mistake("Give the prior to match, such as prior='uniform', or the true labels y.")
    if classes is None:
        return label_matrix(y, names, width) if is_matrix(y) else _infer_classes(names, width, y)
    classes = list(classes)
    multilabel = is_matrix(y) or (len(classes) == 1 and np.ndim(y) == 2)
    if not len(set(classes)) == len(classes) == (width if multilabel else max(width, 2)):
        raise Mistake(
            f"classes must name each of the {width:,} columns of scores once, or both classes of "
            f"a single column; got {listing(classes, 10)}."
        )
    if multilabel:
        return classes, label_matrix(y, [], width)[1]
    if y is None:
        return classes, None
    coded = encode("y", y)
    if strangers := [label for label in coded.used() if label not in classes]:
        raise Mistake(f"There are no scores for the class {listing(strangers, 10)}.")
    return classes, coded.among(classes)


def _infer_classes(
    names: list[Any], width: int, y: Any, what: str = "y", of: str = "scores"
) -> tuple[list[Any], Codes | None]:
    """Work out each column's class from the columns' `names`, if any, and the labels in `y`.

    One column is for the second of two classes. Unnamed columns follow the sorted labels, as in
    scikit-learn. Labels that are none of the classes may be their positions.
    """
    count = max(width, 2)
    classes = names if width > 1 and names else list(range(count))
    if y is None:
        return classes, None
    coded = encode(what, y)
    labels = coded.names if len(coded.names) == count else coded.used()
    ordered = sorted(labels) if all(isinstance(label, str) for label in labels) else labels
    in_names = _labels_in(names, labels)
    if width == 1 and len(labels) == 2:
        classes = ordered[::-1] if in_names == ordered[:1] else ordered
    elif width > 1 and names and set(labels) <= set(in_names):
        classes = [name if own is None else own for name, own in zip(names, in_names, strict=True)]
    elif len(labels) == count and (not names or labels == list(range(count))):
        classes = ordered
    for known in (classes, range(count)):
        if set(labels) <= set(known) and len(set(classes)) == count:
            return classes, coded.among(known)
    raise Mistake(
        f"{what} must hold the columns of {of}, {listing(classes, 10)}; it has "
        f"{listing(labels, 10)}. Pass {of} as a data frame with a column named after each."
    )


def _labels_in(names: list[Any], labels: list[Any]) -> list[Any]:
    """For each column name, the label that it equals or ends in (spam for p_spam), or None."""
    by_text, found = {str(label): label for label in labels}, []
    for name in map(str, names):
        endings = (name[at:] for at in range(len(name)) if not at or not name[at - 1].isalnum())
        found.append(next((by_text[text] for text in endings if text in by_text), None))
    return found


def label_matrix(y: Any, names: list[Any], width: int) -> tuple[list[Any], np.ndarray]:
    """Read a multi-label `y`, for `width` columns of scores that may have `names`.

    Returns the label of each score column, and a matrix of 0, 1 and -1 (missing) in that order.
    """
    values = as_columns(y.toarray() if sparse.issparse(y) else y, "A matrix y")
    if values.shape[1] != width or not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise Mistake(
            f"A matrix y must hold 0 or 1 for each of the {width:,} columns of scores; got "
            f"{values.shape[1]:,} columns, from {np.nanmin(values):g} to {np.nanmax(values):g}."
        )
    labels = column_names(y) or names or list(range(width))
    in_names = _labels_in(names, labels)
    if set(in_names) == set(labels):
        labels, values = in_names, values[:, [labels.index(label) for label in in_names]]
    return labels, np.nan_to_num(values, nan=-1).astype(int)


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


def fitted_columns(scores: Any, known: list[list[Any]], name: str) -> tuple[Columns, list[str]]:
    """Order new scores' columns as they were in fitting; also return a warning of extra columns.

    `known` lists the sets of names that the columns may have, the classes last. A name may also
    end in its class, as p_spam does. Columns whose names say nothing go by position.
    """
    given = {str(column): column for column in column_names(scores)}
    # The longer list is tried first, since one of two logits is not their difference.
    options = [list(map(str, option)) for option in sorted(known, key=len, reverse=True)]
    for names in options:
        if names and set(names) <= set(given):
            table = pd.DataFrame(scores)[[given[each] for each in names]]
            extra = [column for text, column in given.items() if text not in names]
            unseen = f"{name} has columns that were not fitted, and are ignored: {listing(extra)}."
            return as_columns(table, name), [unseen] if extra else []
    values, classes = as_columns(scores, name), known[-1]
    width, named = values.shape[1], _labels_in(list(given), classes)
    if width == len(classes) and set(named) == set(classes):
        return values[:, [named.index(label) for label in classes]], []
    misplaced = any(own not in (None, at) for own, at in zip(named, classes[-width:], strict=False))
    recognized = any(set(names) & set(given) for names in options)
    if width not in ((1, 2) if len(classes) == 2 else (len(classes),)) or misplaced or recognized:
        got = listing(given) or f"{width:,} columns"
        alone = f", or one for {classes[1]} alone" if len(classes) == 2 else ""
        raise Mistake(
            f"{name} must have a column for each of {listing(classes)}{alone}; got {got}."
        )
    if width == 2 and len(known[0]) == 1 and classes != sorted(classes, key=str):
        raise Mistake(
            f"This was fitted to the score of {classes[1]} alone, so two columns' order is in "
            "doubt. Pass that one column, or a data frame with a column named after each class."
        )
    return values, []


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
            "Give the true groups beside group_scores; it is their shares that must match."
        )
    values = as_columns(group_scores, "group_scores")
    if isinstance(groups, Coded):
        return groups, group_chances(values)
    columns = column_names(group_scores), values.shape[1]
    names, codes = _infer_classes(*columns, coded_groups(groups), "groups", "group_scores")
    assert codes is not None
    return Coded(codes, names), group_chances(values, codes)


def group_chances(values: Columns, groups: Codes | None = None) -> Chances:
    """Check `group_scores`, and return each row's probability of each protected group.

    A single column is the probability of the second of two groups.
    """
    if not (values.min() >= 0 and values.max() <= 1.001 and values.sum(axis=1).max() <= 1.05):
        raise Mistake(
            "group_scores must hold each row's probability of being in each group; got values "
            f"from {values.min():.3g} to {values.max():.3g}, and sums up to "
            f"{values.sum(axis=1).max():.3g}."
        )
    if groups is not None and ranking_doubt(values, "probabilities", groups):
        raise Mistake(
            "group_scores do worse than chance at telling the groups apart, so their columns may "
            "be in another order. Pass a data frame with a column named after each group."
        )
    return np.hstack([1 - values, values]) if values.shape[1] == 1 else values


def known_membership(
    groups: Any, fitted: list[Any], columns: list[str], notes: list[str]
) -> Membership:
    """Mark each new row's group among the `fitted` ones, and add a note if some have none of them.

    A data frame with the fitted `columns` is read in their order. Names also match as strings,
    since a saved file holds some of them so.
    """
    given = {str(column): column for column in column_names(groups)}
    if len(given) > 1 and set(given) == set(columns):
        groups = groups[[given[column] for column in columns]]
    codes, names = coded_groups(groups)
    place = {key: code for code, name in enumerate(fitted) for key in (str(name), name)}
    places = np.array([place.get(name, place.get(str(name), -1)) for name in names] + [-1])[codes]
    if (unseen := places < 0).any():
        strangers = [(*names, None)[code] for code in np.unique(codes[unseen])]
        notes.append(
            f"{unseen.sum():,} rows have a group that is missing, or was not seen in fitting: "
            f"{listing(strangers, 10)}. They get the offsets that are common to all rows."
        )
    return one_hot(places, len(fitted))
