"""What an audit finds. Rates are fractions, intervals are 95%, and what is undefined is None."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fwba_jax.metrics._table import LEVEL, Interval, least_size, total_variation

Cause = Literal[
    "offset",
    "prior",
    "prior-shift",
    "class-weight",
    "threshold",
    "miscalibration",
    "no-skill",
    "swapped-labels",
    "unexplained",
]
BROKEN = "swapped-labels", "no-skill"  # the causes that no fix for bias can mend
_MOST_UNPREDICTED = 0.05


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
    recall: float | None = None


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


@dataclass(frozen=True)
class TotalBias:
    """The total variation of many classes, overall or in a `group`, and a bound that it is over."""

    group: Any
    by: str | None
    total_variation: float
    at_least: float


@dataclass(frozen=True)
class BlindSpot:
    """The worst bias that could hide in the `share` of rows for which a model has no prediction.

    The bias is the predicted less the true share of class `label`, overall or in one `group`.
    """

    label: Any
    group: Any
    by: str | None
    share: float
    bias: float
    bias_interval: Interval


@dataclass(frozen=True)
class Amplification:
    """Bias amplification metrics for one group column: Wang and Russakovsky's, and Zhao's.

    `p_value` tests whether all the groups have the same bias.
    """

    by: str
    p_value: float
    a_to_t: float | None = None
    a_to_t_interval: Interval | None = None
    t_to_a: float | None = None
    t_to_a_interval: Interval | None = None
    zhao: float | None = None
    zhao_interval: Interval | None = None


@dataclass(frozen=True)
class Contribution:
    """One feature's term (weight times value) in a linear model's score between the classes.

    The score is taken midway between the class means, where it is 0 if neither class is favored.
    """

    feature: str
    offset: float
    offset_interval: Interval


@dataclass(frozen=True)
class Outcome:
    """One class's or group's recall and bias (predicted less true share) after a mitigation."""

    label: Any
    bias: float
    recall: float | None
    false_positives: Any = None  # of a class, in rows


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
    f1: float | None = None
    group_bias: float | None = None
    classes: Sequence[Outcome] = ()
    groups: Sequence[Outcome] = ()
    chance_bias: float | None = None
    command: str | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings:
    """Everything that an audit measured and concluded: the fields of an `Audit`."""

    model: str  # what was audited, as a phrase such as "the column 'predicted'"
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
    significant: bool | None
    favored: Any
    effect: Literal["amplifies", "attenuates"] | None
    classes: list[Rates]
    flags: list[Flag]
    total_biases: list[TotalBias]
    amplification: list[Amplification]
    multilabel: bool
    units: int | None
    blind_spots: list[BlindSpot]
    no_verdict: str | None = None

    groups: list[Rates]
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
    train_prior: Sequence[float] | None = None
    recommendation: str | None = None
    notes: list[str]
    advice: Sequence[str] = ()  # its paragraphs, of which the first is one sentence
    command: str | None = None
    command_for_train_prior: str | None = None

    @property
    def overall_flags(self) -> list[Flag]:
        """The significant biases over all rows, as against those within a group."""
        return [flag for flag in self.flags if flag.by is None]

    @property
    def commands(self) -> list[tuple[str, str]]:
        """Each command that the advice names, after a phrase that says what it is for."""
        if self.command and (other := self.command_for_train_prior):
            return [
                ("For the shares of these rows", self.command),
                ("For those in training", other),
            ]
        return [("To apply it", self.command)] if self.command else []

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    @property
    def total_bias(self) -> float:
        """Total variation between predicted and true class shares; if multi-label, sum |bias|."""
        biases = np.array([rates.bias or 0 for rates in self.classes])
        return float(total_variation(biases)) * (1 + self.multilabel)

    @property
    def groups_differ(self) -> bool:
        """Whether there is a significant bias, and it is clearly not the same in every group."""
        level = LEVEL / max(len(self.amplification), 1)
        return bool(self.flags) and any(each.p_value < level for each in self.amplification)

    @property
    def is_blind(self) -> bool:
        """Whether so many rows lack a prediction that they could overturn the findings."""
        seen = [least_size(flag.bias_interval) for flag in self.overall_flags]
        limit = max([_MOST_UNPREDICTED, *seen])
        return any(spot.by is None and spot.share > limit for spot in self.blind_spots)

    @property
    def neglected_classes(self) -> list[Rates]:
        """The classes that are predicted never, or clearly far less often than they occur.

        That means under a tenth as often; or for a class in under 10% of the rows, under half.
        """

        def is_neglected(prior: float, predicted: float, most_bias: float) -> bool:
            is_seldom = predicted < prior * (0.5 if prior < 0.1 else 0.1)
            return not predicted or (is_seldom and most_bias < 0 and bool(self.overall_flags))

        return [
            r
            for r in self.classes
            if r.prior and r.bias_interval
            if is_neglected(r.prior, r.predicted_rate or 0, r.bias_interval[1])
        ]

    @property
    def screened_classes(self) -> list[Rates]:
        """The rare classes that are significantly over-predicted, as by a screening test."""
        rare = 1 / 3 if self.is_binary or self.multilabel else 0.5 / len(self.classes)
        over = {flag.label for flag in self.overall_flags if flag.bias > 0}
        return [r for r in self.classes if r.label in over and r.prior and r.prior < rare]

    def toward_positive(self, flag: Flag) -> Flag:
        """Restate a bias toward the negative class as the opposite bias toward the positive one."""
        if not self.is_binary or flag.label == self.positive:
            return flag
        (low, high), shares = flag.bias_interval, (1 - flag.prior, 1 - flag.predicted_rate)
        return Flag(self.positive, flag.group, flag.by, *shares, -flag.bias, (-high, -low))


def defined(value: Any) -> float | None:
    """Return the value as a float, or None if it is NaN."""
    return None if np.isnan(value) else float(value)
