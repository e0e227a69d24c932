"""The table P[group, true, predicted] of a classifier's behavior, and what follows from it.

Theory and the simulator give the whole table, which `read_table` reads. From rows of `Predictions`
we count its margins, a `Tally`, with 95% intervals for its shares and for their differences.

Weighted rows are taken as a survey's: they count as fewer equal rows with the same variance. Rows
of one unit, such as a patient, are not independent, so they are summed and count as one.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri, stdtrit

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import ByRow, Coded, Codes, effective_rows

Table = Float[np.ndarray, "*batch groups true predicted"]
Margin = Float[np.ndarray, "groups classes"]
Interval = tuple[float, float]
IntervalEstimate = tuple[float, Interval]
LEVEL, ONE_POINT = 0.05, 0.01


def z_for(tests: int) -> float:
    """The normal quantile at which `tests` intervals hold jointly at 95%, by Bonferroni."""
    return float(-ndtri(LEVEL / 2 / tests))


Z95 = z_for(1)


def least_size(interval: Interval) -> float:
    """The smallest absolute value in an interval: 0 if it contains zero."""
    return max(interval[0], -interval[1], 0)


def unit_sums(values: np.ndarray, units: Codes | None) -> np.ndarray:
    """Sum the values within each unit. Without `units`, each row is one."""
    return values if units is None else np.bincount(units, values)


def share(holds: np.ndarray, weight: ByRow, units: Codes | None = None) -> IntervalEstimate:
    """The share of rows in which `holds` is true, and Wilson's score interval for it."""
    value = min(float(weight @ holds / weight.sum()), 1.0)
    n = effective_rows(unit_sums(weight, units))
    if units is not None and n > 2 and 1e-9 < value < 1 - 1e-9:
        # Korn and Graubard's effective size, which allows for a variance taken from few units.
        residuals = unit_sums(weight * (holds - value), units) / weight.sum()
        size = value * (1 - value) / max(residuals @ residuals, 1e-18) * (1 - 1 / n)
        n = float(np.clip(size * (Z95 / stdtrit(n - 1, 0.975)) ** 2, n, effective_rows(weight)))
    middle = (value * n + Z95**2 / 2) / (n + Z95**2)
    reach = Z95 * math.sqrt(n * value * (1 - value) + Z95**2 / 4) / (n + Z95**2)
    return value, (max(0.0, middle - reach), min(1.0, middle + reach))


def paired_difference(counts: Iterable[float], z: float = Z95) -> IntervalEstimate:
    """The difference (gained - lost) / n between paired shares, and Tango's interval for it.

    `counts` are (gained, lost, n): of n rows, so many went from no to yes, and from yes to no. The
    interval holds each difference that the score test does not reject, and keeps its coverage when
    both counts are small.
    """
    gained, lost, n = map(float, counts)

    def upper(gained: float, lost: float) -> float:
        low, high = min((gained - lost) / n, 1.0), 1.0
        for _ in range(45):
            delta = (low + high) / 2
            linear = (2 * n - gained + lost) * delta - gained - lost
            root = math.sqrt(max(0.0, linear**2 + 8 * n * lost * delta * (1 - delta)))
            variance = (root - linear) / 2 + n * delta * (1 - delta)
            inside = n * delta - (gained - lost) <= z * math.sqrt(max(0.0, variance))
            low, high = (delta, high) if inside else (low, delta)
        return high

    return (gained - lost) / n, (-upper(lost, gained), upper(gained, lost))


def p_value(gained: Any, lost: Any) -> Any:
    """McNemar's p-value, which is under 0.05 just when Tango's interval excludes 0."""
    return 2 * ndtr(-np.abs(gained - lost) / np.sqrt(np.maximum(gained + lost, 1e-9)))


