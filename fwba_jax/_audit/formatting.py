"""Numbers, users' names and tables as text, for the terminal and the page alike."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from fwba_jax._inputs.checks import shorten
from fwba_jax.metrics._table import Interval

WIDTH, MOST_ROWS = 88, 25


class Section(NamedTuple):
    """A titled part of a report: paragraphs, then a table whose cells are text.

    Only the page shows `background`, which is for a reader new to the subject, and the bar charts
    of `panels`, each a `figures._audit.Panel`.
    """

    title: str
    paragraphs: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    background: str = ""
    panels: Sequence[Any] = ()


def section_text(section: Section, most_rows: int = MOST_ROWS) -> str:
    """The section for a terminal, with its paragraphs wrapped and its columns aligned."""
    lines = [
        line
        for each in section.paragraphs
        for line in textwrap.wrap(shorten(each, 1000), WIDTH - 2)
    ]
    if section.rows:
        rows = [list(map(shorten, row)) for row in (section.header, *section.rows[:most_rows])]
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += [""] * bool(lines)
        lines += ["  ".join([r[0].ljust(first), *map(str.rjust, r[1:], others)]) for r in rows]
        if len(section.rows) > most_rows:
            lines.append(f"... and {len(section.rows) - most_rows:,} more")
    return "\n".join([section.title, *(f"  {line}".rstrip() for line in lines)])


def points(value: float) -> str:
    return f"{100 * abs(value):.{_digits(value)}f} points"


def quoted(label: Any) -> str:
    return f'"{shorten(shown(label))}"'


def join_labels(labels: Sequence[Any], last: str, most: int = 3) -> str:
    """Join labels for a sentence, as in "a", "b" or "c"; those beyond `most` are only counted."""
    words = [quoted(label) for label in labels[:most]]
    words += [counted(len(labels) - most, "other")] * (len(labels) > most)
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(label: Any) -> str:
    """Return a label as text, with control characters escaped so that no terminal obeys them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def percent(share: float | None, interval: Interval | None = None) -> str:
    text = "undefined" if share is None else f"{share:.{_digits(share)}%}"
    ends = (f"{100 * end:.{_digits(share or 0)}f}" for end in interval or ())
    return f"{text} ({' to '.join(ends)})" if interval else text


def signed(value: float | None, interval: Interval | None = None, unit: float = 100) -> str:
    """Format a difference and interval, by default in percentage points: "+2.0 (-0.5 to +4.5)"."""
    if value is None:
        return "undefined"
    numbers = value, *(interval or ())
    digits = 2 if unit != 100 else _digits(max(map(abs, numbers)))
    texts = [f"{unit * number:+z.{digits}f}" for number in numbers]
    return "{} ({} to {})".format(*texts) if interval else texts[0]


def _digits(share: float) -> int:
    """Choose how many decimals a percentage gets: one, or more for one of very many classes."""
    return 1 + sum(1e-6 < abs(share) < limit for limit in (2e-3, 2e-4, 2e-5))
