"""The figures of the bias within each protected group, and toward each of many classes.

Each public function draws the tables of the experiment that has its name.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures._columns import label, text
from figures._style import (
    DASHED,
    GRAY,
    GUIDE,
    OPTIMAL,
    PREDICTED,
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
from figures._sweep import draw

_TRUTH: Look = {"color": "black", "linewidth": 1}  # the line of a model with no bias
_WOMEN = "said to be women, in kitchens (%)"
_SEXES = {"bias": "everyone", "bias_women": "women", "bias_men": "men"}
_METRICS = {"zhao": "Zhao et al.", "a_to_t": "sex to income", "t_to_a": "income to sex"}
# What a class's bias is plotted against, and the other property, which those classes must share.
_HELD_EQUAL = {"weak": "percent", "percent": "weak"}


def kitchen(summary: pd.DataFrame, images: pd.DataFrame, zhao: Any = None) -> Figure:
    """Plot how often models say "woman" in kitchens, the fixes, and amplification on images."""
    kitchens = summary[summary["group"] == "kitchen"].copy()
    share = kitchens["share"].mean()
    # The share of women that a model predicts is the true share plus its bias.
    kitchens[["bias", "predicted_bias", "bayes_bias"]] += share
    fixes, rules = kitchens[kitchens["part"] == "fixes"], Hues(kitchens["rule"])
    usual = fixes.iloc[0]
    title = f"Women are {share:.0%} of the people in kitchens. What do models say?"
    figure, axes = panels(title, 2 if zhao is None else 3, 2, width=5.2, height=3.3)
    distance, context, fixed, real, *published = axes.ravel()
    for ax, (name, table) in zip(
        published, zhao.groupby("data", sort=False) if published else (), strict=True
    ):
        _plot_published(ax, name, table)
    context.sharey(distance)
    for ax, x in ((distance, "distance"), (context, "context")):
        table = kitchens[kitchens["part"] == x].sort_values(x)
        rules.curves(ax, table, x, "bias")
        ax.plot(table[x], 100 * table["bayes_bias"], **DASHED)
        ax.axhline(100 * share, **_TRUTH)
        ax.set_ylabel(_WOMEN)
    distance.annotate(
        f"at this distance, even the optimal\nclassifier says {usual['bayes_bias']:.0%}",
        (usual["distance"], 100 * usual["bayes_bias"]),
        (24, 18),
        textcoords="offset points",
        arrowprops=GUIDE | {"arrowstyle": "-", "relpos": (0, 0.5)},
    )
    distance.set(
        title=f"As the person gets easier to see ({usual['context']:g} context features)",
        xlabel="distance between women and men",
    )
    scale_x(context, table["context"])
    context.set(
        title=f"As the scene gets easier to see (distance {usual['distance']:g})",
        xlabel="context features",
    )

    heights = dots(fixed, fixes, fixes["mitigation"], "bias", markersize=5)
    fixed.axvline(100 * share, **_TRUTH)
    fixed.axvline(100 * usual["bayes_bias"], **DASHED)
    accuracies = fixed.secondary_yaxis("right")
    accuracies.set_ticks(heights, fixes["accuracy"].map("{:.1%}".format), color=GRAY)
    fixed.set(
        title=f"Fixes of {text(usual['rule'])}, and their accuracy in kitchens", xlabel=_WOMEN
    )

    _plot_marked_images(real, images)
    note = f"{runs_note(summary)} Kitchen models train on {usual['n']:,g} scenes."
    legend(figure, *rules.keys, PREDICTED, OPTIMAL, key("the data", **_TRUTH), note=note)
    return figure


def _plot_published(ax: Axes, name: str, table: pd.DataFrame) -> None:
    """Plot Zhao et al.'s predicted shares of men, and the curves that their other set gives."""
    rows = 100 * table.select_dtypes("number").sort_values("share")
    ax.plot("share", "said", ".", data=rows, color=GRAY, label=f"their {len(rows)} results")
    ax.plot(
        "share", "optimal", data=rows, label=f"Proposition 1, D = {table['distance'].max():.2f}"
    )
    ax.plot("share", "line", ":", data=rows, label="a straight line")
    ax.plot("share", "share", data=rows, label="", **_TRUTH)
    ax.legend()
    title = f"Zhao et al.'s {name}; curves fitted to their other set"
    ax.set(title=title, xlabel="men in training (%)", ylabel="said to be men (%)")


