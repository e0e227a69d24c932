"""Plot SGD against the nearest ridge fit, and the features kept by pruning against those by L1."""

import pandas as pd
from matplotlib.figure import Figure

from figures import _style as style

BLUE, ORANGE, GREEN = style.PALETTE[:3]


def draw(summary: pd.DataFrame) -> Figure:
    title = "SGD with no penalty beside ridge regression, and experts beside L1"
    figure, ((strength, bias, kept),) = style.panels(title, 1, 3, width=3.9)
    along = summary[summary["l1_strength"].isna()].drop(columns="predicted_bias")
    sparse = summary[summary["l1_strength"].notna()].assign(percent=lambda t: 100 * t["kept"])

    style.curve(strength, along, "epochs", "ridge_lam", ORANGE, unit=1, marker="s")
    strength.set(title="The nearest ridge fit", ylabel="its penalty strength", yscale="log")
    style.plain_ticks(strength.yaxis)
    style.curve(bias, along, "epochs", "bias", BLUE, label="SGD")
    style.curve(bias, along, "epochs", "ridge_bias", ORANGE, marker="s", label="nearest ridge fit")
    bias.set(title="The bias of both", ylabel=style.label("bias"))
    bias.legend()
    for ax in (strength, bias):
        ax.set(xscale="log", xlabel="epochs of SGD")
        style.plain_ticks(ax.xaxis)

    style.curve(kept, sparse, "percent", "overlap", GREEN, marker="D", label="measured")
    kept.plot([0, 100], [0, 100], "--", color=style.GRAY, label="chance")
    kept.set(title="At equal sparsity", xlabel="features kept (%)")
    kept.set_ylabel("L1's features that the expert keeps (%)")
    kept.legend()
    style.legend(figure, [])
    return figure
