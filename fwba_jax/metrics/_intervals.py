"""95% intervals for shares, and for differences of shares on the same rows.

Weighted rows are taken as a survey's: they count as fewer equal rows with the same variance. Rows
of one unit, such as a patient, are not independent, so they are summed and count as one.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from fwba_jax._inputs.labels import ByRow, Codes, effective_rows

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
