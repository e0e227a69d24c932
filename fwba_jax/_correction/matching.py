"""Match a prior: fit all that a `Correction` holds, or with `match_prior` only its offsets."""

import warnings
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.groups import Chances, GroupOffsets, calibrate_groups, fit_groups
from fwba_jax._correction.offsets import (
    best_class,
    class_shares,
    matching_offsets,
    shares_of,
    shortfall,
    too_few_rows,
    weighted_to,
)
from fwba_jax._correction.shift import Calibrated, fit_reference
from fwba_jax._correction.shrinkage import supported_offsets
from fwba_jax._inputs.checks import Mistake, check_share, listing
from fwba_jax._inputs.class_names import match_columns, match_lone_column, select_classes
from fwba_jax._inputs.labels import (
    ByRow,
    Coded,
    Codes,
    check_aligned,
    coded_groups,
    column_names,
    effective_rows,
    is_matrix,
    rows_stood_for,
)
from fwba_jax._inputs.logits import Clues, LabeledLogits, code_labels, known_classes, read_logits
from fwba_jax._inputs.score_kinds import check_are_logits, resemble_probabilities, worse_than_chance
from fwba_jax._inputs.scores import (
    ByClass,
    Kind,
    Scores,
    as_columns,
    as_table,
    floor_of,
    floored,
    unpack_scores,
)

# The share of a class that no labelled row has. Calibrated probabilities are divided by shares.
_NO_SHARE = 1e-9


class FittingRows(NamedTuple):
    """The checked arguments of `fit`. `codes` are the true classes, with -1 for none; or None."""

    logits: Scores
    codes: Any
    weight: ByRow
    units: Codes | None = None
    groups: Coded | None = None
    group_scores: Chances | None = None

    def subset(self, keep: np.ndarray) -> "FittingRows":
        if keep.all():  # a copy of the logits may be large
            return self
        parts: Any = (
            None if part is None else part.subset(keep) if isinstance(part, Coded) else part[keep]
            for part in self
        )
        return FittingRows(*parts)

    def counted(self) -> "FittingRows":
        """The rows that have weight, and a label if there are labels."""
        return self.subset((self.weight > 0) & (self.codes is None or self.codes >= 0))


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


def read_offsets(offsets: Any, classes: list[Any]) -> ByClass:
    values = as_columns(offsets, "offsets").ravel().astype(float)
    if len(values) != len(classes) or not np.isfinite(values).all():
        raise Mistake(f"offsets must be a finite number for each of {listing(classes, 10)}.")
    return values


def fitting_groups(groups: Any, group_scores: Any) -> tuple[Coded | None, Chances | None]:
    """Code the protected `groups` given to `fit`, in the order of the columns of `group_scores`.

    Groups that come as `Coded` are in that order already.
    """
    coded = None if groups is None else coded_groups(groups)
    if coded and not coded.names:
        raise Mistake("No row has a group. Is a column of the groups empty?")
    if group_scores is None:
        return coded, None
    if not coded:
        raise Mistake(
            "Give the true groups beside group_scores (--group beside --group-scores); it is "
            "their shares that must match."
        )
    table = as_table(group_scores, "group_scores")
    if not isinstance(groups, Coded):
        names = known_classes(coded, table)
        if table.shape[1] == 1:
            names = match_lone_column(table, names, [])
        else:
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


def fit_offsets(
    rows: FittingRows, classes: list[Any], prior: ByClass | None
) -> tuple[ByClass, tuple[str, ...]]:
    """Fit class offsets to `counted` rows with finite logits, and give any warnings.

    Without labels the `prior` is the user's claim about these very rows, and is matched exactly.
    """
    logits, codes, weight, units, *_ = rows
    if codes is None:
        assert prior is not None
        offsets = matching_offsets(logits, None, prior, weight, rows_stood_for(weight))
        predicted = shares_of(best_class(logits, offsets), weight, len(classes))
        return offsets, shortfall(predicted, prior, weight)
    absent = list(compress(classes, np.bincount(codes, minlength=len(classes)) == 0))
    lacking = f"No labeled row is of the class {listing(absent, 10)}"
    if len(classes) - len(absent) < 2:
        raise Mistake(f"{lacking}. Add rows of each class, or match a prior without labels.")
    offsets, caveats = supported_offsets(logits, codes, weight, prior, units=units)
    return offsets, caveats + (f"{lacking}, so it is left as it is.",) * bool(absent)


