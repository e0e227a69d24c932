"""The charts of an audit's report: signed bars with intervals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from figures._columns import text
from figures._style import BLUE, GRAY, ORANGE, name_rows, render

_MOST_BARS = 25
Bar = tuple[str, float, tuple[float, float] | None]  # its label, value and interval
Panel = tuple[Sequence[Bar], str, float]  # the bars, the axis's title, and a factor for its unit


def plot(panels: Sequence[Panel]) -> bytes:
    """Draw horizontal bar charts with shared row names side by side, and return them as PNG.

    If there are many rows, only those with the longest bars in the first chart are shown.
    """
    shown = np.sort(np.argsort([-abs(value) for _, value, _ in panels[0][0]])[:_MOST_BARS])

    def draw() -> Figure:
        figure = Figure(figsize=(7.5, 0.8 + 0.3 * len(shown)))
        axes = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
        for ax, (bars, title, unit) in zip(axes, panels, strict=True):
            numbers = np.array([(value, *(ends or (np.nan, np.nan))) for _, value, ends in bars])
            value, low, high = unit * numbers[shown].T
            ax.barh(range(len(shown)), value, 0.6, color=np.where(value > 0, ORANGE, BLUE))
            ax.hlines(range(len(shown)), low, high, "black", linewidth=1)
            ax.axvline(0, color=GRAY, linewidth=1)
            ax.set_xlabel(text(title, 90 // len(panels)))
            name_rows(ax, [bars[place][0] for place in shown])
        return figure

    _, (png,) = render(draw, "png")
    return png