def read_table(table: Table, group: int | None = None, label: int | None = None) -> dict[str, Any]:
    """Compute a class's bias, share and recall, and the accuracy, from P[group, true, predicted].

    `label` and `group` are indexes. Bias is the predicted share less the true share. With no group
    they are over all rows. With no label they are of class 1; or if there are more than two
    classes, the bias is the total variation, and there is no share or recall.
    """
    with np.errstate(invalid="ignore"):  # NaN for a group or a class with no rows
        joint = table.sum(axis=-3) if group is None else table[..., group, :, :]
        joint = joint if group is None else joint / joint.sum(axis=(-2, -1), keepdims=True)
        # Working from the errors alone keeps very small ones accurate.
        errors = joint * (1 - np.eye(joint.shape[-1]))
        bias, accuracy = errors.sum(axis=-2) - errors.sum(axis=-1), 1 - errors.sum(axis=(-2, -1))
        if label is None and joint.shape[-1] > 2:
            none = np.nan * accuracy
            return {
                "bias": total_variation(bias),
                "accuracy": accuracy,
                "share": none,
                "recall": none,
            }
        label = 1 if label is None else label
        share = joint[..., label, :].sum(axis=-1)
        recall = joint[..., label, label] / share
    return {"bias": bias.take(label, -1), "accuracy": accuracy, "share": share, "recall": recall}


def worst_recall(table: Table) -> Float[np.ndarray, "*batch"]:
    """The worst group's accuracy: the lowest recall over the pairs of a group and a class."""
    recalls = ratio(np.einsum("...kk->...k", table), table.sum(axis=-1))
    return np.fmin.reduce(recalls, axis=(-2, -1))


