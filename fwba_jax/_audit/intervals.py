"""95% intervals for shares, and for differences of shares on the same rows.

Weighted rows are taken as a survey's: they count as fewer equal rows with the same variance. Rows
of one unit, such as a patient, are not independent, so they are summed and count as one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from fwba_jax._inputs.labels import ByRow, Codes, effective_rows

Interval = tuple[float, float]
LEVEL, ONE_POINT = 0.05, 0.01
Z95 = float(ndtri(0.975))


class Discordant(NamedTuple):
    """The counts for McNemar's paired test: how many of `rows` went from no to yes, and back.

    For a class's bias, `gained` counts its false positives, and `lost` its false negatives.
    """

    gained: Any
    lost: Any
    rows: Any

    @classmethod
    def from_sums(
        cls, gained: Any, lost: Any, squares: Any, total: Any, all_squares: Any
    ) -> "Discordant":
        """Convert weighted counts to effective unweighted counts with the same variance.

        `squares` sums the squared weights of the discordant rows, and `all_squares` those of all
        rows.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            discordant = squares > 1e-18  # a unit's weights may cancel only up to rounding
            size = np.where(discordant, np.divide(squares, gained + lost), all_squares / total)
            return cls(gained / size, lost / size, total / size)

    def estimate(self, place: Any = (), z: float = Z95) -> tuple[float, Interval]:
        """Return the paired difference in proportions, (gained - lost) / rows, and its interval.

        `place` picks one entry if the counts are arrays.
        """
        gained, lost, rows = (float(part[place]) for part in self)
        return (gained - lost) / rows, difference_interval(gained, lost, rows, z)


def unit_sums(values: np.ndarray, units: Codes | None) -> np.ndarray:
    """Sum the values in each cluster of rows (such as a patient); unchanged if `units` is None."""
    return values if units is None else np.bincount(units, values)


def unit_sums_by_cell(
    cells: Codes, values: np.ndarray, units: Codes | None
) -> tuple[Codes, np.ndarray]:
    """Sum values by cluster of rows and by table entry; return each sum's entry, and the sums.

    `cells` gives each value's flat index in a table, and `units` its cluster (such as a patient).
    """
    if units is None:
        return cells, values
    count = units.max(initial=0) + 1
    kind, kinds = pd.factorize(cells * count + units)
    return kinds // count, np.bincount(kind, values)


def paired_change(
    new: np.ndarray, old: np.ndarray, weight: ByRow, units: Codes | None = None, z: float = Z95
) -> tuple[float, Interval]:
    """The share of rows in which `new` is true, less that for `old`; and its interval."""
    net, totals = unit_sums(weight * new - weight * old, units), unit_sums(weight, units)
    sums = net[net > 0].sum(), abs(net[net < 0].sum()), net @ net
    return Discordant.from_sums(*sums, totals.sum(), totals @ totals).estimate(z=z)


def share(holds: np.ndarray, weight: ByRow, units: Codes | None = None) -> tuple[float, Interval]:
    """The share of rows in which `holds` is true, and Wilson's score interval for it."""
    value, totals = min(float(weight @ holds / weight.sum()), 1.0), unit_sums(weight, units)
    n = effective_rows(totals)
    spread = unit_sums(weight * (holds - value), units) / weight.sum()
    if units is not None and n > 2 and 1e-9 < value < 1 - 1e-9:
        # Korn and Graubard's effective size, which allows for a variance taken from few units.
        size = value * (1 - value) / max(spread @ spread, 1e-18) * (1 - 1 / n)
        n = float(np.clip(size * (Z95 / stdtrit(n - 1, 0.975)) ** 2, n, effective_rows(weight)))
    middle = (value * n + Z95**2 / 2) / (n + Z95**2)
    reach = Z95 * math.sqrt(n * value * (1 - value) + Z95**2 / 4) / (n + Z95**2)
    return value, (max(0.0, middle - reach), min(1.0, middle + reach))


def least_size(interval: Interval) -> float:
    """Return the smallest absolute value in a confidence interval: 0 if it contains zero."""
    return max(interval[0], -interval[1], 0)


def z_for(tests: int) -> float:
    """Return the normal quantile at which `tests` intervals hold jointly at 95%, by Bonferroni."""
    return float(-ndtri(LEVEL / 2 / tests))


def difference_interval(gained: float, lost: float, n: float, z: float = Z95) -> Interval:
    """Return Tango's confidence interval for a paired difference in proportions.

    The difference is (gained - lost) / n, where `gained` and `lost` count the discordant pairs. The
    interval keeps its coverage when both are few.
    """

    def upper(gained: float, lost: float) -> float:
        low, high = min((gained - lost) / n, 1.0), 1.0
        for _ in range(45):
            delta = (low + high) / 2
            linear = (2 * n - gained + lost) * delta - gained - lost
            root = math.sqrt(max(0.0, linear**2 + 8 * n * lost * delta * (1 - delta)))
            variance = n * ((root - linear) / (2 * n) + delta * (1 - delta))
            inside = n * delta - (gained - lost) <= z * math.sqrt(max(0.0, variance))
            low, high = (delta, high) if inside else (low, delta)
        return high

    return -upper(lost, gained), upper(gained, lost)


def p_value(gained: Any, lost: Any) -> Any:
    """Return McNemar's p-value, which is under 0.05 just when Tango's interval excludes 0."""
    return 2 * ndtr(-np.abs(gained - lost) / np.sqrt(np.maximum(gained + lost, 1e-9)))
