"""Plot bias against training size, as it nears the Bayes-optimal classifier's (Proposition 1)."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style


def draw(summary: pd.DataFrame) -> Figure:
    distances, priors = summary.groupby("distance"), summary["prior"].unique()
    title = f"The bias of {summary['rule'].iloc[0]} against Proposition 1"
    figure, axes = style.panels(title, 2, len(distances), height=3, sharex=True, sharey="row")
    for (distance, table), (above, below) in zip(distances, axes.T, strict=True):
        lines = [table[table["prior"] == prior].drop(columns="predicted_bias") for prior in priors]
        for line, color in zip(lines, style.colors(len(lines)), strict=True):
            above.axhline(100 * line["bayes_bias"].iloc[0], color=color, linestyle="--")
        style.curves(above, lines, "n", "bias")
        style.curves(below, lines, "n", "rmse")
        above.set(title=f"distance D = {distance:g}", ylabel=style.label("bias"), xscale="log")
        below.set(xlabel=style.label("n"), ylabel="RMS error of one run (% points)", yscale="log")
        style.plain_ticks(below.xaxis)
        style.plain_ticks(below.yaxis)
    keys = style.series_keys([f"prior = {prior:g}" for prior in priors])
    style.legend(figure, [*keys, style.key("Proposition 1", linestyle="--")])
    return figure
