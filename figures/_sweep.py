"""Bias and accuracy over any grid.

Unless they are chosen, the numeric axis with the most values runs across and the next axis gives
the colors. The combinations of any others give the panels.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures import _style as style

MEASURES = ("bias", "accuracy")
RING: dict[str, Any] = {"marker": "o", "markersize": 9, "fillstyle": "none", "linestyle": "none"}
_MOST_PANELS, _PANELS_ACROSS, _MOST_KEYS = 12, 4, 12


def draw(
    summary: pd.DataFrame, x: str | None = None, series: str | None = None, log: bool | None = None
) -> Figure:
    axes = list(summary.columns[: list(summary).index("seeds")])
    x, series = _chosen(x, axes), _chosen(series, axes)
    if x is not None and x == series:
        raise style.Undrawable(f"{x} cannot both run across and give the colors.")
    counts = summary[axes].nunique()  # an option that some rules lack does not vary by that alone
    varying = list(counts[counts > 1].sort_values(ascending=False, kind="stable").index)
    numeric = [a for a in axes if summary[a].dtype.kind in "if" and summary[a].notna().all()]
    free = [axis for axis in varying if axis != series]
    x = x or next(
        iter([a for a in free if a in numeric] or free or [a for a in axes if a != series])
    )
    others = [axis for axis in free if axis != x]
    series, split = (series, others) if series else ("".join(others[:1]), others[1:])
    curves = x in numeric and (x in varying or bool(log))
    if log and not (curves and summary[x].min() >= 0 and summary[x].max() > 0):
        raise style.Undrawable(f"A logarithmic scale needs numbers from 0 up, and {x} has others.")
    # Through iter, since pandas 2 cannot count groups that have an empty key.
    facets = list(
        iter(summary.groupby(split, dropna=False, sort=False)) if split else [((), summary)]
    )

    title = f"Bias and accuracy against {style.label(x)}"
    if len(facets) > _MOST_PANELS:
        title += f" (the first {_MOST_PANELS} of {len(facets)} panels; summary.csv has all)"
        facets = facets[:_MOST_PANELS]
    figure, pairs = _panel_pairs(title, len(facets), share_x=curves)
    values = summary[series].map(style.text) if series else pd.Series("", summary.index)
    names, ordered = list(dict.fromkeys(values)), series in numeric
    for (setting, table), pair in zip(facets, pairs, strict=True):
        pair[0].set_title("\n".join(map(_describe, split, setting)))
        for ax, measure in zip(pair, MEASURES, strict=True):
            lines = [table[values[table.index] == name] for name in names]
            if curves:
                _curves(ax, lines, x, measure, ordered=ordered)
                style.scale_x(ax, summary[x], log)
            else:
                dot_plot(ax, lines, summary[x], measure)

    keys = style.series_keys([_describe(series, name) for name in names if series], ordered=ordered)
    if ordered:  # the values in between can be read off the ramp
        keys = keys[:: -(-len(keys) // _MOST_KEYS)]
    if "bayes_bias" in summary and summary["bayes_bias"].notna().any():
        keys.append(style.key("Bayes-optimal", linestyle="--"))
    if "predicted_bias" in summary and summary["predicted_bias"].notna().any():
        keys.append(style.key("predicted") if curves else style.key("predicted", **RING))
    runs = "–".join(f"{count:,}" for count in sorted({*summary["seeds"].agg(["min", "max"])}))
    style.legend(figure, keys, f"Points are means of {runs} runs, with 95% intervals.")
    return figure


def _chosen(name: str | None, axes: list[str]) -> str | None:
    spelled = name if name is None or name in axes else name.lower().replace("-", "_")
    if spelled is not None and spelled not in axes:
        raise style.Undrawable(f"There is no axis {name!r}. The choices are {', '.join(axes)}.")
    return spelled


def _describe(axis: str, value: object) -> str:
    shown = style.text(value)
    return shown if axis in ("rule", "mitigation") else f"{axis.replace('_', ' ')} = {shown}"


def _panel_pairs(title: str, count: int, *, share_x: bool) -> tuple[Figure, list[list[Axes]]]:
    """A figure with `count` pairs of axes: side by side for one, and else stacked."""
    if count == 1:
        figure, axes = style.panels(title, 1, 2)
        return figure, [list(axes[0])]
    bands = -(-count // _PANELS_ACROSS)
    across = -(-count // bands)
    figure, axes = style.panels(title, 2 * bands, across, width=3.7, height=2.8)
    pairs = [list(axes[2 * band : 2 * band + 2, i]) for band in range(bands) for i in range(across)]
    for ax in np.ravel(pairs[count:]):
        ax.remove()
    for pair in pairs[1:count] if share_x else []:
        for ax, first in zip(pair, pairs[0], strict=True):
            ax.sharey(first)
    return figure, pairs[:count]


def _curves(ax: Axes, lines: list[pd.DataFrame], x: str, measure: str, *, ordered: bool) -> None:
    bayes = f"bayes_{measure}"
    one_optimum = bayes in lines[0] and pd.concat(lines).groupby(x)[bayes].std().max() < 1e-9
    colors = style.colors(len(lines), ordered=ordered)
    for i, (table, color) in enumerate(zip(lines, colors, strict=True)):
        style.curve(ax, table, x, measure, color, marker=style.marker(i))
        if bayes in table:
            optimum = table.sort_values(x)
            shade = style.GRAY if one_optimum or len(lines) == 1 else color
            ax.plot(optimum[x], 100 * optimum[bayes], "--", color=shade, linewidth=1, zorder=1)
    ax.set(xlabel=style.label(x), ylabel=style.label(measure))


def dot_plot(ax: Axes, lines: list[pd.DataFrame], across: pd.Series, measure: str) -> None:
    names = list(dict.fromkeys(across.map(style.text)))
    for i, (table, color) in enumerate(zip(lines, style.colors(len(lines)), strict=True)):
        offset = 0.6 * ((i + 0.5) / len(lines) - 0.5)
        places = np.array([names.index(style.text(v)) for v in table[across.name]]) + offset
        style.dots(ax, places, table, measure, color, fmt=style.marker(i))
        if f"bayes_{measure}" in table:
            optimum, reach = 100 * table[f"bayes_{measure}"], 0.5 / len(lines)
            ax.vlines(optimum, places - reach, places + reach, style.GRAY, "dashed", linewidth=1)
        if f"predicted_{measure}" in table:
            ax.plot(100 * table[f"predicted_{measure}"], places, color=color, **RING)
    style.name_rows(ax, names)
    ax.set(xlabel=style.label(measure), ylabel=style.label(str(across.name)))
