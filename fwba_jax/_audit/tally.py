"""Count each class's true, predicted and wrong rows in each group, and test them for bias."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from fwba_jax._audit.data import AuditData
from fwba_jax._audit.findings import Flag
from fwba_jax._audit.groups import Grouping
from fwba_jax._audit.intervals import (
    LEVEL,
    Discordant,
    Interval,
    least_size,
    p_value,
    unit_sums_by_cell,
    z_for,
)
from fwba_jax._inputs.labels import Coded, Codes
from fwba_jax.metrics._table import check_pairs


class Tally(NamedTuple):
    """Each class's true, predicted and correct counts in each group: a confusion table's margins.

    Fields are [group, class] arrays. `rows` counts the class's rows. `total`, `true`, `said` and
    `hits` are the weights of the group, the class's rows, its predictions and its right ones.
    The full table P[group, true, predicted] would be too large for many classes.
    """

    rows: np.ndarray
    total: np.ndarray
    true: np.ndarray
    said: np.ndarray
    hits: np.ndarray
    errors: Discordant
    multilabel: bool = False

    @classmethod
    def from_rows(
        cls, data: AuditData, groups: Coded | None = None, predicted: Codes | None = None
    ) -> "Tally":
        """Count by group and class, using the model's predictions unless `predicted` is given."""
        predicted = data.predicted if predicted is None else predicted
        group = 0 * data.truth if groups is None else groups.codes[data.keep]
        shape = 1 if groups is None else len(groups.names), len(data.classes)
        check_pairs(*shape)
        weight, first = data.weight * (group >= 0), np.maximum(group, 0) * shape[1]
        true, said, wrong = first + data.truth, first + predicted, predicted != data.truth

        def table(cells: Codes, values: Any) -> np.ndarray:
            return np.bincount(cells, values, np.prod(shape)).reshape(shape)

        # A wrong row adds to the class that it was given, and takes from its own.
        cells, net = unit_sums_by_cell(
            np.append(said[wrong], true[wrong]),
            np.append(weight[wrong], -weight[wrong]),
            None if data.units is None else np.tile(data.units[wrong], 2),
        )
        places, sizes = unit_sums_by_cell(first, weight, data.units)
        total = np.repeat(table(first, weight)[:, :1], shape[1], axis=1)
        sums = (table(cells, each) for each in (net.clip(0), (-net).clip(0), net**2))
        errors = Discordant.from_sums(*sums, total, table(places, sizes**2)[:, :1])  # type: ignore[call-arg]
        weights = table(true, weight), table(said, weight), table(true, weight * ~wrong)
        return cls(table(true, group >= 0).astype(int), total, *weights, errors)

    @classmethod
    def of_labels(cls, labels: Sequence["Tally"]) -> "Tally":
        """Join the binary counts of several labels into one table, with a column per label."""
        arrays = np.array([(*each[:5], *each.errors) for each in labels])[..., 1].transpose(1, 2, 0)
        rows, total, true, said, hits, *errors = arrays
        return cls(rows.astype(int), total, true, said, hits, Discordant(*errors), True)

    @property
    def bias(self) -> np.ndarray:
        return _ratio(self.errors.gained - self.errors.lost, self.errors.rows, 0)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.hits, self.true, np.nan)

    @property
    def tested(self) -> np.ndarray:
        """Mark the [group, class] pairs whose predicted share is tested against the true share.

        Empty groups are skipped. Of two classes, only the over-predicted one is tested.
        """
        first = self.bias[:, :1] > 0
        is_binary = self.rows.shape[1] == 2 and not self.multilabel
        return (self.total > 0) & (np.hstack([first, ~first]) if is_binary else True)

    def total_bias(self, bias: np.ndarray | None = None) -> np.ndarray:
        """Return each group's total variation from the true shares; if multi-label, sum |bias|."""
        return np.abs(self.bias if bias is None else bias).sum(axis=1) / (2 - self.multilabel)

    def mean_bias(self, bias: np.ndarray | None = None) -> float:
        """The groups' total biases, averaged by their sizes. Opposite biases do not cancel."""
        sizes = self.total.max(axis=1)
        return float(_ratio(self.total_bias(bias) @ sizes, sizes.sum(), 0))

    def chance_bias(self) -> float:
        """Return the mean bias that sampling noise gives an unbiased model with as many errors."""
        gained, lost, rows = self.errors
        return self.mean_bias(_ratio(np.sqrt(2 / np.pi * (gained + lost)), rows, 0))

    def rates(self, group: int, code: int, z: float) -> tuple[float, float, float, Interval]:
        """A class's true share of a group, its predicted share, the bias, and its interval."""
        prior, said = (float(w[group, code] / self.total[group, code]) for w in self[2:4])
        return prior, said, *self.errors.estimate((group, code), z)

    def p_value_of_equal_groups(self) -> float:
        """Test that each class has the same bias in every group, by the largest gap, corrected."""
        (gained, lost, rows), filled = np.nan_to_num(self.errors), self.total > 0
        part = _ratio(self.total, self.total.sum(axis=0), 0)
        common = (part * self.bias).sum(axis=0)
        # A small group with no errors still varies as one with the common bias would.
        wrong = np.maximum(_ratio(gained + lost, rows, 0), np.abs(common))
        own = _ratio(wrong - common**2, rows, 0)
        variance = own * (1 - 2 * part) + (part**2 * own).sum(axis=0)
        gaps = _ratio(np.abs(self.bias - common), np.sqrt(variance.clip(0)), 0)[filled]
        tests = self.tested.sum() / (2 if filled.any(axis=1).sum() == 2 else 1)
        return min(1.0, float(2 * ndtr(-gaps.max(initial=0)) * max(tests, 1)))


def significant_biases(
    classes: list[Any], overall: Tally, groupings: Sequence[tuple[Grouping, Tally]]
) -> tuple[float, list[Flag]]:
    """Find the classes predicted significantly too often or too seldom, overall or in a group.

    Returns the Bonferroni-corrected p-value of no bias anywhere, and those biases, largest first.
    With groups, half of the 5% level goes to the overall tests, and half to all the groups'.
    """
    in_groups = sum(tally.tested.sum() for _, tally in groupings)
    least, flags = 1.0, []
    for grouping, tally in [(None, overall), *groupings]:
        tests = (in_groups if grouping else overall.tested.sum()) * (2 if in_groups else 1)
        chance = np.where(tally.tested, tests * p_value(*tally.errors[:2]), 1)
        least = min(least, float(chance.min(initial=1)))
        for group, code in np.argwhere(chance < LEVEL).tolist():
            name, by = (grouping.actual.names[group], grouping.by) if grouping else (None, None)
            flags.append(Flag(classes[code], name, by, *tally.rates(group, code, z_for(tests))))
    return least, sorted(flags, key=lambda flag: -least_size(flag.bias_interval))


def defined(value: Any) -> float | None:
    """Return the value as a float, or None if it is NaN."""
    return None if np.isnan(value) else float(value)


def _ratio(top: Any, bottom: Any, otherwise: float) -> np.ndarray:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)
