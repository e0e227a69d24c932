"""How to read a file, and which of its columns to use. The commands' flags are these fields.

This module imports nothing slow, so that --help is quick.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MISSING = ("?", "NA", "N/A", "#N/A", "<NA>", "NaN", "null")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Flags that say how a file is written, where that cannot be detected."""

    no_header: bool = False
    """The first row is data. The columns are then called 0, 1, 2 and so on."""
    names: tuple[str, ...] = ()
    """Names for the columns of a file that has no header."""
    encoding: str = "utf-8-sig"
    """The text encoding, such as cp1252 or utf-16."""
    sheet: str | None = None
    """The sheet to read, if a workbook has several."""
    separator: str | None = None
    """What separates the cells of a text file: one character, or tab."""
    missing: tuple[str, ...] = MISSING
    """What, beside an empty cell, marks a missing value."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the file leaves it in doubt."""
    exact_labels: bool = False
    """Keep apart labels that differ in any way, such as a and A, or 1 and 1.0."""

    @property
    def has_header(self) -> bool:
        return not (self.no_header or self.names)


@dataclass(frozen=True, kw_only=True)
class Columns(Layout):
    target: str
    """The column of true labels."""
    positive: str | None = None
    """The class that signed figures refer to; by default the one that sorts last."""
    predictions: tuple[str, ...] = ()
    """The column of labels that your model predicted, for rows that it was not trained on. Several
    are compared in pairs."""
    scores: tuple[str, ...] = ()
    """Its probabilities or logits: a column for each class, or one for two classes."""
    classes: tuple[str, ...] = ()
    """The class of each score column, if their names do not say."""
    group: tuple[str, ...] = ()
    """Columns of groups to compare, such as sex. Several are audited each, and crossed."""
    weights: str | None = None
    """A column that says how many cases each row stands for, as in a survey."""
    train: Path | None = None
    """A file of the training rows, with the same target and group columns."""
