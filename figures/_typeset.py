"""Write results as a Markdown or LaTeX table of means and standard errors, with text escaped."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from figures._columns import (
    chosen_axis,
    chosen_measures,
    describe_with_tied,
    free_axes,
    measure_label,
    run_counts,
    short_name,
    value_names,
)
from figures._results import Unusable, axes_of, is_share

# pandas can escape LaTeX too, but leaves the last six of these as they are.
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # these two would be read as part of the line break before them
    "*": "{*}",
    "±": r"$\pm$",
}


def estimate(value: Any, error: Any, style: str = ".2%") -> str:
    """Format a mean and its standard error, as in "23.35 ± 0.02"."""
    parts = [format(part, f"z{style}") for part in (value, error) if pd.notna(part)]
    return " ± ".join(part.removesuffix("%") for part in parts)


def estimates(table: pd.DataFrame, measure: str, style: str = ".1%") -> pd.Series:
    """Format each mean in the column `measure`, with its standard error if the table has one."""
    pairs = table.reindex(columns=[measure, f"{measure}_se"]).to_numpy()
    return pd.Series([estimate(mean, error, style) for mean, error in pairs], table.index)


def markdown(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """Format a table of text as Markdown, with the notes as paragraphs below it."""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
    return "\n\n".join(["\n".join(lines), *map(escape_markdown, notes)]) + "\n"


def escape_markdown(text: str) -> str:
    # An underscore inside a word is no markup, and names are easier to read without the backslash.
    return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def latex(table: pd.DataFrame, notes: Sequence[str] = (), *, left: int = 2) -> str:
    """Format a table of text as a LaTeX booktabs tabular, its first `left` columns flush left.

    The notes become comments.
    """
    escaped = table.map(_escape_latex).rename(columns=_escape_latex)
    tabular = escaped.to_latex(index=False, column_format=("l" * left).ljust(table.shape[1], "r"))
    return "".join(f"% {' '.join(note.split())}\n" for note in notes) + tabular


def _escape_latex(text: str) -> str:
    return re.sub(r"^-(?=\d)", "$-$", " ".join(text.split()).translate(str.maketrans(_LATEX)))


def typeset(
    summary: pd.DataFrame,
    kind: str,
    x: str | None,
    y: str | Sequence[str] | None,
    series: str | None,
    title: str | None,
    labels: Mapping[str, str],
) -> str:
    """Format a results summary as a LaTeX or Markdown table of means and standard errors.

    `kind` is "tex" or "md", and `y` names the metrics. Each parameter setting gets a row, except
    that the values of the parameter `series` get columns, one for each metric.
    """
    x, series = (chosen_axis(summary, name) for name in (x, series))
    axes = free_axes(summary, x, series) + ([x] if x else [])
    axes = axes or [axis for axis in axes_of(summary) if axis != series][:1]
    rows, across = _row_numbers(summary, axes), [series] if series else []
    columns = value_names(summary[series], labels) if series else 0 * rows
    names = pd.DataFrame({axis: value_names(summary[axis], labels) for axis in axes}, summary.index)
    parts = [names.groupby(rows).first().rename(columns=lambda axis: short_name(axis, labels))]

    measures = chosen_measures(summary, y)
    for measure in measures:
        heading = measure_label(measure, labels)
        texts = estimates(summary, measure, _precision(summary, measure))
        for _, own in texts.groupby(columns, sort=False):
            if own.groupby(rows).nunique().max() > 1:
                raise Unusable("No axis tells some rows apart; give a column that does as series.")
            setting = describe_with_tied(summary, own.index[0], across, axes, labels)
            name = ", ".join(setting + [heading] * (len(measures) > 1 or not series))
            parts.append(own.groupby(rows).first().rename(name))

    what = f", of {heading}" if series and len(measures) == 1 else ""
    notes = [*filter(None, [title]), f"Means over {run_counts(summary)} runs{what}."]
    notes[-1] += " ± is one standard error."
    if failed := np.sum(summary.get("failed", 0)):
        notes[-1] += f" {failed:,} runs diverged, and are left out."
    table = pd.concat(parts, axis=1).fillna("")
    return latex(table, notes, left=len(axes)) if kind == "tex" else markdown(table, notes)


def _row_numbers(summary: pd.DataFrame, axes: list[str]) -> pd.Series:
    """Number the settings of `axes` in order: numbers ascend, and the rest are as they appear."""
    ranks = [
        values.fillna(-np.inf) if values.dtype.kind in "if" else values.map(repr).factorize()[0]
        for _, values in summary[axes].items()
    ]
    return summary.groupby(ranks or (lambda _: 0)).ngroup()


def _precision(summary: pd.DataFrame, measure: str) -> str:
    """Choose a metric's format: percent for a proportion, else two digits of its median error."""
    if is_share(measure):
        return ".2%"
    errors = summary.get(f"{measure}_se", pd.Series(dtype=float))
    typical = errors[errors > 0].median()
    return f".{max(0, 1 - int(np.floor(np.log10(typical))))}f" if 1e-6 < typical < 1e6 else ".4g"
