"""What an audit finds. Rates are fractions, intervals are 95%, and what is undefined is None."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from fwba_jax._audit import report, wording
from fwba_jax._audit.intervals import Interval
from fwba_jax._command import write_atomically
from fwba_jax._names import look_up

FORMAT = 1


@dataclass(frozen=True)
class Rates:
    """A class's true and predicted share of all rows, or the positive class's share of a group."""

    label: Any
    rows: int
    prior: float | None = None
    predicted_rate: float | None = None
    bias: float | None = None
    bias_interval: Interval | None = None


@dataclass(frozen=True)
class Contribution:
    """A feature's part of the offset: its weight times its value midway between the classes."""

    feature: str
    offset: float
    offset_interval: Interval


@dataclass(frozen=True)
class Fix:
    """A mitigation, on rows that it was not fitted to."""

    mitigation: str
    bias: float
    bias_interval: Interval
    accuracy: float
    accuracy_interval: Interval
    accuracy_change: float
    accuracy_change_interval: Interval
    total_variation: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit:
    """The result of `audit` or `audit_predictions`. Print it, show it in a notebook, or `save` it.

    Signed figures are toward the `positive` class. docs/audit.md describes every field.
    """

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
    cause: Literal["offset", "prior", "unexplained"] | None = None

    fixes: list[Fix] = field(default_factory=list)
    recommendation: str | None = None
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Every field, as plain values."""
        return {"format": FORMAT, **asdict(self), "advice": wording.advice(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, default=str, allow_nan=False)

    def to_html(self) -> str:
        """The report: one page, with its plots inside it."""
        return report.page(self)

    def save(self, path: str | Path) -> None:
        """Write a `.json` or an `.html` file."""
        writers = {".json": self.to_json, ".html": self.to_html}
        path = Path(path)
        content = look_up("file type", path.suffix.lower(), writers)()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)

    def __repr__(self) -> str:
        return report.text(self)

    def _repr_html_(self) -> str:
        return report.framed(self)
