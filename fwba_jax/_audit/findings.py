"""What an audit finds. Rates are fractions, intervals are 95%, and what is undefined is None."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fwba_jax._audit.intervals import Interval

Cause = Literal[
    "offset",
    "prior",
    "prior-shift",
    "class-weight",
    "threshold",
    "no-skill",
    "swapped-labels",
    "unexplained",
]


@dataclass(frozen=True)
class Rates:
    """A class's true and predicted share of all rows, or the positive class's share of a group."""

    label: Any
    rows: int
    prior: float | None = None
    predicted_rate: float | None = None
    bias: float | None = None
    bias_interval: Interval | None = None
    by: str | None = None  # the column that a group is of


@dataclass(frozen=True)
class Flag:
    """A class with a significant bias, over all rows or within one `group` of the column `by`."""

    label: Any
    group: Any
    by: str | None
    prior: float
    predicted_rate: float
    bias: float
    bias_interval: Interval


@dataclass(frozen=True, kw_only=True)
class Amplification:
    """How much more tightly the predictions tie some groups to classes than the data does."""

    by: str
    a_to_t: float | None = None
    a_to_t_interval: Interval | None = None
    t_to_a: float | None = None
    t_to_a_interval: Interval | None = None
    zhao: float | None = None
    zhao_interval: Interval | None = None


@dataclass(frozen=True)
class Contribution:
    """A feature's part of the offset: its weight times its value midway between the classes."""

    feature: str
    offset: float
    offset_interval: Interval


@dataclass(frozen=True)
class Fix:
    """The bias and accuracy that a mitigation gives on rows that it was not fitted to."""

    mitigation: str
    bias: float
    bias_interval: Interval
    accuracy: float
    accuracy_interval: Interval
    accuracy_change: float
    accuracy_change_interval: Interval
    total_variation: float
    recall: float | None = None
    recall_interval: Interval | None = None
    precision: float | None = None
    precision_interval: Interval | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings:
    """The fields of an `Audit`. One that is added needs a plain default, for older pickles."""

    rows: int
    rows_left_out: int
    missing: dict[str, int]
    positive: Any
    prior: float
    predicted_rate: float
    bias: float
    bias_interval: Interval
    accuracy: float
    accuracy_interval: Interval
    p_value: float
    significant: bool
    favored: Any
    effect: Literal["amplifies", "attenuates"] | None
    classes: list[Rates]
    flags: Sequence[Flag] = ()
    amplification: Sequence[Amplification] = ()

    groups: list[Rates] = field(default_factory=list)
    a_to_t: float | None = None
    a_to_t_interval: Interval | None = None
    t_to_a: float | None = None
    t_to_a_interval: Interval | None = None
    zhao: float | None = None
    zhao_interval: Interval | None = None

    bayes_bias: float | None = None
    bayes_bias_interval: Interval | None = None
    bayes_assumption: str | None = None
    threshold_bias: float | None = None
    threshold_bias_interval: Interval | None = None
    asymmetry: float | None = None
    offset: float | None = None
    offset_interval: Interval | None = None
    contributions: list[Contribution] = field(default_factory=list)
    cause: Cause | None = None
    evidence: str | None = None

    fixes: list[Fix] = field(default_factory=list)
    recall_of: Any = None
    target_prior: Sequence[float] | None = None
    recommendation: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def overall_flags(self) -> list[Flag]:
        """The significant biases over all rows, as against those within a group."""
        return [flag for flag in self.flags if flag.by is None]
