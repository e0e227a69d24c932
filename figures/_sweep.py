"""Plot the bias and accuracy, or any other metrics, over any grid of parameters.

By default the numeric parameter with the most values is on the x axis, and the next gives the
colors. Each combination of the other parameters gets a panel.
"""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures._columns import (
    CATEGORIES,
    chosen_axis,
    chosen_measures,
    describe_with_tied,
    label,
    measure_label,
    other_axes,
    value_names,
)
from figures._results import Unusable, axes_of, is_share, varying_axes
from figures._style import (
    GRAY,
    OPTIMAL,
    PREDICTED,
    PREDICTED_TICK,
    Hues,
    key,
    legend,
    panels,
    runs_note,
    scale_x,
    wrapped_panels,
)

_MOST_PANELS, _MOST_KEYS = 12, 12


def draw(
    summary: pd.DataFrame,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    series: str | None = None,
    log: bool | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """Plot a summary as curves, or as dots if `x` is not numeric. The options are `redraw`'s."""
    labels, measures = labels or {}, chosen_measures(summary, y)
    if {*measures} == {"worst_group_accuracy"}:  # which is the same in each group's and class's row
        others = [axis for axis in axes_of(summary) if axis not in CATEGORIES]
        summary = summary.drop_duplicates(others).drop(columns=list(CATEGORIES), errors="ignore")
    x, series, split = _layout(summary, x, series)
    curves = _is_numeric(summary[x]) and (summary[x].nunique() > 1 or bool(log))
    if log and not (curves and summary[x].min() >= 0 and summary[x].max() > 0):
        raise Unusable(f"A logarithmic scale needs numbers from 0 up, and {x} has others.")
    named = [axis for axis in (series, *split, "" if curves else x) if axis]
    shown = summary.assign(**{axis: value_names(summary[axis], labels) for axis in named})
    facets = [table for _, table in shown.groupby(split, sort=False)] if split else [shown]

    across = labels.get(x, label(x))
    title = " and ".join(labels.get(m, m.replace("_", " ")) for m in measures)
    title = f"{title[:1].upper()}{title[1:]} against {across}"
    if len(facets) > _MOST_PANELS:
        title += f" (the first {_MOST_PANELS} of {len(facets)} panels; summary.csv has all)"
        facets = facets[:_MOST_PANELS]
    if len(facets) == 1:  # its metrics go side by side
        figure, stacks = panels(title, 1, len(measures))
    else:
        figure, stacks = wrapped_panels(title, len(facets), len(measures))

    ordered = bool(series) and _is_numeric(summary[series])
    hues = Hues(shown.get(series, pd.Series("", shown.index)), ordered=ordered)
    for table, stack in zip(facets, stacks, strict=True):
        headings = describe_with_tied(summary, table.index[0], split, [x, series], labels)
        stack[0].set_title("\n".join(headings))
        for ax, first, measure in zip(stack, stacks[0], measures, strict=True):
            unit = 100 if is_share(measure) else 1
            if curves:
                if ax is not first:
                    ax.sharey(first)
                hues.curves(ax, table, x, measure, unit)
                _plot_optimum(ax, hues, table, x, f"bayes_{measure}", unit)
                scale_x(ax, summary[x], log)
                ax.set(xlabel=across, ylabel=measure_label(measure, labels))
            else:
                hues.dots(ax, table, shown[x], measure, unit)
                ax.set(xlabel=measure_label(measure, labels), ylabel=across)

    keys = []
    for row, name in shown[series].drop_duplicates().items() if series else ():
        setting = describe_with_tied(summary, row, [series], [x, *split], labels)
        keys.append(key(", ".join(setting), **hues.looks[name]))
    if ordered:  # the values in between can be read off the gradient
        keys = keys[:: -(-len(keys) // _MOST_KEYS)]
    known = summary.columns[summary.notna().any()]
    theory = {"bayes": OPTIMAL, "predicted": PREDICTED if curves else PREDICTED_TICK}
    keys += [theory[kind] for kind in theory if any(f"{kind}_{m}" in known for m in measures)]
    legend(figure, *keys, note=runs_note(summary))
    return figure


def _layout(summary: pd.DataFrame, x: str | None, series: str | None) -> tuple[str, str, list[str]]:
    """Choose the parameters for a plot's x axis, for its colors ("" if none) and for its panels."""
    x, series = (chosen_axis(summary, name) for name in (x, series))
    if x is not None and x == series:
        raise Unusable(f"{x} cannot both run across and give the colors.")

    def by_size(axes: list[str]) -> list[str]:
        return sorted(axes, key=lambda axis: -summary[axis].nunique())

    free = by_size([axis for axis in varying_axes(summary) if axis != series])
    numeric = [axis for axis in free if _is_numeric(summary[axis])]
    x = x or [*numeric, *free, *(a for a in axes_of(summary) if a != series), "seeds"][0]
    series = series or "".join(by_size(other_axes(summary, x, None))[:1])
    return x, series, by_size(other_axes(summary, x, series))


def _is_numeric(values: pd.Series) -> bool:
    is_category = values.name in CATEGORIES
    return values.dtype.kind in "if" and bool(values.notna().all()) and not is_category


def _plot_optimum(ax: Axes, hues: Hues, table: pd.DataFrame, x: str, bayes: str, unit: int) -> None:
    """Plot the column `bayes`, if there is one, as dashes: gray if all the series share them."""
    if bayes in table:
        shared = not (table.groupby(x)[bayes].std() > 1e-9).any()
        for rows, look, _ in hues.split(table.sort_values(x)):
            color = GRAY if shared else look["color"]
            ax.plot(rows[x], unit * rows[bayes], "--", color=color, linewidth=1, zorder=1)
