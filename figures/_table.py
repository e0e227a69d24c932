"""Any sweep as a LaTeX or Markdown table of means and standard errors."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from figures import _columns as columns
from figures._folders import Unusable
from figures._summary import axes_of, is_share, varying_axes
from figures._typeset import estimate, latex, markdown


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
    x, series = (columns.chosen_axis(summary, name) for name in (x, series))
    shown = [axis for axis in (x, series) if axis]
    # A parameter that changes only with `series` goes in the columns' headings.
    axes = [a for a in varying_axes(summary) if a not in shown]
    axes = [a for a in axes if not (series and columns.follows(summary, a, [series]))]
    axes += [x] if x else []
    axes = axes or [axis for axis in axes_of(summary) if axis != series][:1]
    names = {axis: columns.value_names(summary[axis], labels) for axis in (*axes, *shown)}
    keys = pd.Series(list(zip(*(names[axis] for axis in axes), strict=True)) or [()] * len(summary))
    ranks = [_ranks(summary[axis], names[axis]) for axis in axes]
    rows = sorted({*keys}, key=lambda row: [*map(dict.get, ranks, row)])
    table = pd.DataFrame(rows, columns=[columns.short_name(axis, labels) for axis in axes])

    measures, parts = columns.chosen_measures(summary, y), [table]
    for measure in measures:
        heading, texts = columns.measure_label(measure, labels), _estimates(summary, measure)
        for _, own in texts.groupby(names[series], sort=False) if series else [("", texts)]:
            own_axes = [series] if series else []
            said = columns.describe_with_tied(summary, own.index[0], own_axes, axes, labels)
            name = ", ".join(said + [heading] * (len(measures) > 1 or not series))
            by_row = dict(zip(keys[own.index], own, strict=True))
            if [by_row[key] for key in keys[own.index]] != list(own):
                raise Unusable("No axis tells some rows apart; give a column that does as series.")
            parts.append(pd.Series([by_row.get(row, "") for row in rows], name=name))

    what = f", of {heading}" if series and len(measures) == 1 else ""
    notes = [*filter(None, [title]), f"Means over {columns.run_counts(summary)} runs{what}."]
    notes[-1] += " ± is one standard error."
    if failed := summary.get("failed", pd.Series([0])).sum():
        notes[-1] += f" {failed:,} runs diverged, and are left out."
    table = pd.concat(parts, axis=1)
    return latex(table, notes, left=len(axes)) if kind == "tex" else markdown(table, notes)


def _ranks(values: pd.Series, names: pd.Series) -> dict[str, int]:
    """Order a parameter's `names`: numbers ascending, and anything else as it first appears."""
    rows = values.sort_values(na_position="first") if values.dtype.kind in "if" else values
    return {name: rank for rank, name in enumerate(names[rows.index].unique())}


def _estimates(summary: pd.DataFrame, measure: str) -> pd.Series:
    """Format a metric's column as "mean ± standard error".

    Proportions are in percent; other metrics are rounded to two digits of their median error.
    """
    errors = summary.get(f"{measure}_se", pd.Series(np.nan, summary.index))
    typical = errors[errors > 0].median()
    style = f".{max(0, 1 - int(np.floor(np.log10(typical))))}f" if 1e-6 < typical < 1e6 else ".4g"
    style = ".2%" if is_share(measure) else style
    texts = [estimate(*pair, style) for pair in zip(summary[measure], errors, strict=True)]
    return pd.Series(texts, summary.index)
