"""Plot the bias and accuracy, or any other metrics, over any grid of parameters.

By default the numeric parameter with the most values is on the x axis, and the next gives the
colors. Each combination of the other parameters gets a panel.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures import _columns as columns
from figures import _style as style
from figures._folders import Unusable
from figures._summary import axes_of, is_share, varying_axes

# How a prediction is marked in a dot plot.
TICK: dict[str, Any] = {"marker": "|", "markersize": 15, "markeredgewidth": 1.4, "linestyle": ""}
_MOST_PANELS, _PANELS_ACROSS, _MOST_KEYS = 12, 4, 12


def draw(
    summary: pd.DataFrame,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    series: str | None = None,
    log: bool | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    labels, measures = labels or {}, columns.chosen_measures(summary, y)
    x, series, split = _layout(summary, x, series)
    curves = _is_numeric(summary[x]) and (summary[x].nunique() > 1 or bool(log))
    if log and not (curves and summary[x].min() >= 0 and summary[x].max() > 0):
        raise Unusable(f"A logarithmic scale needs numbers from 0 up, and {x} has others.")
    named = [axis for axis in (series, *split, "" if curves else x) if axis]
    shown = summary.assign(**{a: columns.value_names(summary[a], labels) for a in named})
    facets = list(shown.groupby(split, sort=False)) if split else [((), shown)]

    across = labels.get(x, style.label(x))
    title = " and ".join(labels.get(m, m.replace("_", " ")) for m in measures)
    title = f"{title[:1].upper()}{title[1:]} against {across}"
    if len(facets) > _MOST_PANELS:
        title += f" (the first {_MOST_PANELS} of {len(facets)} panels; summary.csv has all)"
        facets = facets[:_MOST_PANELS]
    figure, stacks = _panels(title, len(facets), len(measures), share_y=curves)
    names = list(dict.fromkeys(shown[series])) if series else [""]
    ordered = bool(series) and _is_numeric(summary[series])
    for (_, table), stack in zip(facets, stacks, strict=True):
        headings = columns.describe_with_tied(summary, table.index[0], split, [x, series], labels)
        stack[0].set_title("\n".join(headings))
        lines = [table[table[series] == name] if series else table for name in names]
        for ax, measure in zip(stack, measures, strict=True):
            if curves:
                _curves(ax, lines, x, measure, ordered=ordered)
                style.scale_x(ax, summary[x], log)
                ax.set(xlabel=across, ylabel=columns.measure_label(measure, labels))
            else:
                dot_plot(ax, lines, shown[x], measure)
                ax.set(xlabel=columns.measure_label(measure, labels), ylabel=across)

    texts = [
        ", ".join(columns.describe_with_tied(summary, row, [series], [x, *split], labels))
        for row in (shown[series].drop_duplicates().index if series else ())
    ]
    keys = style.series_keys(texts, ordered=ordered)
    if ordered:  # the values in between can be read off the ramp
        keys = keys[:: -(-len(keys) // _MOST_KEYS)]
    known = summary.columns[summary.notna().any()]
    if any(f"bayes_{measure}" in known for measure in measures):
        keys.append(style.key("Bayes-optimal", linestyle="--"))
    if any(f"predicted_{measure}" in known for measure in measures):
        keys.append(style.key("predicted") if curves else style.key("predicted", **TICK))
    runs = columns.run_counts(summary)
    style.legend(figure, keys, f"Points are means of {runs} runs, with 95% intervals.")
    return figure


def _layout(summary: pd.DataFrame, x: str | None, series: str | None) -> tuple[str, str, list[str]]:
    """Choose the parameters for a plot's x axis, for its colors ("" if none) and for its panels."""
    x, series = (columns.chosen_axis(summary, name) for name in (x, series))
    if x is not None and x == series:
        raise Unusable(f"{x} cannot both run across and give the colors.")

    def by_size(axes: list[str]) -> list[str]:
        return sorted(axes, key=lambda axis: -summary[axis].nunique())

    free = by_size([axis for axis in varying_axes(summary) if axis != series])
    numeric = [axis for axis in free if _is_numeric(summary[axis])]
    x = x or [*numeric, *free, *(a for a in axes_of(summary) if a != series), "seeds"][0]
    series = series or "".join(by_size(columns.other_axes(summary, x, None))[:1])
    return x, series, by_size(columns.other_axes(summary, x, series))


def _is_numeric(values: pd.Series) -> bool:
    is_category = values.name in columns.CATEGORIES
    return values.dtype.kind in "if" and bool(values.notna().all()) and not is_category


def _panels(title: str, count: int, measures: int, *, share_y: bool) -> tuple[Figure, list[Any]]:
    """Make a figure with `count` sets of subplots, each set having one subplot per metric.

    A single set is laid out side by side; several sets are each stacked in a column.
    """
    if count == 1:
        figure, axes = style.panels(title, 1, measures)
        return figure, [axes[0]]
    bands = -(-count // _PANELS_ACROSS)
    across = -(-count // bands)
    figure, axes = style.panels(title, measures * bands, across, width=3.7, height=2.8)
    stacks = [stack for band in np.split(axes, bands) for stack in band.T]
    for ax in np.ravel(stacks[count:]):
        ax.remove()
    for stack in stacks[1:count] if share_y else []:
        for ax, first in zip(stack, stacks[0], strict=True):
            ax.sharey(first)
    return figure, stacks[:count]


def _curves(ax: Axes, lines: list[pd.DataFrame], x: str, measure: str, *, ordered: bool) -> None:
    bayes, unit = f"bayes_{measure}", 100 if is_share(measure) else 1
    style.curves(ax, lines, x, measure, ordered=ordered, unit=unit)
    if bayes in lines[0]:
        shared = not (pd.concat(lines).groupby(x)[bayes].std() > 1e-9).any()
        for table, color in zip(lines, style.colors(len(lines), ordered=ordered), strict=True):
            optimum, shade = table.sort_values(x), style.GRAY if shared else color
            ax.plot(optimum[x], unit * optimum[bayes], "--", color=shade, linewidth=1, zorder=1)


def dot_plot(ax: Axes, lines: list[pd.DataFrame], across: pd.Series, measure: str) -> None:
    """Draw a dot plot of a metric: a row per value of `across`, a color per table in `lines`.

    Dots have 95% intervals. Predicted and Bayes-optimal values are marked if the tables have them.
    """
    names, unit = list(dict.fromkeys(across)), 100 if is_share(measure) else 1
    for i, (table, color) in enumerate(zip(lines, style.colors(len(lines)), strict=True)):
        offset = 0.6 * ((i + 0.5) / len(lines) - 0.5)
        places = np.array([names.index(value) for value in table[across.name]]) + offset
        style.dots(ax, places, table, measure, color, unit=unit, fmt=style.marker(i))
        if f"bayes_{measure}" in table:
            optimum, reach = unit * table[f"bayes_{measure}"], 0.5 / len(lines)
            ax.vlines(optimum, places - reach, places + reach, style.GRAY, "dashed", linewidth=1)
        if f"predicted_{measure}" in table:
            ax.plot(unit * table[f"predicted_{measure}"], places, color=color, **TICK)
    style.name_rows(ax, names)
    ax.set(xlabel=style.label(measure), ylabel=style.label(str(across.name)))