def total_variation(bias: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch"]:
    """The share of predictions that must change for each class to be predicted at its true rate.

    `bias` is each class's predicted share less its true share.

    >>> float(total_variation([0.25, -0.25, 0.0]))
    0.25
    """
    return np.abs(np.asarray(bias)).sum(axis=-1) / 2


def check_pairs(groups: int, classes: int, most: int = 100_000) -> None:
    if groups * classes > most:
        raise Mistake(
            f"There are {groups:,} groups and {classes:,} classes; the limit is {most:,} pairs. "
            "Merge some groups. Is the group an identifier or a measurement?"
        )


class Tally(NamedTuple):
    """The margins and the diagonal of the table, counted from rows, as [group, class] arrays.

    The whole table would be too large for thousands of classes. With several labels a row, each
    column is a label, and holds the figures of "has it" in that label's problem of two classes.

    Attributes:
        groups, classes: The names of the rows and the columns.
        rows: How many rows are of the class.
        total, true, predicted, correct: The weight of the group; of the class's rows; of the rows
            predicted to be of it; and of those that are both.
        unseen, all_unseen: The weight of the class's rows, and of all the group's, that have no
            prediction. They count in nothing else.
        errors: The false positives, the false negatives and the group's size, each as a number of
            independent and equally weighted rows. Tests and intervals rest on these.
    """

    groups: list[Any]
    classes: list[Any]
    multilabel: bool
    errors: Float[np.ndarray, "3 groups classes"]
    rows: Margin
    total: Margin
    true: Margin
    predicted: Margin
    correct: Margin
    unseen: Margin
    all_unseen: Margin

    @classmethod
    def join(cls, labels: list[Any], tallies: list["Tally"]) -> "Tally":
        """Join the tallies of several labels' problems of two classes, as a column for each."""
        groups, _, _, *margins = zip(*tallies, strict=True)
        return cls(groups[0], labels, True, *(np.stack(each, -1)[..., 1, :] for each in margins))

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    @property
    def share(self) -> Margin:
        return ratio(self.true, self.total)

    @property
    def predicted_share(self) -> Margin:
        return ratio(self.predicted, self.total)

    @property
    def bias(self) -> Margin:
        """The predicted share less the true share; 0 in a group with no rows."""
        false_positives, false_negatives, size = self.errors
        return ratio(false_positives - false_negatives, size, 0)

    @property
    def false_positives(self) -> Margin:
        """The weight of the rows that are wrongly predicted to be of the class."""
        return self.predicted - self.correct

    @property
    def recall(self) -> Margin:
        """The recall. Like precision and F1, it is NaN for a class with no rows."""
        return ratio(self.correct, self.true)

    @property
    def precision(self) -> Margin:
        return ratio(self.correct, self.predicted * (self.true > 0))

    @property
    def f1(self) -> Margin:
        return ratio(2 * self.correct, (self.true + self.predicted) * (self.true > 0))

    def estimate_bias(self, group: int, code: int, z: float = Z95) -> IntervalEstimate:
        """One class's bias in one group, with its interval."""
        return paired_difference(self.errors[:, group, code], z)

    def total_bias(self, bias: Margin | None = None) -> Float[np.ndarray, " groups"]:
        """Each group's total variation; with several labels a row, the sum of their sizes."""
        return total_variation(self.bias if bias is None else bias) * (1 + self.multilabel)

    def mean_bias(self, bias: Margin | None = None) -> float:
        """The groups' total biases, averaged by their sizes. Opposite biases do not cancel."""
        sizes = self.total.max(axis=1)
        return float(ratio(self.total_bias(bias) @ sizes, sizes.sum(), 0))

    def least_total_bias(self, z: float) -> Float[np.ndarray, " groups"]:
        """A lower confidence bound, `z` standard errors down, on each group's total variation.

        Noise adds to the size of every class's bias b, so with many classes their sum is far too
        large. By Stein's lemma, b tanh(b / s) - s / cosh(b / s)^2 is on average no more than the
        true size, where s is the standard error of b. Its variance is under 1.6 s^2.
        """
        false_positives, false_negatives, size = self.errors
        error = ratio(np.sqrt(false_positives + false_negatives), size, 0)
        sign = np.tanh(ratio(self.bias, error, 0))
        sizes = self.bias * sign - error * (1 - sign**2)
        return (sizes.sum(axis=1) - z * np.sqrt(1.6 * (error**2).sum(axis=1))) / 2

    def chance_bias(self) -> float:
        """The mean bias that sampling noise gives an unbiased model with as many errors."""
        false_positives, false_negatives, size = self.errors
        noise = np.sqrt(2 / np.pi * (false_positives + false_negatives))
        return self.mean_bias(ratio(noise, size, 0))


@dataclass(frozen=True)
class Predictions:
    """A classifier's predictions beside the truth, as indexes into `classes`, or -1 if missing.

    With several labels a row, `classes` are the labels, and `truth` and `predicted` have a column
    of 0 and 1 for each. `units` numbers the rows that belong together, such as one patient's.

    >>> rows = Predictions(["a", "b"], np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), np.ones(4))
    >>> rows.tally().bias.tolist(), rows.accuracy()[0]
    ([[-0.25, 0.25]], 0.75)
    """

    classes: list[Any]
    truth: Int[np.ndarray, "n *labels"]
    predicted: Int[np.ndarray, "n *labels"]
    weight: ByRow
    units: Codes | None = None

    @property
    def multilabel(self) -> bool:
        return self.truth.ndim == 2

    @property
    def correct(self) -> Bool[np.ndarray, "n *labels"]:
        return self.truth == self.predicted

    @property
    def counted(self) -> Bool[np.ndarray, "n *labels"]:
        """Mark the entries that have a label, a prediction and a weight above zero."""
        return ((self.truth.T >= 0) & (self.predicted.T >= 0) & (self.weight > 0)).T

    def split(self) -> list["Predictions"]:
        """Split several labels a row into a problem of two classes for each; else keep the one."""
        if not self.multilabel:
            return [self]
        columns = zip(self.truth.T, self.predicted.T, strict=True)
        return [Predictions([0, 1], *each, self.weight, self.units) for each in columns]

    def complete(self) -> "Predictions":
        """Keep only the `counted` entries, each as a row. One row's labels stay one unit."""
        kept = self.counted.nonzero()
        rows = kept[0]
        units = self.units[rows] if self.units is not None else rows if self.multilabel else None
        truth, predicted = self.truth[kept], self.predicted[kept]
        return Predictions(self.classes, truth, predicted, self.weight[rows], units)

    def accuracy(self) -> IntervalEstimate:
        """The share of the counted entries that are right, with its interval."""
        rows = self.complete()
        return share(rows.correct, rows.weight, rows.units)

    def accuracy_change(self, before: "Predictions") -> IntervalEstimate:
        """The accuracy less that of `before`, which predicts the same rows, with its interval."""
        rows = self.complete()
        return paired_change(rows.correct, before.correct[self.counted], rows.weight, rows.units)

    def tally(self, groups: Coded | None = None) -> Tally:
        """Count the table by `groups`, leaving out rows with none; or over all rows, as group 0."""
        if self.multilabel:
            return Tally.join(self.classes, [problem.tally(groups) for problem in self.split()])
        groups = groups or Coded(np.zeros(len(self.weight), int), [None])
        shape = len(groups.names), len(self.classes)
        check_pairs(*shape)
        labelled = self.weight * ((self.truth >= 0) & (groups.codes >= 0))
        weight, wrong = labelled * (self.predicted >= 0), ~self.correct
        # Each row's flat index in a margin. What is missing has no weight, so any index will do.
        first = groups.codes.clip(0) * shape[1]
        true, predicted = first + self.truth.clip(0), first + self.predicted.clip(0)

        def margin(cells: Codes, values: np.ndarray) -> Margin:
            return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)

        def over_classes(values: Margin) -> Margin:
            return np.broadcast_to(values.sum(axis=1, keepdims=True), shape)

        def sum_by_unit(cells: Codes, values: np.ndarray, rows: Any) -> tuple[Codes, np.ndarray]:
            if self.units is None:
                return cells, values
            count = self.units.max() + 1
            pair, pairs = pd.factorize(cells * count + self.units[rows])
            return pairs // count, np.bincount(pair, values)

        # A wrong row adds to the class that it was given, and takes from its own.
        cells, net = sum_by_unit(
            np.append(predicted[wrong], true[wrong]),
            np.append(weight[wrong], -weight[wrong]),
            np.tile(np.flatnonzero(wrong), 2),
        )
        places, sizes = sum_by_unit(first, weight, slice(None))
        actual, unseen = margin(true, weight), margin(true, labelled - weight)
        total, squares = over_classes(actual), margin(cells, net**2)
        gained, lost = margin(cells, net.clip(0)), margin(cells, (-net).clip(0))
        # Equal rows of this weight would give the same variance. Where no unit errs (up to
        # rounding), it is taken from all the units.
        all_squares = over_classes(margin(places, sizes**2))
        errs = squares > 1e-24 * all_squares
        row_weight = np.where(errs, ratio(squares, gained + lost), ratio(all_squares, total))
        return Tally(
            groups.names,
            self.classes,
            multilabel=False,
            errors=ratio(np.array([gained, lost, total]), row_weight, 0),
            rows=margin(true, weight > 0),
            total=total,
            true=actual,
            predicted=margin(predicted, weight),
            correct=margin(true, weight * ~wrong),
            unseen=unseen,
            all_unseen=over_classes(unseen),
        )


def paired_change(
    new: np.ndarray, old: np.ndarray, weight: ByRow, units: Codes | None = None, z: float = Z95
) -> IntervalEstimate:
    """The share of rows in which `new` is true, less that for `old`; and its interval."""
    return (
        Predictions([False, True], 1 * old, 1 * new, weight, units).tally().estimate_bias(0, 1, z)
    )


def ratio(top: Any, bottom: Any, otherwise: float = np.nan) -> np.ndarray:
    """Divide, with `otherwise` wherever `bottom` is not above zero."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


def macro_mean(rates: Margin) -> Float[np.ndarray, " groups"]:
    """Each group's mean of a rate, such as recall, over the classes for which it is defined."""
    return ratio(np.nansum(rates, axis=1), np.isfinite(rates).sum(axis=1))