def fit_classes(
    rows: FittingRows, classes: list[Any], prior: Any, offsets: ByClass | None
) -> dict[str, Any]:
    """Fit the fields of a `Correction` of one class a row.

    Any `offsets` given are kept. We then skip the reference that `adapt` needs, which is slow to
    fit, since `adapt` would only replace them.
    """
    floor, rows = floor_of(rows.logits), rows.counted()
    logits, codes, weight, *_ = rows = rows._replace(logits=floored(rows.logits, floor))
    if codes is None and (few := too_few_rows(len(logits), len(classes))):
        raise Mistake(few)
    if codes is None and rows.groups:
        raise Mistake(
            "To predict each group at its own rates, give the true labels too (--target)."
        )
    asked = None if prior is None else class_shares(prior, classes, "prior")
    found, caveats = fit_offsets(rows, classes, asked) if offsets is None else (offsets, ())
    own = shares = shares_of(codes, weight, len(classes)) if asked is None else asked
    if codes is not None:
        weight, own = weighted_to(shares, codes, weight)
    margins = np.diff(logits[:1000]) if len(classes) == 2 else logits
    fields: dict[str, Any] = {
        "prior": np.maximum(shares, _NO_SHARE),
        "offsets": found,
        "floor": floor,
        "caveats": caveats,
        "predicted": shares_of(best_class(logits, found), weight, len(classes)),
        "rows": effective_rows(weight),
        "in_unit_range": any(map(resemble_probabilities, (logits, margins))),
    }
    if codes is None:
        return fields
    calibration = calibrate(logits, codes, weight, rows_stood_for(rows.weight), found)
    fields["calibrated"] = calibrated = Calibrated(calibration, found, fields["prior"])
    if rows.groups:
        by_group, caveats = fit_groups(logits, found, codes, weight, *rows[3:])
        common = calibrated.probabilities(logits, calibrated.shares)
        intercepts = calibrate_groups(common, codes, weight, rows.groups)
        fields["by_group"] = by_group._replace(intercepts=intercepts)
        fields["caveats"] += caveats
    if offsets is None and own.all():
        fields["reference"] = fit_reference(calibrated, logits, codes, weight)
    return fields


def fit_labels(
    rows: FittingRows, logits: LabeledLogits, prior: Any, offsets: ByClass | None
) -> Iterator[dict[str, Any]]:
    """With several labels a row, yield the fields of a `Correction` of two classes for each."""
    for label, rate in enumerate(_label_rates(prior, logits.classes)):
        own = rows._replace(logits=logits.values[label], codes=rows.codes[:, label])
        if len(found := np.unique(own.counted().codes)) == 2:
            given = None if offsets is None else np.array([0, offsets[label]])
            yield fit_classes(own, [0, 1], rate, given)
        else:
            yield _leave_alone(own, int(found.any()))


def _label_rates(prior: Any, labels: list[Any]) -> list[Any]:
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


def _leave_alone(rows: FittingRows, always: int) -> dict[str, Any]:
    """The fields that change nothing, for a label that every labeled row has (1), or none (0)."""
    by_group = None
    if rows.groups:
        zeros = np.zeros((len(rows.groups.names), 2))
        inferred = None if rows.group_scores is None else zeros
        by_group = GroupOffsets(rows.groups.names, zeros, zeros, np.ones(len(zeros)), inferred)
    caveat = f"{'Every' if always else 'No'} labeled row has it, so its scores are left alone."
    return {
        "prior": np.eye(2)[always],
        "offsets": np.zeros(2),
        "floor": floor_of(rows.logits),
        "caveats": (caveat,),
        "by_group": by_group,
    }


def match_prior(
    logits: Any, *, prior: Any = None, y: Any = None, kind: Kind | None = None
) -> ByClass:
    """An offset for each class, so that `(logits + offsets).argmax(1)` has the prior's shares.

    Args:
        logits: A column for each class, of rows that the model was not trained on; or for two
            classes, class 1's log-odds. -inf is allowed.
        prior: The classes' shares: a list, a mapping from the columns, "uniform", or class 1's.
            Without `y`, it is your claim about these very rows.
        y: The true classes, as positions or as a data frame's column names. Alone, they give the
            prior. With `prior`, the rows are first weighted to it. Only as much bias is removed as
            these rows show.
        kind: What the scores are, if they are not plainly logits. The offsets are always for
            logits: add them to the log of "probabilities", or to minus "losses".

    The first offset is 0. A warning says if ties, or zero probabilities, keep the shares off.

    >>> logits = np.column_stack([np.linspace(0.5, 3, 40), np.zeros(40)])
    >>> np.bincount((logits + match_prior(logits, prior="uniform")).argmax(axis=1)).tolist()
    [20, 20]
    """
    values = as_columns(logits := unpack_scores(logits), "logits")
    check_aligned(logits=logits, y=y)
    # The caller adds the offsets to these very scores, so a blank among them cannot be filled.
    if np.isnan(values).any():
        raise Mistake("Some logits are missing. Drop their rows, or write -inf for no chance.")
    if kind is None:
        check_are_logits(values)
    names = column_names(logits) if values.shape[1] > 1 else []
    clues = Clues(kind or "logits", strict=kind is None)
    read = fitting_logits(logits if names else values, y, prior, clues)
    read.check_complete()
    scores, classes, codes = read.values[0], read.classes, code_labels(y, read.classes)
    if not names and classes != list(range(len(classes))):
        raise Mistake(
            f"y must hold positions among the columns of logits; it has {listing(classes, 10)}. "
            "To use labels of your own, pass logits as a data frame with those columns."
        )
    if codes is not None and (codes.ndim > 1 or codes.min() < 0):
        raise Mistake("y must hold one label for each row, with none missing.")
    if names and isinstance(prior, dict) and set(prior) == set(names):
        prior = [prior[name] for name in names]
    shares = None if prior is None else class_shares(prior, classes, "prior")
    few = too_few_rows(len(scores), len(classes)) if codes is None else ""
    if few and len(scores) < 2 * len(classes):
        raise Mistake(few)
    rows = FittingRows(floored(scores, floor_of(scores)), codes, np.ones(len(scores)))
    offsets, caveats = fit_offsets(rows, classes, shares)
    if shares is not None and codes is None:  # the caller's logits have no floor
        predicted = shares_of(best_class(scores, offsets), rows.weight, len(classes))
        caveats = shortfall(predicted, shares, rows.weight)
    for caveat in filter(None, [few, *caveats]):
        warnings.warn(caveat, stacklevel=2)
    return offsets
