"""Every check of every claim: its effect, and the range that the claim needs."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from figures import _style as style

TABLES = ("claims", "checks")
_LOOKS = {
    "passes": (style.PALETTE[0], "o"),
    "fails": (style.PALETTE[1], "X"),
    "undecided": ("k", "s"),
}
_NEEDED = "#dcecf5"


def draw(claims: pd.DataFrame, checks: pd.DataFrame) -> Figure:
    sizes = checks.groupby("claim").size()
    title = "The paper's claims, and the effects that test them (%)"
    height = (0.24 * len(checks) + 0.85 * len(claims)) / len(claims)
    figure, axes = style.panels(
        title, len(claims), 1, width=11.5, height=height, height_ratios=sizes
    )
    for claim, ax in zip(claims.itertuples(), axes.flat, strict=True):
        table = checks[checks["claim"] == claim.claim].reset_index()
        for place, (effect, low, high, outcome) in enumerate(
            table[["effect", "low", "high", "outcome"]].to_numpy()
        ):
            color, marker = _LOOKS[outcome]
            ax.plot([100 * low, 100 * high], [place, place], color=color)
            ax.plot(100 * effect, place, color=color, marker=marker, markersize=6)
        needed = 100 * table[["least", "most"]]
        ax.update_datalim([(bound, 0) for bound in needed.to_numpy().ravel() if abs(bound) <= 100])
        ax.autoscale_view()
        needed = needed.clip(*ax.set_xlim(ax.get_xlim()))
        ax.barh(table.index, needed["most"] - needed["least"], left=needed["least"], color=_NEEDED)
        ax.set_yticks(table.index, [style.text(test, 110) for test in table["test"]], fontsize=8)
        ax.set_ylim(len(table) - 0.5, -0.5)
        heading = textwrap.fill(f"{claim.claim}. {claim.statement}: {claim.verdict}", 125)
        ax.set_title(heading, loc="right", fontweight="bold", fontsize=9.5)
    keys = [style.key(name, color, marker=marker) for name, (color, marker) in _LOOKS.items()]
    style.legend(
        figure,
        [*keys, Patch(color=_NEEDED, label="what the claim needs")],
        "Lines are 95% intervals.",
    )
    return figure
