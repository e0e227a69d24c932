"""The figures of what causes the bias, and of the verdicts on the paper's claims about it.

Each public function draws the tables of the experiment that has its name.
"""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from figures._columns import MEASURES, label, text
from figures._style import (
    BLUE,
    DASHED,
    GRAY,
    GREEN,
    GUIDE,
    OPTIMAL,
    ORANGE,
    PREDICTED,
    PREDICTED_TICK,
    Hues,
    Look,
    curve,
    dots,
    interval,
    key,
    legend,
    name_rows,
    panels,
    runs_note,
    scale_x,
)

_METHOD_HEADINGS = {
    "fast-intercept": "fast\nintercept",
    "lbfgs": "free\nintercept\n(lbfgs)",
    "equal-sgd": "equal\nspreads",
    "equal-centered": "equal\nspreads,\ncentered",
    "equal-lbfgs": "equal\nspreads,\nlbfgs",
    "network": "small\nnetwork",
    "centered-network": "small\nnetwork,\ncentered",
}
# The methods that leave one cause of bias, or none.
_CAUSES = {
    "equal-sgd": "the origin alone: sgd, with equal spreads",
    "lbfgs": "the spreads alone: a free intercept",
    "equal-lbfgs": "neither: both changes",
}
_OUTCOMES: dict[str, Look] = {
    "passes": {"color": BLUE, "marker": "o"},
    "fails": {"color": ORANGE, "marker": "X"},
    "undecided": {"color": GRAY, "marker": "s", "fillstyle": "none"},
}
_CHARACTERS_ACROSS, _CHECKS_ACROSS = 82, 7


def convergence(summary: pd.DataFrame) -> Figure:
    """Plot bias against training size, as it nears the Bayes-optimal one (Proposition 1)."""
    distances = summary.drop(columns="predicted_bias").groupby("distance")
    priors = Hues(summary["prior"].map("prior = {:.8g}".format))
    title = f"The bias of {summary['rule'].iloc[0]} against Proposition 1"
    figure, axes = panels(title, 2, len(distances), height=3, sharex=True, sharey="row")
    for (distance, table), (above, below) in zip(distances, axes.T, strict=True):
        for rows, look, _ in priors.split(table):
            above.axhline(100 * rows["bayes_bias"].mean(), color=look["color"], linestyle="--")
        priors.curves(above, table, "n", "bias")
        priors.curves(below, table, "n", "rmse")
        above.set(title=f"distance D = {distance:g}", xlabel="", xscale="log")
        below.set(ylabel="RMS error of one run (% points)", yscale="log")
    legend(figure, *priors.keys, key("Proposition 1", **DASHED))
    return figure


def overestimation(summary: pd.DataFrame) -> Figure:
    """Plot the learned weights of weak features as multiples of the Bayes-optimal weights."""
    figure, ((raw, relative),) = panels("How much training overestimates the weak features", 1, 2)
    rules = Hues(summary["rule"])
    for ax, measure in ((raw, "weak_multiple"), (relative, "relative")):
        rules.curves(ax, summary, "n", measure, unit=1)
        ax.axhline(1, **DASHED)
        ax.set_xscale("log")
    raw.set(title="Raw", ylabel="mean weak weight ÷ its Bayes-optimal value", yscale="log")
    relative.set(title="Relative to the strong features", ylabel="weak multiple ÷ strong multiple")
    legend(figure, *rules.keys, OPTIMAL)
    return figure


def learning_rules(summary: pd.DataFrame) -> Figure:
    """Plot the bias and accuracy of each learning rule, and below that, the bias of networks."""
    is_network = summary.get("width", pd.Series(index=summary.index)).notna()
    linear, networks = summary[~is_network], summary[is_network]
    heights = [1 + 0.3 * linear["rule"].nunique(), *[3] * is_network.any().item()]
    title = "Bias and accuracy of each learning rule, on the same samples"
    figure, (above, *below) = panels(
        title,
        len(heights),
        2,
        width=4.8,
        height=sum(heights) / len(heights),
        sharey="row",
        height_ratios=heights,
    )
    settings = Hues(linear.apply("n = {0.n}, {0.weak} weak".format, axis=1))
    for ax, measure in zip(above, MEASURES, strict=True):
        settings.dots(ax, linear, linear["rule"], measure)
    for axes in below:
        kinds = Hues(networks.apply("{0.rule}, depth {0.depth:g}".format, axis=1))
        for ax, origin, data in zip(axes, (0, 1), ("the paper's", "centered"), strict=True):
            kinds.curves(ax, networks[networks["origin"] == origin], "width", "bias")
            ax.axhline(0, **DASHED)
            ax.set(
                title=f"Networks on {data} data", xscale="log", xticks=networks["width"].unique()
            )
        axes[1].legend(handles=kinds.keys)
    note = "Bars and bands are 95% intervals."
    legend(figure, *settings.keys, OPTIMAL, PREDICTED_TICK, note=note)
    return figure


