"""95% intervals for shares, and for differences of shares on the same rows."""

import math

from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

Interval = tuple[float, float]
Z95 = float(ndtri(0.975))
ONE_POINT = 0.01


def is_negligible(bias: Interval) -> bool:
    """Whether a bias of at most one point is compatible with the interval."""
    return max(bias[0], -bias[1]) <= ONE_POINT


def share_interval(count: int, n: int) -> Interval:
    """Wilson's score interval."""
    middle = (count + Z95**2 / 2) / (n + Z95**2)
    reach = Z95 * math.sqrt(count * (n - count) / n + Z95**2 / 4) / (n + Z95**2)
    return max(0.0, middle - reach), min(1.0, middle + reach)


def difference_interval(gained: int, lost: int, n: int, z: float = Z95) -> Interval:
    """Tango's score interval for (gained - lost) / n. It keeps its coverage when both are few."""

    def upper(gained: int, lost: int) -> float:
        def excess(delta: float) -> float:
            linear = (2 * n - gained + lost) * delta - gained - lost
            root = math.sqrt(max(0.0, linear**2 + 8 * n * lost * delta * (1 - delta)))
            variance = n * ((root - linear) / (2 * n) + delta * (1 - delta))
            return n * delta - (gained - lost) - z * math.sqrt(max(0.0, variance))

        start = (gained - lost) / n + 1e-3 / n  # with no spread, the estimate is a root too
        return 1.0 if gained == n else float(brentq(excess, start, 1.0))

    return -upper(lost, gained), upper(gained, lost)


def p_value(gained: int, lost: int) -> float:
    """McNemar's test of no difference. It is under 0.05 just when Tango's interval excludes 0."""
    return float(2 * ndtr(-abs(gained - lost) / math.sqrt(max(gained + lost, 1))))
