"""Turn the arguments of `Correction`'s methods into arrays and codes, or say what is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fwba_jax._inputs.checks import Mistake, check_share
from fwba_jax._inputs.labels import ByRow, Coded, Codes, as_weights, check_aligned, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import ranking_doubt
from fwba_jax._inputs.scores import Columns, as_columns


def column_names(scores: Any) -> list[Any]:
    """The names of a data frame's columns, or of a series; none if they are only positions."""
    if isinstance(scores, pd.Series):
        return [] if scores.name is None else [scores.name]
    named = isinstance(scores, pd.DataFrame) and not isinstance(scores.columns, pd.RangeIndex)
    return scores.columns.tolist() if named else []


def classes_and_codes(
    names: list[Any], width: int, y: Any, what: str = "y", of: str = "scores"
) -> tuple[list[Any], Codes | None]:
    """Work out each score column's class, and return those classes and `y` as indexes into them.

    There are `width` columns, which may have `names`. One column is for the second of two classes.
    Unnamed columns follow the sorted labels, as in scikit-learn. A missing label has the code -1.
    """
    count = max(width, 2)
    classes = names if width > 1 and names else list(range(count))
    if y is None:
        return classes, None
    codes, labels = encode(what, y)
    if len(labels) != count:  # a categorical may list labels that it does not use
        used = np.unique(codes[codes >= 0])
        codes, labels = np.where(codes < 0, -1, used.searchsorted(codes)), [labels[i] for i in used]
    ordered = sorted(labels) if all(isinstance(label, str) for label in labels) else labels
    in_names = _labels_in(names, labels)
    if width == 1 and len(labels) == 2:
        classes = ordered[::-1] if in_names == ordered[:1] else ordered
    elif width > 1 and names and set(labels) <= set(in_names):
        classes = [name if own is None else own for name, own in zip(names, in_names, strict=True)]
    elif len(labels) == count and (not names or labels == list(range(count))):
        classes = ordered
    for known in (classes, range(count)):
        if all(label in known for label in labels) and len(set(classes)) == count:
            return classes, np.array([known.index(label) for label in labels] + [-1])[codes]
    raise Mistake(
        f"{what} must hold the columns of {of}, {listing(classes, 10)}; it has "
        f"{listing(labels, 10)}. Pass {of} as a data frame with a column named after each."
    )


def _is_matrix(values: Any) -> bool:
    shape = values.shape if hasattr(values, "shape") else np.array(values, object).shape
    return len(shape) == 2 and shape[1] > 1


def _labels_in(names: list[Any], labels: list[Any]) -> list[Any]:
    """For each column name, the label that it equals or ends in (spam for p_spam), or None."""
    by_text, found = {str(label): label for label in labels}, []
    for name in map(str, names):
        endings = (name[at:] for at in range(len(name)) if not at or not name[at - 1].isalnum())
        found.append(next((by_text[text] for text in endings if text in by_text), None))
    return found


def label_matrix(y: Any, names: list[Any], width: int) -> tuple[list[Any], np.ndarray] | None:
    """Read a multi-label `y`; return None if `y` has one label a row.

    Returns the label of each score column, and a matrix of 0, 1 and -1 (missing) in that order.
    """
    if not _is_matrix(y):
        return None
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


def coded_groups(groups: Any, name: str = "groups") -> Coded:
    """Code each row's protected group as an integer.

    Several columns, such as sex and race, are crossed into names such as "Female & Asian".
    """
    if not _is_matrix(groups):
        return encode(name, groups)
    table = pd.DataFrame(groups)
    codes = table.groupby(list(table), observed=True).ngroup().fillna(-1).to_numpy(int)
    kinds, first = np.unique(codes, return_index=True)
    examples = table.iloc[first[kinds >= 0]].itertuples(index=False)
    return Coded(codes, [" & ".join(map(str, row)) for row in examples])


