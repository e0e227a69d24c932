"""Plot how often models say "woman" in kitchens, the mitigations, and amplification on images."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures import _style as style

TABLES = ("summary", "images")
_SAID = "said to be women, in kitchens (%)"


def draw(summary: pd.DataFrame, images: pd.DataFrame) -> Figure:
    kitchens = summary[summary["group"] == "kitchen"]
    share = kitchens["share"].mean()
    kitchens = kitchens.assign(
        said=share + kitchens["bias"],
        said_se=kitchens["bias_se"],
        predicted_said=share + kitchens["predicted_bias"],
        optimal=share + kitchens["bayes_bias"],
    )
    fixes, rules = kitchens[kitchens["part"] == "fixes"], list(kitchens["rule"].unique())
    usual = fixes.iloc[0]
    title = f"Women are {share:.0%} of the people in kitchens. What do models say?"
    figure, ((distance, context), (fixed, real)) = style.panels(title, 2, 2, width=5.2, height=3.3)
    context.sharey(distance)
    for ax, x in ((distance, "distance"), (context, "context")):
        table = kitchens[kitchens["part"] == x].sort_values(x)
        style.curves(ax, [table[table["rule"] == rule] for rule in rules], x, "said")
        ax.plot(table[x], 100 * table["optimal"], "--", color=style.GRAY)
        ax.axhline(100 * share, color="black", linewidth=1)
        ax.set_ylabel(_SAID)
    _mark_optimum(distance, usual)
    distance.set(
        title=f"As the person gets easier to see ({usual['context']:g} context features)",
        xlabel="distance between women and men",
    )
    style.scale_x(context, table["context"])
    context.set(
        title=f"As the scene gets easier to see (distance {usual['distance']:g})",
        xlabel="context features",
    )
    _plot_fixes(fixed, fixes, share)
    _plot_images(real, images)
    keys = [
        *style.series_keys([style.text(rule) for rule in rules]),
        style.key("predicted"),
        style.key("Bayes-optimal", linestyle="--"),
        style.key("the data", "black", linewidth=1),
    ]
    note = f"Points are means of {summary['seeds'].max():,} runs, with 95% intervals."
    style.legend(figure, keys, f"{note} Kitchen models train on {usual['n']:,g} scenes.")
    return figure


def _mark_optimum(ax: Axes, row: pd.Series) -> None:
    place = row["distance"], 100 * row["optimal"]
    arrow = {"arrowstyle": "-", "color": style.GRAY, "linewidth": 0.8, "relpos": (0, 0.5)}
    text = f"even the optimal classifier says {row['optimal']:.0%}"
    ax.annotate(text, place, (24, 18), textcoords="offset points", arrowprops=arrow)


def _plot_fixes(ax: Axes, fixes: pd.DataFrame, share: float) -> None:
    style.dots(ax, range(len(fixes)), fixes, "said", style.PALETTE[0], markersize=5)
    ax.axvline(100 * share, color="black", linewidth=1)
    ax.axvline(100 * fixes["optimal"].iloc[0], color=style.GRAY, linestyle="--")
    style.name_rows(ax, list(fixes["mitigation"]))
    look = {"ha": "right", "va": "center", "color": style.GRAY, "backgroundcolor": "white"}
    for place, accuracy in enumerate(fixes["accuracy"]):
        ax.text(0.98, place, f"{accuracy:.1%}", look, transform=ax.get_yaxis_transform())
    ax.set_xlim(right=ax.get_xlim()[1] + 0.15 * np.ptp(ax.get_xlim()))  # room for the accuracies
    ax.set(
        title=f"Fixes of {style.text(fixes['rule'].iloc[0])}, and their accuracy in kitchens",
        xlabel=_SAID,
    )


def _plot_images(ax: Axes, images: pd.DataFrame) -> None:
    ax.set(
        title="Real images: Fashion-MNIST" if len(images) else "Fashion-MNIST was not run",
        xlabel="accuracy on the group less that on the class (% points)",
        ylabel="amplification (% points)",
    )
    ax.axhline(0, color="black", linewidth=1)
    if images.empty:
        return
    images = images.assign(gap=100 * (images["group_accuracy"] - images["class_accuracy"]))
    blended, inverted = images[images["blend"].notna()], images[images["blend"].isna()]
    color = style.PALETTE[0]
    style.curve(ax, blended, "gap", "amplification", color, label="blended")
    star: dict[str, Any] = {"marker": "*", "markersize": 10, "label": "inverted"}
    style.curve(ax, inverted, "gap", "amplification", color, **star)
    ax.axvline(0, color=style.GRAY, linewidth=1)
    for text, side, shift in (("class is easier", "right", -5), ("group is easier", "left", 5)):
        anchor: dict[str, Any] = {
            "xycoords": ("data", "axes fraction"),
            "textcoords": "offset points",
        }
        ax.annotate(text, (0, 0.94), (shift, 0), ha=side, color=style.GRAY, **anchor)
    ax.legend(
        loc="center left", bbox_to_anchor=(0, 0.74), frameon=True, edgecolor="white", framealpha=1
    )
