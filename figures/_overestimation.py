"""Plot the learned weights of weak (noisy) features as multiples of the Bayes-optimal weights."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

_PANELS = {
    "weak_multiple": ("Raw", "mean weak weight ÷ its Bayes-optimal value"),
    "relative": ("Relative to the strong features", "weak multiple ÷ strong multiple"),
}


def draw(summary: pd.DataFrame) -> Figure:
    figure, axes = style.panels("How much training overestimates the weak features", 1, 2)
    rules = list(summary["rule"].unique())
    for ax, (measure, (title, ylabel)) in zip(axes[0], _PANELS.items(), strict=True):
        style.curves(ax, [summary[summary["rule"] == rule] for rule in rules], "n", measure, unit=1)
        ax.axhline(1, color=style.GRAY, linestyle="--")
        ax.set(title=title, xlabel=style.label("n"), ylabel=ylabel, xscale="log")
        style.plain_ticks(ax.xaxis)
    axes[0, 0].set_yscale("log")
    style.plain_ticks(axes[0, 0].yaxis)
    style.legend(figure, [*style.series_keys(rules), style.key("Bayes-optimal", linestyle="--")])
    return figure
