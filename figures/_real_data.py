"""Each mitigation's absolute bias against its accuracy, a panel for each data set."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

_ACROSS = 4


def draw(summary: pd.DataFrame) -> Figure:
    summary = summary.dropna(subset="bias")
    by = ["dataset", "rule"] if summary["rule"].nunique() > 1 else ["dataset"]
    tables = list(summary.groupby(by, sort=False))
    across = max(1, min(len(tables), _ACROSS))
    title = "Bias against accuracy on held-out rows: lower right is better"
    figure, axes = style.panels(
        title, max(1, -(-len(tables) // across)), across, width=3.3, height=3
    )
    names = list(summary["mitigation"].unique())
    for (heading, table), ax in zip(tables, axes.flat, strict=False):
        style.trade_offs(ax, table, names)
        if table.get("abs_bias_floor", pd.Series()).notna().any():
            floor = table.sort_values("accuracy")
            ax.plot(100 * floor["accuracy"], 100 * floor["abs_bias_floor"], ":", color=style.GRAY)
        ax.set_title(", ".join(map(style.text, heading)))
    for ax in axes.flat[len(tables) :]:
        ax.remove()
    keys = [*style.series_keys(names), style.key("floor for an unbiased model", linestyle=":")]
    style.legend(
        figure, keys, "Bars are 95% intervals over splits. Hollow points are reported by the paper."
    )
    return figure
