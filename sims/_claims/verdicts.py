"""Turn measured effects, with their intervals, into a verdict on a claim."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd


class Effect(NamedTuple):
    """A measured effect: its mean over training runs, and the 95% confidence interval."""

    effect: float
    low: float
    high: float

    @classmethod
    def of(cls, per_run: pd.Series) -> "Effect":
        from scipy.special import stdtrit  # slow to import, and --help does not need it

        reach = stdtrit(per_run.count() - 1, 0.975) * per_run.sem()
        return cls(per_run.mean(), per_run.mean() - reach, per_run.mean() + reach)


@dataclass(frozen=True)
class Check:
    """One statistical test of a claim: the measured effect must lie between `least` and `most`.

    A check with a `condition` tries the claim outside the paper's own setting. If it fails, the
    claim holds only under that condition.
    """

    test: str
    measured: Effect
    least: float = -np.inf
    most: float = np.inf
    condition: str = ""

    @property
    def outcome(self) -> str:
        """Whether the check "passes", "fails" or is "undecided".

        It passes if the effect's whole interval is inside the bounds, and fails if all is outside.
        """
        if self.least < self.measured.low and self.measured.high < self.most:
            return "passes"
        if self.measured.high < self.least or self.most < self.measured.low:
            return "fails"
        return "undecided"

    def as_row(self) -> dict[str, float | str]:
        bounds = {"least": self.least, "most": self.most}
        return {"test": self.test, **self.measured._asdict(), **bounds, "outcome": self.outcome}


def verdict(checks: Sequence[Check]) -> str:
    central = {check.outcome for check in checks if not check.condition}
    if "fails" in central:
        return "does not hold"
    if central != {"passes"}:
        return "inconclusive"
    if limits := [check.condition for check in checks if check.outcome == "fails"]:
        return "holds only when " + " and ".join(dict.fromkeys(limits))
    return "holds" if all(check.outcome == "passes" for check in checks) else "inconclusive"
