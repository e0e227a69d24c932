"""The plots of an audit's report: signed bars with intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

_MOST_BARS = 25
# A table with columns label, value, low and high; the axis's title; and a factor for its unit.
Panel = tuple[pd.DataFrame, str, float]


def plot(panels: Sequence[Panel]) -> bytes:
    """The panels side by side, as PNG. Of many rows, those with the largest values are shown."""
    shown = np.sort(np.argsort(-panels[0][0]["value"].abs().to_numpy())[:_MOST_BARS])

    def bars() -> Figure:
        figure = Figure(figsize=(7.5, 0.8 + 0.3 * len(shown)))
        axes = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
        for ax, (table, title, unit) in zip(axes, panels, strict=True):
            value, low, high = unit * table.iloc[shown][["value", "low", "high"]].to_numpy().T
            ax.barh(range(len(shown)), value, 0.6, color=np.where(value > 0, *style.PALETTE[1::-1]))
            ax.hlines(range(len(shown)), low, high, "black", linewidth=1)
            ax.axvline(0, color=style.GRAY, linewidth=1)
            ax.set_xlabel(style.text(title, 90 // len(panels)))
            style.name_rows(ax, list(table["label"].iloc[shown]))
        return figure

    _, (png,) = style.render(bars, "png")
    return png
