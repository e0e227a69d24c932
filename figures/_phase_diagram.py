"""Plot predicted bias over training size and number of weak (noisy) features, with spot checks."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from figures import _style as style

TABLES = ("summary", "predicted")


def draw(summary: pd.DataFrame, predicted: pd.DataFrame) -> Figure:
    title = f"Predicted bias of {summary['rule'].iloc[0]}, and simulated checks"
    figure, ((plane, check),) = style.panels(title, 1, 2, width=5, height=4, width_ratios=[1.3, 1])
    surface = 100 * predicted.pivot(index="n", columns="weak", values="bias")
    reach = max(np.nan_to_num(surface.abs().max(axis=None)), 1)
    ticks = MaxNLocator(10).tick_values(-reach, reach)
    levels = np.linspace(ticks[0], ticks[-1], 26)  # an odd number of bands, so that zero is white
    shading = {"cmap": "RdBu_r", "vmin": levels[0], "vmax": levels[-1]}
    filled = plane.contourf(surface.columns, surface.index, surface, levels=levels, **shading)
    circles = {"s": 50, "edgecolors": "black", "clip_on": False, "zorder": 3}
    plane.scatter(summary["weak"], summary["n"], c=100 * summary["bias"], **circles, **shading)
    plane.set(xscale="log", yscale="log", xlabel=style.label("weak"), ylabel=style.label("n"))
    plane.set_title("Shading is predicted; circles are simulated")
    plane.grid(False)
    plane.set_facecolor("#bbbbbb")  # where there is no prediction
    style.plain_ticks(plane.xaxis)
    style.plain_ticks(plane.yaxis)
    plane.tick_params(axis="x", labelrotation=30)
    figure.colorbar(filled, ticks=ticks, label=style.label("bias"))

    gap = summary.assign(gap=summary["bias"] - summary["predicted_bias"], gap_se=summary["bias_se"])
    style.dots(check, range(len(gap)), gap, "gap", style.PALETTE[0])
    style.name_rows(check, [f"{n:,} × {weak:,}" for n, weak in gap[["n", "weak"]].to_numpy()])
    check.axvline(0, color=style.GRAY)
    check.set(title="Checks at n × weak (95% bars)", xlabel="simulated − predicted (% points)")
    return figure
