"""Write a table of text as Markdown or LaTeX, with users' text escaped."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # these two would be read as part of the line break before them
    "*": "{*}",
    "±": r"$\pm$",
}


def estimate(value: Any, error: Any, style: str = ".2%") -> str:
    """Format a mean and its standard error, as in "23.35 ± 0.02"."""
    parts = [format(part, f"z{style}") for part in (value, error) if pd.notna(part)]
    return " ± ".join(part.removesuffix("%") for part in parts)


def markdown(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
    return "\n\n".join(["\n".join(lines), *map(escape_markdown, notes)]) + "\n"


def escape_markdown(text: str) -> str:
    # An underscore inside a word is no markup, and names are easier to read without the backslash.
    return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def latex(table: pd.DataFrame, notes: Sequence[str] = (), *, left: int = 2) -> str:
    """Format a table of text as a LaTeX booktabs tabular, its first `left` columns flush left.

    The notes become comments.
    """

    def line(row: Sequence[str]) -> str:
        cells = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row)
        return " & ".join(re.sub(r"^-(?=\d)", "$-$", cell) for cell in cells) + r" \\"

    return "\n".join(
        [
            *("% " + " ".join(note.split()) for note in notes),
            r"\begin{tabular}{" + "l" * left + "r" * (table.shape[1] - left) + "}",
            r"\toprule",
            line(list(table.columns)),
            r"\midrule",
            *map(line, table.to_numpy()),
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )
