"""Whose bias it is in the simulated kitchen, and amplification by sex on Adult."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures import _style as style

_METRICS = {"zhao": "Zhao et al.", "a_to_t": "sex to income", "t_to_a": "income to sex"}


def draw(summary: pd.DataFrame) -> Figure:
    figure, ((bias, dropped, adult),) = style.panels(
        "Amplification with a protected attribute", 1, 3, width=4
    )
    kitchen = summary[summary["data"] == "kitchen"].sort_values("context")
    names = list(summary["mitigation"].unique())
    for i, (name, color) in enumerate(zip(names, style.colors(len(names)), strict=True)):
        marker = style.marker(i)
        line = kitchen[kitchen["mitigation"] == name]
        style.curve(bias, line, "context", "bias", color, marker=marker)
        if name == "experts":
            _plot_dropped(dropped, line, color)
        measured = summary[(summary["data"] == "adult") & (summary["mitigation"] == name)].iloc[0]
        for place, metric in enumerate(metric for metric in _METRICS if metric in measured):
            y = place + 0.6 * ((i + 0.5) / len(names) - 0.5)
            adult.plot(100 * measured[[f"{metric}_low", f"{metric}_high"]], [y, y], color=color)
            adult.plot(100 * measured[metric], y, color=color, marker=marker)
    bias.plot(kitchen["context"], 100 * kitchen["bayes_bias"], "--", color=style.GRAY)
    bias.set(title="Kitchen: above the dashes is the learner's", ylabel=style.label("bias"))
    dropped.set(title="Kitchen: what experts drop", ylabel="features dropped (%)")
    for ax in (bias, dropped):
        ax.set_xlabel("context features")
    adult.axvline(0, color=style.GRAY, linewidth=1)
    style.name_rows(adult, list(_METRICS.values()))
    adult.set(
        title="Adult" if "zhao" in summary else "Adult was not run",
        xlabel="amplification (% points)",
    )
    keys = [*style.series_keys(names), style.key("Bayes-optimal", linestyle="--")]
    style.legend(figure, keys, "Bands and bars are 95% intervals.")
    return figure


def _plot_dropped(ax: Axes, line: pd.DataFrame, color: object) -> None:
    for group, fill in {"context": "full", "person": "none"}.items():
        if f"{group}_dropped" in line:
            look: dict = {"marker": "D", "fillstyle": fill, "label": group}
            style.curve(ax, line, "context", f"{group}_dropped", color, **look)
    ax.legend()