def spurious_features(summary: pd.DataFrame) -> Figure:
    """Plot the worst group's accuracy, and the overall one, against the noise features."""
    y, labels = ["worst_group_accuracy", "accuracy"], {"noise": "noise features"}
    return draw(summary, "noise", y, "mitigation", labels=labels)


def _plot_marked_images(ax: Axes, images: pd.DataFrame) -> None:
    """Plot amplification against how much easier an image's group is to see than its class."""
    if len(images):
        images = images.assign(gap=100 * (images["group_accuracy"] - images["class_accuracy"]))
        inverted = images["blend"].isna()
        curve(ax, images[~inverted], "gap", "amplification", label="blended")
        curve(ax, images[inverted], "gap", "amplification", label="inverted", marker="*", ms=10)
        ax.axvline(0, **GUIDE)
        for words, side in (("class is easier  ", "right"), ("  group is easier", "left")):
            ax.text(0, 0.94, words, ha=side, color=GRAY, transform=ax.get_xaxis_transform())
        ax.legend(loc=(0.02, 0.66), frameon=True, edgecolor="white", framealpha=1)
    ax.axhline(0, **_TRUTH)
    ax.set(
        title="Real images: Fashion-MNIST" if len(images) else "Fashion-MNIST was not run",
        xlabel="accuracy on the group minus that on the class (% points)",
        ylabel="amplification (% points)",
    )


def protected_attribute(summary: pd.DataFrame) -> Figure:
    """Plot bias and amplification by sex on Adult, and the learned and optimal bias in kitchens."""
    parts = list(summary.dropna(subset="bias").groupby("data", sort=False)) or [("adult", summary)]
    title = "Amplification with a protected attribute"
    figure, axes = panels(title, len(parts), 2, width=5, height=3.2)
    mitigations = Hues(summary["mitigation"])
    for (data, table), (left, right) in zip(parts, axes, strict=True):
        plot = _plot_cooking_scenes if data == "kitchen" else _plot_adult
        plot(left, right, table, mitigations)
    theory = [OPTIMAL] if "kitchen" in dict(parts) else []
    note = "Intervals are 95%: over runs, and for Adult's metrics over test rows."
    legend(figure, *mitigations.keys, *theory, note=note)
    return figure


def _plot_cooking_scenes(bias: Axes, dropped: Axes, table: pd.DataFrame, mitigations: Hues) -> None:
    mitigations.curves(bias, table, "context", "bias")
    bias.plot(100 * table.groupby("context")["bayes_bias"].mean(), **DASHED)
    experts = table[table["mitigation"] == "experts"]
    for block, fill in {"context": "full", "person": "none"}.items():
        if len(experts) and f"{block}_dropped" in experts:
            look = mitigations.looks["experts"]
            curve(
                dropped, experts, "context", f"{block}_dropped", fillstyle=fill, label=block, **look
            )
            dropped.legend()
    across = "context features"
    bias.set(title="Kitchen: above the dashes is the learner's", xlabel=across)
    dropped.set(title="Kitchen: what experts drop", xlabel=across, ylabel="features dropped (%)")


def _plot_adult(by_sex: Axes, metrics: Axes, table: pd.DataFrame, mitigations: Hues) -> None:
    for rows, look, shift in mitigations.split(table):
        for place, (bias, metric) in enumerate(zip(_SEXES, _METRICS, strict=True)):
            if metric in rows:  # unless every run diverged
                heights, (mean, half) = [place + shift] * len(rows), interval(rows, bias)
                by_sex.errorbar(mean, heights, xerr=half, **look)
                ends = 100 * rows[f"{metric}_low"], 100 * rows[f"{metric}_high"]
                metrics.hlines(heights, *ends, color=look["color"])
                metrics.plot(100 * rows[metric], heights, **look)
    for ax, names in ((by_sex, _SEXES), (metrics, _METRICS)):
        ax.axvline(0, **GUIDE)
        name_rows(ax, list(names.values()))
    by_sex.set(title="Adult: bias toward a high income", xlabel=label("bias"))
    metrics.set(title="Adult: amplification by sex", xlabel="amplification (% points)")


