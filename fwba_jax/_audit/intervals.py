"""95% intervals for shares, and for differences of shares on the same rows.

Weighted rows are taken as a survey's: they count as fewer equal rows with the same variance.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

Interval = tuple[float, float]
Z95 = float(ndtri(0.975))
ONE_POINT = 0.01


class Flows(NamedTuple):
    """Of so many `rows`, those that a class `gained` wrongly and those that it `lost`."""

    gained: Any
    lost: Any
    rows: Any

    @classmethod
    def of(cls, gained: Any, lost: Any, squares: Any, total: Any, all_squares: Any) -> "Flows":
        """From sums of weights, and of their `squares` over the rows gained and lost."""
        with np.errstate(invalid="ignore", divide="ignore"):
            unit = np.where(squares > 0, np.divide(squares, gained + lost), all_squares / total)
            return cls(gained / unit, lost / unit, total / unit)

    @property
    def bias(self) -> Any:
        return (self.gained - self.lost) / self.rows

    def at(self, *place: Any) -> "Flows":
        return Flows(*(float(part[place]) for part in self))


def change(
    now: np.ndarray, then: np.ndarray, weight: np.ndarray, z: float = Z95
) -> tuple[float, Interval]:
    """How much more often `now` holds than `then`, on the same rows."""
    sums = weight @ (now & ~then), weight @ (then & ~now), weight**2 @ (now != then)
    flows = Flows.of(*sums, weight.sum(), weight @ weight).at()
    return flows.bias, difference_interval(*flows, z)


def share(holds: np.ndarray, weight: np.ndarray) -> tuple[float, Interval]:
    value, rows = float(weight @ holds / weight.sum()), effective_rows(weight)
    return value, share_interval(min(value, 1) * rows, rows)


def effective_rows(weight: np.ndarray) -> float:
    return float(weight.sum() ** 2 / (weight @ weight))


def is_negligible(bias: Interval) -> bool:
    """Whether a bias of at most one point is compatible with the interval."""
    return least_size(bias) <= ONE_POINT


def least_size(interval: Interval) -> float:
    return max(interval[0], -interval[1], 0)


def share_interval(count: float, n: float) -> Interval:
    """Wilson's score interval."""
    middle = (count + Z95**2 / 2) / (n + Z95**2)
    reach = Z95 * math.sqrt(count * (n - count) / n + Z95**2 / 4) / (n + Z95**2)
    return max(0.0, middle - reach), min(1.0, middle + reach)


def difference_interval(gained: float, lost: float, n: float, z: float = Z95) -> Interval:
    """Tango's score interval for (gained - lost) / n. It keeps its coverage when both are few."""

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
    """McNemar's test of no difference. It is under 0.05 just when Tango's interval excludes 0."""
    return 2 * ndtr(-np.abs(gained - lost) / np.sqrt(np.maximum(gained + lost, 1e-9)))