def origin_shift(summary: pd.DataFrame) -> Figure:
    """Plot the bias as the data is shifted, and as features that support class 0 are added."""
    n, weak = summary[["n", "weak"]].iloc[0]
    title = f"The bias follows the origin (n = {n}, {weak} weak features)"
    figure, ((moved, opposed),) = panels(title, 1, 2, sharey=True)
    rules = Hues(summary["rule"])
    for ax, x, fixed in ((moved, "origin", "weak_opposed"), (opposed, "weak_opposed", "origin")):
        table = summary[summary[fixed] == 0]
        rules.curves(ax, table, x, "bias")
        ax.axhline(0, **DASHED)
        scale_x(ax, table[x])
    moved.set(title="Same features, moved")
    opposed.set(title="Same origin, opposed features added", ylabel="")
    legend(figure, *rules.keys, OPTIMAL, PREDICTED)
    return figure


def dynamics(summary: pd.DataFrame) -> Figure:
    """Plot a classifier's bias, accuracy and intercept against the steps of training."""
    rule, n, weak = summary[["rule", "n", "weak"]].iloc[0]
    title = f"Training by {text(rule)} on {n:,} rows of {weak:,} weak features"
    figure, ((bias, accuracy, intercept),) = panels(title, 1, 3, width=3.9, sharex=True)
    rates = Hues(summary["intercept_rate"].map("intercept's step × {:,.8g}".format))
    for ax, measure in ((bias, "bias"), (accuracy, "accuracy"), (intercept, "intercept")):
        rates.curves(ax, summary, "step", measure, unit=1 if ax is intercept else 100)
        ax.set(xscale="log", xlabel=label("save_at"))
    bias.axhline(0, **GUIDE)
    intercept.set_ylabel("mean intercept")
    sizes = summary["intercept"].abs()
    if sizes.max() > 100 * sizes.quantile(0.2) > 0:
        intercept.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.quantile(0.2))))
    theory = [PREDICTED] if summary["predicted_bias"].notna().any() else []
    legend(figure, *rates.keys, *theory, note=runs_note(summary))
    return figure


def implicit_l2(summary: pd.DataFrame) -> Figure:
    """Plot SGD against the nearest ridge fit, and the features that pruning keeps against L1's."""
    title = "SGD with no penalty beside ridge regression, and experts beside L1"
    figure, ((strength, bias, kept),) = panels(title, 1, 3, width=3.9)
    along = summary[summary["l1_strength"].isna()].drop(columns="predicted_bias")
    curve(strength, along, "epochs", "ridge_lam", unit=1, color=ORANGE, marker="s")
    strength.set(title="The nearest ridge fit", ylabel="its penalty strength", yscale="log")
    curve(bias, along, "epochs", "bias", label="SGD")
    curve(bias, along, "epochs", "ridge_bias", color=ORANGE, marker="s", label="nearest ridge fit")
    bias.set(title="The bias of both", ylabel=label("bias"))
    bias.legend()
    for ax in (strength, bias):
        ax.set(xscale="log", xlabel="epochs of SGD")

    sparse = summary.assign(percent=100 * summary["kept"]).dropna(subset="l1_strength")
    curve(kept, sparse, "percent", "overlap", color=GREEN, marker="D", label="measured")
    kept.plot([0, 100], [0, 100], label="chance", **DASHED)
    kept.set(
        title="At equal sparsity",
        xlabel="features kept (%)",
        ylabel="L1's features that the expert keeps (%)",
    )
    kept.legend()
    legend(figure)
    return figure