def group_codes(groups: Coded, fitted: list[Any]) -> Codes:
    """Each row's index among the `fitted` group names, or -1. Names also match as strings."""
    place = {key: code for code, name in enumerate(fitted) for key in (str(name), name)}
    places = [place.get(name, place.get(str(name), -1)) for name in groups.names]
    return np.array([*places, -1])[groups.codes]


def fitting_groups(groups: Any, group_scores: Any) -> dict[str, Any]:
    """Check and code the protected `groups` and group probabilities given to `Correction.fit`.

    They are returned as keyword arguments, with the groups in the order of the probability columns.
    """
    if groups is None and group_scores is not None:
        raise Mistake(
            "Give the true groups beside group_scores; it is their shares that must match."
        )
    if group_scores is None:
        return {"groups": None if groups is None else coded_groups(groups)}
    codes, names = coded_groups(groups)
    values = as_columns(group_scores, "group_scores")
    labels = np.array([*names, None], object)[codes]
    columns = column_names(group_scores), values.shape[1]
    names, places = classes_and_codes(*columns, labels, "groups", "group_scores")
    assert places is not None
    return {"groups": Coded(places, names), "group_scores": group_chances(values, places)}


def later_groups(groups: Any, group_scores: Any, names: list[Any], infers: bool) -> dict[str, Any]:
    """Check new rows' protected `groups`, or group probabilities, and return them as keywords.

    `names` are the correction's groups; `infers` is whether it was fitted with `group_scores`.
    """
    if not names and (groups is not None or group_scores is not None):
        raise Mistake("This correction was fitted without groups. Leave them out, or fit it again.")
    if groups is not None or group_scores is None:
        return {"groups": None if groups is None else coded_groups(groups)}
    if not infers:
        raise Mistake("This correction was fitted without group_scores; give each row's group.")
    values = fitted_columns(group_scores, [names], "group_scores")[0]
    return {"groups": None, "group_scores": group_chances(values)}


def aligned_weights(sample_weight: Any, rows: Any) -> ByRow:
    """Check and return a sample weight per row. A pandas series must have the index of `rows`."""
    if isinstance(sample_weight, pd.Series):
        check_aligned(rows=rows, sample_weight=sample_weight)
    return as_weights(sample_weight, np.shape(rows)[0] if hasattr(rows, "shape") else len(rows))


def label_rates(prior: Any, labels: list[Any]) -> list[Any]:
    """For multi-label data, each label's target positive rate; None means its observed rate."""
    if prior is None:
        return [None] * len(labels)
    rates: Any = (
        [prior.get(label) for label in labels] if isinstance(prior, Mapping | pd.Series) else prior
    )
    if np.shape(rates) != (len(labels),) or None in list(rates):
        raise Mistake(
            f"With several labels a row, prior needs a rate for each of {listing(labels)}."
        )
    check_share("prior", rates)
    return list(rates)


def fitted_columns(scores: Any, known: list[list[Any]], name: str) -> tuple[Columns, list[str]]:
    """Order new scores' columns as they were in fitting; also return a warning of extra columns.

    `known` lists the sets of names that the columns may have, the classes last. A name may also
    end in its class, as p_spam does. Columns whose names say nothing go by position.
    """
    given = {str(column): column for column in column_names(scores)}
    options = sorted(known, key=len, reverse=True)  # one of two logits is not their difference
    for names in ([str(each) for each in option] for option in options if given):
        if names and set(names) <= set(given):
            table = pd.DataFrame(scores)[[given[each] for each in names]]
            extra = [column for text, column in given.items() if text not in names]
            unseen = f"{name} has columns that were not fitted, and are ignored: {listing(extra)}."
            return as_columns(table, name), [unseen] * bool(extra)
    values, classes = as_columns(scores, name), known[-1]
    width, named = values.shape[1], _labels_in(list(given), classes)
    if width == len(classes) and set(named) == set(classes):
        return values[:, [named.index(label) for label in classes]], []
    misplaced = any(own not in (None, at) for own, at in zip(named, classes[-width:], strict=False))
    recognized = set(given) & {str(each) for option in known for each in option}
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


def group_chances(values: Columns, groups: Codes | None = None) -> Columns:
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
