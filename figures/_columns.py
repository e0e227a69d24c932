"""Choose a summary's columns, and name them and their values, for a figure or a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from figures._results import Unusable, axes_of, distinct_rows, is_share, varying_axes

MEASURES = ("bias", "accuracy")
# Their values may be numbers, but have no order; and a blank one means all of them together.
CATEGORIES = ("label", "group")
_LABELS = {
    "n": "training rows n",
    "weak": "weak features",
    "weak_opposed": "opposed weak features",
    "strong": "strong features",
    "weak_variance": "variance of the weak features",
    "weak_variance1": "their variance in class 1",
    "save_at": "steps of training",
    "strong_variance": "variance of the strong features",
    "prior": "share of class 1",
    "origin": "origin (1 is centered)",
    "alpha": "penalty strength",
    "label": "class",
    "bias": "systematic bias (% points)",
    "bias_sd": "standard deviation of the bias (% points)",
    "abs_bias": "mean |bias| (% points)",
    "accuracy": "accuracy (%)",
    "worst_group_accuracy": "the worst group's accuracy (%)",
}


def label(name: str) -> str:
    """Return a column's title for an axis, with its unit."""
    return _LABELS.get(name, name.replace("_", " "))


def text(value: Any, most: int = 40) -> str:
    """Format a value as one line of at most `most` characters. A blank is the default setting."""
    if isinstance(value, float):
        return "default" if pd.isna(value) else f"{value:.8g}"
    shown = " ".join(str(value).split())
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def chosen_axis(summary: pd.DataFrame, name: str | None) -> str | None:
    """Find the summary's column that a user means by `name`, ignoring case and hyphens."""
    return name and _column("axis", name, list(summary), axes_of(summary))


def chosen_measures(summary: pd.DataFrame, names: str | Sequence[str] | None) -> list[str]:
    measured = summary.loc[:, "seeds":].select_dtypes("number").dropna(axis=1, how="all")
    listed = [name for name in measured if not name.endswith("_se")]
    if not names:
        return [name for name in MEASURES if name in summary] or listed[-1:]
    names = [names] if isinstance(names, str) else names
    return [_column("measured column", name, list(measured), listed) for name in names]


def _column(kind: str, name: str, allowed: list[str], listed: list[str]) -> str:
    spelled = name if name in allowed else str(name).lower().replace("-", "_")
    if spelled not in allowed:
        raise Unusable(f"There is no {kind} {name!r}. The choices are {', '.join(listed)}.")
    return spelled


def free_axes(summary: pd.DataFrame, x: str | None, series: str | None) -> list[str]:
    """List the parameters that vary, except `x`, `series` and those that follow from `series`."""
    others = [axis for axis in varying_axes(summary) if axis not in (x, series)]
    return [axis for axis in others if not (series and _follows(summary, axis, [series]))]


def other_axes(summary: pd.DataFrame, x: str | None, series: str | None) -> list[str]:
    """List the parameters, beyond `x` and `series`, that a plot needs to tell its results apart.

    One that follows from `series`, or from the others, is left out: see `describe_with_tied`.
    """
    others = free_axes(summary, x, series)
    for axis in others[::-1]:
        if _follows(summary, axis, [other for other in others if other != axis]):
            others.remove(axis)
    return others


def describe_with_tied(
    summary: pd.DataFrame,
    row: Any,
    axes: list[str],
    apart: Sequence[Any],
    labels: Mapping[str, str],
) -> list[str]:
    """Describe a summary `row`'s values of `axes`, and of the parameters that change with them.

    If two joined sweeps differ in both n and the rule, naming n alone would credit it with the
    rule's effect. The parameters `apart` are shown elsewhere.
    """
    others = [axis for axis in varying_axes(summary) if axis not in (*axes, *apart)]
    tied = [a for a in others if _follows(summary, a, axes) and pd.notna(summary.at[row, a])]
    return [_describe(a, value_names(summary[a], labels)[row], labels) for a in (*axes, *tied)]


def _follows(summary: pd.DataFrame, axis: str, others: list[str]) -> bool:
    """Whether a row's values of the parameters `others` fix its value of `axis`."""
    return distinct_rows(summary, others) == distinct_rows(summary, [*others, axis])


def value_names(values: pd.Series, labels: Mapping[str, str]) -> pd.Series:
    """Turn a column's values into distinct display names, using the user's `labels` where given."""
    names = values.map(lambda value: text(value, most=200))
    if names.nunique() < values.nunique(dropna=False):  # they differ only in what was left out
        names = values.map(repr)
    if values.name in CATEGORIES and "all" not in {*names}:
        names = names.mask(values.isna(), "all")
    names = names.map(lambda name: labels.get(name, name))
    if names.nunique() < values.nunique(dropna=False):
        raise Unusable(f"Two values of {values.name} would have one label; give each its own.")
    return names


def _describe(axis: str, value: str, labels: Mapping[str, str]) -> str:
    """Format a parameter's value for a legend, as "n = 100". A method's name stands alone."""
    if axis in ("rule", "mitigation") or value in labels.values():
        return value
    return f"{short_name(axis, labels)} = {value}"


def short_name(axis: str, labels: Mapping[str, str]) -> str:
    return labels.get(axis, "class" if axis == "label" else axis.replace("_", " "))


def measure_label(measure: str, labels: Mapping[str, str]) -> str:
    if measure in labels or measure in _LABELS or not is_share(measure):
        return labels.get(measure, label(measure))
    points = "bias" in measure or measure.endswith("_change")
    return f"{label(measure)} ({'% points' if points else '%'})"


def run_counts(summary: pd.DataFrame) -> str:
    """Format the number of runs per row of a summary, as "256" or, if it varies, "64–256"."""
    return "–".join(f"{count:,}" for count in sorted({*summary["seeds"].agg(["min", "max"])}))