def many_classes(summary: pd.DataFrame) -> Figure:
    """Plot each class's bias against its number of weak features and its share of the data."""
    classes = summary.assign(percent=(100 * summary["share"]).round(6)).dropna(subset="label")
    views = [
        (prior, x, rows)
        for x in _HELD_EQUAL
        for prior, table in classes.groupby("prior", sort=False)
        if (rows := _comparable(table, x))[x].nunique() > 1
    ] or [(classes["prior"].iloc[0], "weak", classes)]
    count, (rule, n) = classes["label"].nunique(), summary[["rule", "n"]].iloc[0]
    title = f"The bias of each of {count} classes ({text(rule)}, n = {n:,})"
    figure, (axes,) = panels(title, 1, len(views), width=3.9, sharey=True)
    mitigations = Hues(summary["mitigation"])
    for ax, (prior, x, table) in zip(axes, views, strict=True):
        for rows, look, shift in mitigations.split(table):
            beside = rows[x] + 0.09 * shift * np.ptp(table[x])
            ax.errorbar(beside, *interval(rows, "bias"), linewidth=0.8, **look)
            ax.plot(100 * rows.groupby(x)["predicted_bias"].mean(), color=look["color"])
        ax.plot(100 * table.groupby(x)["bayes_bias"].mean(), **DASHED)
        ax.axhline(0, zorder=1, **_TRUTH)
        common, *others = table[_HELD_EQUAL[x]].unique()
        if x == "weak":
            alike = f"{common:.3g}% each"
            ax.set(xlabel="the class's weak features")
        else:
            alike = f"{common:g} weak features each"
            ax.set(xlabel="the class's share of the data (%)", xticks=table[x].round(1).unique())
        ax.set_title(f"{prior} prior" if others else f"{prior} prior: classes of {alike}")
    axes[0].set_ylabel(label("bias"))
    legend(figure, *mitigations.keys, PREDICTED, OPTIMAL, note=runs_note(summary))
    return figure


def _comparable(classes: pd.DataFrame, x: str) -> pd.DataFrame:
    """Select the results of the largest set of classes that differ only in the property `x`.

    `x` is "weak" (a class's number of weak features) or "percent" (its share of the data). If no
    two classes are so alike, all rows are returned.
    """
    other = classes[_HELD_EQUAL[x]]
    rows = classes[other == other.mode(dropna=False).iloc[0]]
    return rows if rows["label"].nunique() > 1 else classes


def class_priors(classes: pd.DataFrame) -> Figure:
    """Plot each class's share of the data against its share of a network's predictions."""
    priors = classes.groupby("prior", sort=False)
    title = f"Data share against predicted share: {text(classes['data'].iloc[0])}"
    height = min(1.2 + 0.28 * classes["class"].nunique(), 30)
    figure, (axes,) = panels(title, 1, len(priors), height=height, sharey=True)
    names = {"none": "predicted, before", "experts": "predicted, after experts"}
    mitigations = Hues(classes["mitigation"].map(names))
    for (prior, table), ax in zip(priors, axes, strict=True):
        mitigations.dots(ax, table, table["class"], "predicted_share")
        heights, _ = table["class"].factorize(use_na_sentinel=False)
        ax.vlines(100 * table["share"], heights - 0.42, heights + 0.42, "black")
        ax.set(title=f"{prior} prior", xlabel="share of the test images (%)")
    note = "Bars are 1.96 standard errors each way."
    legend(figure, key("share of the data", **_TRUTH), *mitigations.keys, note=note)
    return figure
