"""A table of text as Markdown and as LaTeX, with users' text kept as text."""

import re
from collections.abc import Sequence

import pandas as pd

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
}


def markdown(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
    return "\n\n".join(["\n".join(lines), *map(escape_markdown, notes)]) + "\n"


def escape_markdown(text: str) -> str:
    # An underscore inside a word is no markup, and names are easier to read without the backslash.
    return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def latex(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """Needs the booktabs package. The notes become comments."""

    def line(row: Sequence[str]) -> str:
        return (
            " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row)
            + r" \\"
        )

    return "\n".join(
        [
            *("% " + " ".join(note.split()) for note in notes),
            r"\begin{tabular}{ll" + "r" * (table.shape[1] - 2) + "}",
            r"\toprule",
            line(list(table.columns)),
            r"\midrule",
            *map(line, table.to_numpy()),
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )
