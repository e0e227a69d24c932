"""How to read a file, and which of its columns to use. The commands' flags are these fields.

This module imports nothing slow, so that --help is quick.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from fwba_jax._inputs.checks import typed_flag

MISSING = ("?", "NA", "N/A", "#N/A", "<NA>", "NaN", "null")


@dataclass(frozen=True)
class Layout:
    """How the file is written. You need these only where it cannot be detected:"""

    no_header: bool = False
    """The first row is data. The columns are then called 0, 1, 2 and so on."""
    names: tuple[str, ...] = ()
    """Names for the columns of a file that has no header."""
    encoding: str = "utf-8-sig"
    """The text encoding, such as cp1252 or utf-16."""
    sheet: str | None = None
    """The sheet to read, if a workbook has several."""
    separator: str | None = None
    """What separates the cells of a text file: one character, or the word tab."""
    missing: tuple[str, ...] = MISSING
    """The words that mark a missing value. An empty cell always does."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, a point or a comma. Give it if a number such as 1,234 could mean either."""
    exact_labels: bool = False
    """Treat labels that differ in any way, such as yes and Yes, or 1 and 1.0, as different."""

    @property
    def has_header(self) -> bool:
        return not (self.no_header or self.names)


@dataclass(frozen=True)
class ColumnFlags(Layout):
    """Which columns hold what. Where a flag takes several columns, a pattern such as
    'p_*' will do:
    """

    target: str | None = None
    """The column of true labels."""
    targets: tuple[str, ...] = ()
    """Use this in place of --target if a row can have several labels at once. Name a column of 0
    and 1 for each label."""
    predictions: tuple[str, ...] = ()
    """The column of labels that your model predicted. An audit needs this or --scores, and compares
    the models if you name several columns. A fix always needs --scores. With --targets, give a
    column for each label."""
    scores: tuple[str, ...] = ()
    """The columns of your model's scores, one for each class. For two classes, one column is
    enough. You may also name a column whose cells hold lists of scores, or an .npy file."""
    kind: Literal["probabilities", "logits", "log-probabilities", "losses"] | None = None
    """What the scores are: probabilities, logits, log-probabilities or losses. The command asks for
    this if it cannot tell from the numbers."""
    classes: tuple[str, ...] = ()
    """The class that each score column is for, in order, if the columns' names do not say. If one
    column holds the score of spam, write --classes ham spam."""
    group: tuple[str, ...] = ()
    """Columns that put the rows into groups, such as sex. The bias is then measured, or corrected,
    within each group. With several columns, each combination of their values is a group."""
    group_scores: tuple[str, ...] = ()
    """Columns with each row's estimated probability of being in each group. Give them with --group
    if the true group of later rows will not be known."""
    weights: str | None = None
    """A column that says how many cases each row stands for, as in a survey."""
    unit: str | None = None
    """A column, such as a patient's ID, that marks rows which are not independent of each other."""
    positive: str | None = None
    """The class of interest, such as spam. An audit gives its biases toward this class, and a
    single column of scores is taken to be its score unless the column's name says otherwise. By
    default it is the label that sorts last."""
    train: Path | None = None
    """A file of the training rows, with the same columns of labels and groups. It lets the audit
    see whether the classes were as common in training as they are here."""

    def as_flags(self, *names: str) -> list[str]:
        """Write the fields `names`, and those of `Layout`, as a shell takes them; omit defaults."""
        words = []
        for name in (*names, *(field.name for field in fields(Layout))):
            if (value := getattr(self, name)) != getattr(ColumnFlags, name):
                values = value if isinstance(value, tuple) else [value] * (value is not True)
                words.append(typed_flag(name, *values))
        return words
