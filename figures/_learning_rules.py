"""Plot the bias and accuracy of each learning rule (loss and optimizer) on the same samples."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style
from figures._columns import MEASURES
from figures._sweep import TICK, dot_plot


def draw(summary: pd.DataFrame) -> Figure:
    height = 1 + 0.3 * summary["rule"].nunique()
    title = "Bias and accuracy of each learning rule, on the same samples"
    figure, axes = style.panels(title, 1, 2, width=4.8, height=height, sharey=True)
    settings = dict(iter(summary.groupby(["n", "weak"])))
    for ax, measure in zip(axes[0], MEASURES, strict=True):
        dot_plot(ax, list(settings.values()), summary["rule"], measure)
        ax.set_ylabel("")
    keys = style.series_keys([f"n = {n}, {weak} weak" for n, weak in settings])
    theory = [style.key("Bayes-optimal", linestyle="--"), style.key("predicted", **TICK)]
    style.legend(figure, keys + theory, "Bars, mostly narrower than the points, are 95% intervals.")
    return figure
