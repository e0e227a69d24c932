"""How to read a file, and which of its columns to use. The commands' flags are these fields.

This module imports nothing slow, so that --help is quick.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from fwba_jax._inputs.checks import typed_flag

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
class ColumnFlags(Layout):
    """Flags that say which columns hold what. One that takes several takes a pattern too."""

    target: str | None = None
    """The column of true labels."""
    targets: tuple[str, ...] = ()
    """Instead, for several labels a row: a column of 0 and 1 for each label."""
    predictions: tuple[str, ...] = ()
    """The column of labels that your model predicted, for rows that it was not trained on. An
    audit compares several in pairs. With --targets, a column for each label."""
    scores: tuple[str, ...] = ()
    """Its scores: a column for each class, or a pattern such as 'p_*'; one column for two classes;
    one whose cells hold lists, or labels with scores; or an .npy file."""
    kind: Literal["probabilities", "logits", "log-probabilities", "losses"] | None = None
    """What the scores are, where their numbers leave a doubt."""
    classes: tuple[str, ...] = ()
    """The class of each score column, if their names do not say. With one column, give both
    classes, with the column's own last."""
    group: tuple[str, ...] = ()
    """Columns of groups, such as sex. Several are crossed."""
    group_scores: tuple[str, ...] = ()
    """Columns with each row's chance of being in each group, for when later rows will come without
    their group."""
    weights: str | None = None
    """A column that says how many cases each row stands for, as in a survey."""
    unit: str | None = None
    """A column that is the same in rows that belong together, such as one patient's."""
    positive: str | None = None
    """The class that one column of scores is for, if nothing else says, and that an audit's signed
    figures refer to. By default it is the one that sorts last."""
    train: Path | None = None
    """A file of the training rows, with the same target and group columns."""

    def as_flags(self, *names: str) -> list[str]:
        """Write the fields `names`, and those of `Layout`, as a shell takes them; omit defaults."""
        words = []
        for name in (*names, *(field.name for field in fields(Layout))):
            if (value := getattr(self, name)) != getattr(ColumnFlags, name):
                values = value if isinstance(value, tuple) else [value] * (value is not True)
                words.append(typed_flag(name, *values))
        return words
