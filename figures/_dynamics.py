"""Plot a classifier's bias, accuracy and intercept against the steps of training."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style


def draw(summary: pd.DataFrame) -> Figure:
    rule, n, weak = summary[["rule", "n", "weak"]].iloc[0]
    title = f"Training by {style.text(rule)} on {n:,} rows of {weak:,} weak features"
    figure, ((bias, accuracy, intercept),) = style.panels(title, 1, 3, width=3.9, sharex=True)
    rates = summary.groupby("intercept_rate", sort=False)
    lines = [table for _, table in rates]
    style.curves(bias, lines, "step", "bias")
    style.curves(accuracy, lines, "step", "accuracy")
    style.curves(intercept, lines, "step", "intercept", unit=1)
    bias.axhline(0, color=style.GRAY, linewidth=1, zorder=1)
    sizes = summary["intercept"].abs()
    if sizes.max() > 100 * sizes.quantile(0.2) > 0:
        intercept.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.quantile(0.2))))
        style.plain_ticks(intercept.yaxis)
    for ax, measure in ((bias, "bias"), (accuracy, "accuracy"), (intercept, "mean intercept")):
        ax.set(xscale="log", xlabel=style.label("save_at"), ylabel=style.label(measure))
        style.plain_ticks(ax.xaxis)
    keys = style.series_keys([f"intercept's step × {rate:,g}" for rate, _ in rates])
    if summary["predicted_bias"].notna().any():
        keys.append(style.key("predicted"))
    style.legend(
        figure, keys, f"Points are means of {summary['seeds'].max():,} runs, with 95% intervals."
    )
    return figure
