"""Plot bias and amplification by sex on Adult, and the learned and optimal bias in kitchens."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from figures import _style as style

_SEXES = {"bias": "everyone", "bias_women": "women", "bias_men": "men"}
_METRICS = {"zhao": "Zhao et al.", "a_to_t": "sex to income", "t_to_a": "income to sex"}


def draw(summary: pd.DataFrame) -> Figure:
    parts = dict(iter(summary.dropna(subset="bias").groupby("data", sort=False))) or {
        "adult": summary
    }
    figure, axes = style.panels(
        "Amplification with a protected attribute", len(parts), 2, width=5, height=3.2
    )
    names = list(summary["mitigation"].unique())
    keys = style.series_keys(names)
    for (data, table), (left, right) in zip(parts.items(), axes, strict=True):
        lines = [table[table["mitigation"] == name] for name in names]
        if data == "kitchen":
            _plot_kitchen(left, right, dict(zip(names, lines, strict=True)))
            keys.append(style.key("Bayes-optimal", linestyle="--"))
        else:
            _plot_adult(left, right, lines)
    style.legend(
        figure, keys, "Intervals are 95%: over runs, and for Adult's metrics over test rows."
    )
    return figure


def _plot_kitchen(bias: Axes, dropped: Axes, lines: dict[str, pd.DataFrame]) -> None:
    style.curves(bias, lines.values(), "context", "bias")
    optimum = next(iter(lines.values())).sort_values("context")
    bias.plot(optimum["context"], 100 * optimum["bayes_bias"], "--", color=style.GRAY)
    bias.set(title="Kitchen: above the dashes is the learner's", ylabel=style.label("bias"))
    dropped.set(title="Kitchen: what experts drop", ylabel="features dropped (%)")
    for ax in (bias, dropped):
        ax.set_xlabel("context features")
    for block, fill in {"context": "full", "person": "none"}.items():
        if f"{block}_dropped" in lines.get("experts", ()):
            color = style.colors(len(lines))[list(lines).index("experts")]
            look: dict[str, Any] = {"marker": "D", "fillstyle": fill, "label": block}
            style.curve(dropped, lines["experts"], "context", f"{block}_dropped", color, **look)
            dropped.legend()


def _plot_adult(by_sex: Axes, metrics: Axes, lines: list[pd.DataFrame]) -> None:
    for i, (line, color) in enumerate(zip(lines, style.colors(len(lines)), strict=True)):
        places, marker = np.arange(3) + 0.6 * ((i + 0.5) / len(lines) - 0.5), style.marker(i)
        for y, bias, metric in zip(places, _SEXES, _METRICS, strict=True):
            if bias in line:
                style.dots(by_sex, [y] * len(line), line, bias, color, fmt=marker)
            if metric in line:
                ends = 100 * line[f"{metric}_low"], 100 * line[f"{metric}_high"]
                metrics.hlines([y] * len(line), *ends, color=color)
                metrics.plot(100 * line[metric], [y] * len(line), color=color, marker=marker)
    for ax, names in ((by_sex, _SEXES), (metrics, _METRICS)):
        ax.axvline(0, color=style.GRAY, linewidth=1)
        style.name_rows(ax, list(names.values()))
    by_sex.set(title="Adult: bias toward a high income", xlabel=style.label("bias"))
    metrics.set(title="Adult: amplification by sex", xlabel="amplification (% points)")
