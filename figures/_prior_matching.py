"""Each method's total variation and accuracy, a row of panels for each data set and model."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

_OURS = ("match-prior", "debiased")
_COLORS = {True: style.PALETTE[0], False: style.GRAY}
_LABELS = {"bias": "total variation (% points): less is better", "accuracy": "accuracy (%)"}


def draw(summary: pd.DataFrame) -> Figure:
    cases = list(summary.dropna(subset="bias").groupby("case", sort=False))
    sizes = [len(table) + 1 for _, table in cases]
    title = "Correcting a model's predicted class shares"
    height = 0.4 + 0.2 * sum(sizes) / len(cases)
    figure, axes = style.panels(
        title, len(cases), 2, height=height, sharey="row", height_ratios=sizes
    )
    for (case, table), row in zip(cases, axes, strict=True):
        for ax, measure in zip(row, _LABELS, strict=True):
            for ours, rows in table.groupby(table["method"].str.startswith(_OURS)):
                style.dots(ax, table.index.get_indexer(rows.index), rows, measure, _COLORS[ours])
        row[0].set_xlim(left=0)
        row[0].set_title(style.text(case), loc="left", fontweight="bold")
        style.name_rows(row[0], list(table["method"]))
    for ax, label in zip(axes[-1], _LABELS.values(), strict=True):
        ax.set_xlabel(label)
    keys = [style.key("ours" if ours else "others", c, marker="o") for ours, c in _COLORS.items()]
    style.legend(figure, keys, "Bars are 1.96 standard errors each way.")
    return figure
