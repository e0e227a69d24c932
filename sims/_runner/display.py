"""What the runner prints. Results go to standard output, and progress to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from figures._results import axes_of, is_share
from figures._typeset import estimates
from fwba_jax._inputs.checks import listing

log = logging.getLogger(__name__)

# Columns to print beside the bias and the accuracy: a list, or a format for each.
Shown = Mapping[str, str] | Sequence[str]

_MAX_ROWS, _MAX_REMARKS = 120, 20
_SECONDS_BETWEEN_LINES = 30
_MEASURES = {"bias": ".2%", "abs_bias": ".2%", "accuracy": ".2%"}


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show the progress of `total` runs, and yield a function that adds a count of finished runs.

    That is a bar on a terminal, a count in a notebook, and otherwise an occasional line in the log.
    """
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, last_line = bar.add_task(title, total=total), time.monotonic()

        def advance(runs: int) -> None:
            nonlocal last_line
            bar.advance(task, runs)
            if console.is_jupyter:  # where a bar would need a package of widgets
                done = f"{bar.tasks[0].completed:,} of {total:,} runs"
                print(f"\r{title}: {done}", end="", file=sys.stderr, flush=True)
            elif bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                log.info("%s: %d of %d runs", title, bar.tasks[0].completed, total)
                last_line = time.monotonic()

        yield advance


def readable(summary: pd.DataFrame, shown: Shown) -> pd.DataFrame:
    """Format an experiment's summary for printing: the varied parameters, then mean ± error.

    `shown` names the metrics to print beside the bias and the accuracy, with or without formats.
    """
    axes = axes_of(summary)
    varying = [axis for axis in axes if summary[axis].nunique(dropna=False) > 1] or axes[:1]
    table = summary[[*varying, "seeds"]].astype(object).map(_label)
    if summary["failed"].any():
        table["failed"] = summary["failed"].map(_label)
    if not isinstance(shown, Mapping):
        shown = {name: ".2%" if is_share(name) else ".4g" for name in shown}
    for name, style in (_MEASURES | dict(shown)).items():
        if name in summary and summary[name].notna().any():
            table[name + " %" * style.endswith("%")] = estimates(summary, name, style)
    return table.rename(columns=lambda name: name.replace("_", " "))


def _label(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def print_table(table: pd.DataFrame) -> None:
    view = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in table:
        view.add_column(Text(str(name).replace(" ", "\n", 1).replace("\n%", " %")), justify="right")
    for row in table.head(_MAX_ROWS).astype(object).itertuples(index=False):
        view.add_row(*(Text(_label(cell)) for cell in row))
    Console(width=10_000).print(view)  # a narrow terminal may wrap a line, but never cuts a number
    if len(table) > _MAX_ROWS:
        print(f"... and {len(table) - _MAX_ROWS:,} more rows.")


def print_results(table: pd.DataFrame, remarks: list[str], folder: Path) -> None:
    print_table(table)
    if table.map(lambda cell: "±" in cell).any(axis=None):
        print("± is one standard error.")
    for remark in remarks[:_MAX_REMARKS]:
        print(remark)
    if len(remarks) > _MAX_REMARKS:
        print(f"... and {len(remarks) - _MAX_REMARKS} more; see runs.parquet.")
    print(f"Wrote {folder / 'figure.png'}, and the tables beside it.")


def _describe_cells(grid: pd.DataFrame, cells: Iterable[int]) -> dict[int, str]:
    """Label the rows `cells` of a parameter grid by the parameters that vary: "n=100, weak=16"."""
    varying = grid.loc[:, grid.nunique(dropna=False) > 1] if len(grid) > 1 else grid
    return {
        cell: ", ".join(f"{axis}={_label(value)}" for axis, value in values.dropna().items())
        for cell, values in varying.loc[list(cells)].astype(object).iterrows()
    }


def name_failures(grid: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """Notes that list the runs that diverged, and those whose solver did not converge."""
    stalled = ~runs["failed"] & runs.get("converged", pd.Series(True, runs.index)).eq(False)
    kinds = {
        "Diverged, and left out of the means (a smaller --learning-rate may help)": runs["failed"],
        "Did not converge, but counted (a larger --alpha may help)": stalled,
    }
    names = _describe_cells(grid, runs["cell"][runs["failed"] | stalled].unique())
    return [
        f"{what}: {names[cell]}: runs {listing(rows.tolist(), 8)}."
        for what, chosen in kinds.items()
        for cell, rows in runs[chosen].groupby("cell")["run"]
    ]
