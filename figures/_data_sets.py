"""The figures of the bias on real data sets, and of the mitigations that are compared on them.

Each public function draws the tables of the experiment that has its name.
"""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures._columns import label, text, value_names
from figures._style import (
    BLUE,
    GRAY,
    GUIDE,
    ORANGE,
    PREDICTED,
    Hues,
    Look,
    dots,
    interval,
    key,
    legend,
    panels,
    wrapped_panels,
)

_REPORTED: Look = {"color": ORANGE, "marker": "s", "fillstyle": "none", "linestyle": ""}
_OUR_CORRECTIONS = ("match-prior", "debiased", "adapt", "saved-offsets", "old-prior")
_ONE_LABEL = {"bias": "total variation (% points)", "accuracy": "accuracy (%)"}
_SEVERAL_LABELS = {"bias": "sum of the labels' |bias| (% points)", "macro_f1": "macro F1 (%)"}


def learning_curve(summary: pd.DataFrame) -> Figure:
    """Plot bias against training size, and against two image classes' gap in mean pixel value.

    Each learning rule has a row of panels.
    """
    is_pair = summary.get("ink_gap", pd.Series(index=summary.index)).notna()
    sets, pairs = summary[~is_pair], summary[is_pair]
    headings = {"bias": "Systematic", "bias_sd": "From run to run"} if len(sets) else {}
    rules, hues = summary["rule"].unique(), _hues_of_settings(sets, "dataset")
    columns = len(headings) + bool(len(pairs))
    figure, grid = panels("Bias on real data", len(rules), columns, width=3.9)
    for rule, axes in zip(rules, grid, strict=True):
        for ax, (measure, heading) in zip(axes, headings.items(), strict=False):
            hues.curves(ax, sets[sets["rule"] == rule], "n", measure)
            ax.axhline(0, **GUIDE)
            ax.set(title=f"{heading}: {text(rule)}", xscale="log", xticks=sets["n"].unique())
        if len(pairs):
            _plot_against_ink(axes[-1], pairs[pairs["rule"] == rule])
    theory = [PREDICTED] * bool(sets.filter(["predicted_bias"]).count().any())
    legend(figure, *hues.keys, *theory, note="Bands and bars are 95% intervals.")
    return figure


def _hues_of_settings(table: pd.DataFrame, first: str) -> Hues:
    """Make a series of each setting, named by the column `first` and by the others that vary."""
    axes = [first, *(a for a in ("prior", "mitigation") if table[a].nunique() > 1)]
    forms = {"n": "n = {}", "prior": "prior = {}"}
    parts = [value_names(table[a], {}).map(forms.get(a, "{}").format) for a in axes]
    return Hues(pd.Series(map(", ".join, zip(*parts, strict=True)), table.index))


def _plot_against_ink(ax: Axes, pairs: pd.DataFrame) -> None:
    hues = _hues_of_settings(pairs, "n")
    for name, (rows, look, _) in zip(hues.looks, hues.split(pairs), strict=True):
        color = look["color"] if len(hues.looks) > 1 else GRAY  # unlike the other panels' series
        values = 100 * rows["ink_gap"], *interval(rows, "bias")
        ax.errorbar(*values, fmt="o", color=color, linewidth=0.8, markersize=3, label=name)
    ax.axhline(0, **GUIDE)
    ax.legend()
    ax.set(
        title="Fashion-MNIST's 45 pairs",
        xlabel="class 1's mean pixel minus class 0's (% points)",
        ylabel=label("bias"),
    )


def real_data(summary: pd.DataFrame) -> Figure:
    """Plot each mitigation's absolute bias against its accuracy, in a panel for each data set."""
    summary = summary.dropna(subset="bias")
    by = ["dataset", "rule"] if summary["rule"].nunique() > 1 else ["dataset"]
    tables, mitigations = summary.groupby(by, sort=False), Hues(summary["mitigation"])
    title = "Bias against accuracy on held-out rows: lower right is better"
    figure, stacks = wrapped_panels(title, max(1, len(tables)))
    for (heading, table), (ax,) in zip(tables, stacks, strict=False):
        for rows, look, _ in mitigations.split(table):
            (x, x_half), (y, y_half) = interval(rows, "accuracy"), interval(rows, "abs_bias")
            # Drawn larger, or the mitigations that change little would hide the unmitigated model.
            size, layer = (12, 1.9) if "none" in {*rows["mitigation"]} else (6, 2)
            ax.errorbar(x, y, y_half, x_half, linewidth=1, markersize=size, zorder=layer, **look)
            reported = 100 * rows["reported_accuracy"], 100 * rows["reported_bias"]
            ax.plot(*reported, fillstyle="none", markersize=6, **look)
        if "abs_bias_floor" in table:
            floor = table.sort_values("accuracy")
            ax.plot(100 * floor["accuracy"], 100 * floor["abs_bias_floor"], ":", color=GRAY)
        top = ax.get_ylim()[1]
        ax.set_title(", ".join(map(text, heading)))
        ax.set(xlabel=label("accuracy"), ylabel=label("abs_bias"), ylim=(-0.03 * top, 1.05 * top))
    note = "Bars are 95% intervals over splits. Hollow points are reported by the paper."
    legend(figure, *mitigations.keys, key("floor for an unbiased model", linestyle=":"), note=note)
    return figure


def deep_experts(summary: pd.DataFrame) -> Figure:
    """Plot a network's bias and accuracy under each mitigation, beside the paper's values."""
    masked = summary["mitigation"].isin(["parity", "experts"])
    table = summary[masked | ~summary["mitigation"].duplicated()]
    names = table["mitigation"].mask(masked, table["mitigation"] + " at " + table["layer"])
    title = f"Mitigations in a network: {text(summary['data'].iloc[0])}"
    figure, ((bias, size, accuracy),) = panels(title, 1, 3, width=3.5, sharey=True)
    heights = dots(bias, table, names, "bias")
    bias.axvline(0, **GUIDE)
    dots(size, table, names, "abs_bias")
    size.plot(100 * table["reported_bias"], heights, **_REPORTED)
    dots(accuracy, table, names, "accuracy")
    accuracy.plot(100 * table["reported_accuracy"], heights, **_REPORTED)
    ours = key(f"ours, {summary['seeds'].max()} networks", color=BLUE, marker="o")
    legend(figure, ours, key("reported", **_REPORTED), note="Bars are 95% intervals.")
    return figure


def prior_matching(summary: pd.DataFrame) -> Figure:
    """Plot each correction's error in class shares and its accuracy, for each data and model."""
    cases = summary.dropna(subset="bias").groupby("case", sort=False)
    sizes = cases.size() + 1
    title, height = "Correcting a model's predicted class shares", 0.55 + 0.17 * sizes.mean()
    figure, axes = panels(title, len(cases), 2, height=height, sharey="row", height_ratios=sizes)
    for (case, table), row in zip(cases, axes, strict=True):
        ours = table["method"].str.startswith(_OUR_CORRECTIONS)
        several = "macro_f1" in table and table["macro_f1"].notna().any()
        measures = _SEVERAL_LABELS if several else _ONE_LABEL
        for ax, measure in zip(row, measures, strict=True):
            dots(ax, table[ours], table["method"], measure)
            dots(ax, table[~ours], table["method"], measure, color=GRAY)
            ax.set_xlabel(measures[measure])
        row[0].set_xlim(left=0)
        row[0].set_title(text(case), loc="left", fontweight="bold")
    keys = key("ours", color=BLUE, marker="o"), key("others", marker="o")
    legend(figure, *keys, note="Bars are 95% intervals.")
    return figure
