"""The look that all figures share: simulation as points, theory as lines, values in percent."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter
from scipy.special import stdtrit

from figures._columns import label, run_counts, text

# Keyword arguments of a matplotlib line, such as its color and marker.
Look = dict[str, Any]

# Okabe and Ito's palette, which stays distinct under the common kinds of color blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE, GREEN = PALETTE[:3]
GRAY = "#666666"
GUIDE: Look = {"color": GRAY, "linewidth": 1, "zorder": 1}  # a reference line, such as zero
DASHED: Look = GUIDE | {"linestyle": "--"}  # the Bayes-optimal classifier

_MARKERS = "osD^vPX"
_TICK: Look = {"marker": "|", "markersize": 15, "markeredgewidth": 1.4, "linestyle": ""}
_PANELS_ACROSS = 4
_SETTINGS: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.titlesize": 12,
    "font.size": 9.5,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "text.parse_math": False,  # users' names may hold dollar signs
    "text.usetex": False,
}


def render(draw: Callable[[], Figure], *kinds: str) -> tuple[Figure, list[bytes]]:
    """Draw a figure in the shared style, and return it, and its bytes in each file format."""
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, files = draw(), [BytesIO() for _ in kinds]
        for ax in figure.axes:
            _finish_log_axis(ax.xaxis, ax.set_xscale)
            _finish_log_axis(ax.yaxis, ax.set_yscale)
        for kind, file in zip(kinds, files, strict=True):
            figure.savefig(file, format=kind)
            figure.set_layout_engine("none")  # laying it out again takes as long as drawing it
        figure.set_layout_engine("constrained")
    return figure, [file.getvalue() for file in files]


def _finish_log_axis(axis: Any, set_scale: Callable[[str], None]) -> None:
    """Label a logarithmic axis with plain numbers, since the style turns math text off.

    If it has no positive value to show, as when every run diverged, it is made linear.
    """
    empty = min(axis.get_view_interval()) <= 0 and np.isinf(axis.get_minpos())
    if empty and axis.get_scale() == "log":
        set_scale("linear")
    if axis.get_scale() != "linear":
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axis.set_minor_formatter(NullFormatter())


def panels(
    title: str, rows: int, columns: int, *, width: float = 4.4, height: float = 3.5, **sharing: Any
) -> tuple[Figure, Any]:
    """Make a figure and its matrix of axes. `width` and `height` are one panel's, in inches."""
    figure = Figure(figsize=(max(width * columns, 7), height * rows + 0.7))
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def wrapped_panels(title: str, count: int, depth: int = 1) -> tuple[Figure, list[Any]]:
    """Make a figure of `count` stacks of `depth` axes each, with at most four stacks across."""
    bands = -(-count // _PANELS_ACROSS)
    figure, axes = panels(title, depth * bands, -(-count // bands), width=3.7, height=2.8)
    stacks = [stack for band in np.split(axes, bands) for stack in band.T]
    for ax in np.ravel(stacks[count:]):
        ax.remove()
    return figure, stacks[:count]


def scale_x(ax: Axes, values: pd.Series, log: bool | None = None) -> None:
    """Set a plot's x scale: logarithmic if `log`, or by default if `values` crowd the low end."""
    distinct = np.unique(values.dropna().astype(float))
    positive = distinct[distinct > 0]
    if log is None:
        wide = len(positive) >= 3 and distinct[0] >= 0 and positive[-1] >= 20 * positive[0]
        log = wide and np.median(distinct) < positive[-1] / 4
    if not log:
        return
    if distinct[0] == 0:
        ax.set_xscale("symlog", linthresh=positive[0], linscale=0.3)
        ax.set_xlim(-0.3 * positive[0], 1.25 * positive[-1])
        ax.minorticks_off()
        ticks = 10 ** np.arange(np.ceil(np.log10(positive[0])), np.log10(positive[-1]) + 0.01)
        ax.set_xticks(np.union1d([0, *ticks], 3 * ticks[:-1] if len(ticks) < 4 else []))
    else:
        ax.set_xscale("log")
    if positive[-1] < 20 * positive[0]:  # too narrow for powers of ten
        ax.set_xticks(distinct[:: -(-len(distinct) // 6)])


def interval(table: pd.DataFrame, y: str, unit: float = 100) -> tuple[pd.Series, pd.Series]:
    """Return the means in column `y`, and the half-widths of their 95% intervals, times `unit`.

    The interval is Student's, or 1.96 standard errors if the table does not count its runs. A mean
    with no standard error has a half-width of 0.
    """
    runs = table.get("seeds", np.inf) - table.get("failed", 0)
    half = stdtrit(runs - 1, 0.975) * table.get(f"{y}_se", pd.Series(0.0, table.index))
    return unit * table[y], unit * half.fillna(0)


def curve(
    ax: Axes, table: pd.DataFrame, x: str, y: str, unit: float = 100, color: Any = BLUE, **look: Any
) -> None:
    """Plot the means of `y` as points with a 95% band, and any `predicted_` column as a line."""
    table = table.sort_values(x)
    mean, half = interval(table, y, unit)
    ax.fill_between(table[x], mean - half, mean + half, color=color, alpha=0.2, linewidth=0)
    predicted = table.get(f"predicted_{y}", pd.Series())
    if has_theory := predicted.notna().any():
        ax.plot(table[x], unit * predicted, color=color)
    look = {"marker": "o"} | look | {"linestyle": "" if has_theory else ":"}
    ax.plot(table[x], mean, color=color, linewidth=0.9, **look)
    ax.set(xlabel=label(x), ylabel=label(y))


def dots(
    ax: Axes,
    table: pd.DataFrame,
    names: pd.Series,
    x: str,
    unit: float = 100,
    shift: float = 0,
    **look: Any,
) -> np.ndarray:
    """Plot the means of `x` as dots with horizontal 95% bars, and return the dots' heights.

    The plot has a line for each distinct value in `names`, a column of this table or of one that
    contains it. The dots lie `shift` below their lines.
    """
    lines = pd.Index(names.unique())
    heights = lines.get_indexer(names[table.index]) + shift
    mean, half = interval(table, x, unit)
    look = {"color": BLUE, "marker": "o", "linestyle": ""} | look
    ax.errorbar(mean, heights, xerr=half, **look)
    ax.set_xlabel(label(x))
    name_rows(ax, list(lines))
    return heights


def name_rows(ax: Axes, names: Sequence[Any]) -> None:
    """Write `names` down the vertical axis, at the heights 0, 1, 2 and so on."""
    ax.set_yticks(range(len(names)), [text(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


class Hues:
    """A color and a marker for each series of a figure, the same in all panels and in the legend.

    `names` is a column that names each row's series. The methods take any rows of the table that
    it is from. If there are more series than the palette has colors, `ordered` ones get a gradient.
    """

    def __init__(self, names: pd.Series, *, ordered: bool = False) -> None:
        count = names.nunique()
        colors: Any = PALETTE
        if count > len(PALETTE) and ordered:
            colors = mpl.colormaps["viridis"](np.linspace(0, 0.92, count))
        elif count > len(PALETTE):
            colors = [mpl.colormaps["tab20"](2 * i % 20 + i // 10 % 2) for i in range(count)]
        self._names = names
        self.looks: dict[str, Look] = {
            name: {"color": colors[i], "marker": _MARKERS[i % len(_MARKERS)], "linestyle": ""}
            for i, name in enumerate(names.dropna().unique())
        }
        self.keys = [key(name, **look) for name, look in self.looks.items()]

    def split(self, table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Look, float]]:
        """Yield each series' rows of `table`, its look, and a shift that sets it beside the others.

        The shifts are spread evenly between -0.3 and 0.3.
        """
        for i, (name, look) in enumerate(self.looks.items()):
            shift = 0.6 * ((i + 0.5) / len(self.looks) - 0.5)
            yield table[self._names[table.index] == name], look, shift

    def curves(self, ax: Axes, table: pd.DataFrame, x: str, y: str, unit: float = 100) -> None:
        """Plot a `curve` for each series."""
        for rows, look, _ in self.split(table):
            curve(ax, rows, x, y, unit, **look)

    def dots(
        self, ax: Axes, table: pd.DataFrame, names: pd.Series, x: str, unit: float = 100
    ) -> None:
        """Plot the series' `dots` side by side, and mark any predicted and Bayes-optimal values."""
        for rows, look, shift in self.split(table):
            heights, half = dots(ax, rows, names, x, unit, shift, **look), 0.5 / len(self.looks)
            if f"bayes_{x}" in rows:
                ax.vlines(unit * rows[f"bayes_{x}"], heights - half, heights + half, **DASHED)
            if f"predicted_{x}" in rows:
                ax.plot(unit * rows[f"predicted_{x}"], heights, **look | _TICK)


def key(name: str, **look: Any) -> Line2D:
    """Make an entry of a legend; by default a gray line."""
    return Line2D([], [], label=name, **GUIDE | look)


PREDICTED, OPTIMAL = key("predicted"), key("Bayes-optimal", **DASHED)
PREDICTED_TICK = key("predicted", **_TICK)  # in a plot of dots


def legend(figure: Figure, *keys: Line2D, note: str = "Bands are 95% intervals.") -> None:
    """Put the `keys` under the figure, in as many columns as fit, below a `note`."""
    widest = max((len(str(entry.get_label())) for entry in keys), default=1)
    columns = max(1, int(figure.get_figwidth() / (0.075 * widest + 0.6)))
    figure.legend(
        handles=keys, loc="outside lower center", ncols=columns, title=note, title_fontsize=8
    )


def runs_note(summary: pd.DataFrame) -> str:
    return f"Points are means of {run_counts(summary)} runs, with 95% intervals."
