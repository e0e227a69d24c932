"""Plot the bias as the data is shifted, and as features that support class 0 are added."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

_PANELS = {
    "origin": ("weak_opposed", "Same features, moved"),
    "weak_opposed": ("origin", "Same origin, opposed features added"),
}


def draw(summary: pd.DataFrame) -> Figure:
    n, weak = summary[["n", "weak"]].iloc[0]
    title = f"The bias follows the origin (n = {n}, {weak} weak features)"
    figure, axes = style.panels(title, 1, 2, sharey=True)
    rules = list(summary["rule"].unique())
    for ax, (x, (fixed, heading)) in zip(axes[0], _PANELS.items(), strict=True):
        table = summary[summary[fixed] == 0]
        style.curves(ax, [table[table["rule"] == rule] for rule in rules], x, "bias")
        ax.axhline(0, color=style.GRAY, linestyle="--", linewidth=1)
        style.scale_x(ax, table[x])
        ax.set(title=heading, xlabel=style.label(x))
    axes[0, 0].set_ylabel(style.label("bias"))
    theory = [style.key("Bayes-optimal", linestyle="--"), style.key("predicted")]
    style.legend(figure, style.series_keys(rules) + theory)
    return figure
