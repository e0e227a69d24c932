"""Plot each class's share of the data against its share of a network's predictions."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

TABLES = ("classes",)
_NAMES = {"none": "before", "experts": "after experts"}


def draw(classes: pd.DataFrame) -> Figure:
    priors = classes.groupby("prior", sort=False)
    title = f"Data share against predicted share: {style.text(classes['data'].iloc[0])}"
    height = min(1.2 + 0.28 * classes["class"].nunique(), 30)
    figure, axes = style.panels(title, 1, len(priors), height=height, sharey=True)
    for (prior, table), ax in zip(priors, axes[0], strict=True):
        for i, mitigation in enumerate(_NAMES):
            rows = table[table["mitigation"] == mitigation].reset_index()
            places = rows.index + 0.3 * (i - 0.5)
            style.dots(ax, places, rows, "predicted_share", style.PALETTE[i], fmt=style.MARKERS[i])
        ax.vlines(100 * rows["share"], rows.index - 0.42, rows.index + 0.42, "black")
        style.name_rows(ax, list(rows["class"]))
        ax.set(title=f"{prior} prior", xlabel="share of the test images (%)")
    keys = [
        style.key("share of the data", "black"),
        *style.series_keys([f"predicted, {n}" for n in _NAMES.values()]),
    ]
    style.legend(figure, keys, "Bars are 1.96 standard errors each way.")
    return figure