def phase_diagram(summary: pd.DataFrame, predicted: pd.DataFrame) -> Figure:
    """Plot predicted bias over training size and the number of weak features, with spot checks."""
    title = f"Predicted bias of {summary['rule'].iloc[0]}, and simulated checks"
    figure, ((plane, check),) = panels(title, 1, 2, width=5, height=4, width_ratios=[1.3, 1])
    surface = 100 * predicted.pivot(index="n", columns="weak", values="bias")
    largest = max(np.nan_to_num(surface.abs().max(axis=None)), 1)
    ticks = MaxNLocator(10).tick_values(-largest, largest)
    levels = np.linspace(ticks[0], ticks[-1], 26)  # an odd number of bands, so that zero is white
    filled = plane.contourf(surface.columns, surface.index, surface, levels=levels, cmap="RdBu_r")
    circles = {"s": 50, "edgecolors": "black", "clip_on": False, "zorder": 3}
    shading = {"cmap": filled.cmap, "vmin": ticks[0], "vmax": ticks[-1]}
    plane.scatter(summary["weak"], summary["n"], c=100 * summary["bias"], **circles, **shading)
    plane.set(
        title="Shading is predicted; circles are simulated",
        xscale="log",
        yscale="log",
        xlabel=label("weak"),
        ylabel=label("n"),
        facecolor="#bbbbbb",  # where there is no prediction
    )
    plane.grid(False)
    plane.tick_params(axis="x", labelrotation=30)
    figure.colorbar(filled, ticks=ticks, label=label("bias"))

    gaps = summary.assign(bias=summary["bias"] - summary["predicted_bias"])
    dots(check, gaps, gaps.apply("{0.n:,} × {0.weak:,}".format, axis=1), "bias")
    check.axvline(0, **GUIDE)
    check.set(title="Checks at n × weak (95% bars)", xlabel="simulated − predicted (% points)")
    return figure


def mechanisms(summary: pd.DataFrame) -> Figure:
    """Plot the bias of each training method on each kind of data, and each cause on its own."""
    title = f"Which cause acts where (n = {summary['n'].iloc[0]}, equal classes)"
    height = 1.6 + 0.36 * summary["data"].nunique()
    figure, ((every, alone),) = panels(
        title, 1, 2, width=6, height=height, sharey=True, width_ratios=[2.3, 1]
    )
    _heat_map(every, summary)
    causes = Hues(summary["method"].map(_CAUSES))
    causes.dots(alone, summary.filter(regex="^(?!bayes_)"), summary["data"], "bias")
    name_rows(every, summary["data"].unique())
    alone.axvline(0, **GUIDE)
    alone.set_title("Each cause on its own")
    note = "Bars are 95% intervals. A gray number's interval includes zero."
    legend(figure, *causes.keys, PREDICTED_TICK, note=note)
    return figure


def _heat_map(ax: Axes, summary: pd.DataFrame) -> None:
    """Show the bias as a colored number, with the data down and the methods across."""
    rows, kinds = summary["data"].factorize()
    columns, methods = summary["method"].factorize()
    bias, half = interval(summary, "bias")
    image = np.full((len(kinds), len(methods)), np.nan)
    image[rows, columns] = bias
    ax.imshow(image, cmap="RdBu_r", vmin=-45, vmax=45, aspect="auto")
    for row, column, value, noise in zip(rows, columns, bias, half, strict=True):
        color = "white" if abs(value) > 27 else "black" if abs(value) > noise else "#8a8a8a"
        ax.text(column, row, f"{value:z.1f}", ha="center", va="center", color=color)
    ax.set_xticks(range(len(methods)), [_METHOD_HEADINGS.get(name, name) for name in methods])
    ax.grid(False)
    ax.set_title("Systematic bias toward class 1 (% points)")


def claims(claims: pd.DataFrame, checks: pd.DataFrame) -> Figure:
    """List each published claim with its checks' outcomes and its verdict."""
    figure, ((ax,),) = panels("Claims of the paper and its lecture, and their checks", 1, 1)
    top = 0.0  # in lines of text
    for claim in claims.itertuples():
        for place, outcome in enumerate(checks["outcome"][checks["claim"] == claim.claim]):
            row, column = divmod(place, _CHECKS_ACROSS)
            ax.plot(0.025 * column, top + row, markersize=7, **_OUTCOMES[outcome])
        for words, color in ((f"{claim.claim}. {claim.statement}", "black"), (claim.verdict, GRAY)):
            for line in textwrap.wrap(words, _CHARACTERS_ACROSS):
                ax.text(0.19, top, line, va="center", color=color)
                top += 1
        top += 0.8
    figure.set_figheight(0.19 * top + 0.7)
    ax.set(xlim=(-0.02, 1), ylim=(top - 1, -1))
    ax.axis("off")
    keys = [key(name, linestyle="", markersize=7, **look) for name, look in _OUTCOMES.items()]
    legend(figure, *keys, note="Each mark is a check, decided by its 95% interval.")
    return figure
