"""Rows of text, from a delimited file or a spreadsheet, and the header among them."""

import csv
import gzip
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up

Row = tuple[int, list[str]]  # a line's number and its cells

MAX_CELLS = 100_000_000
_MAX_SHEET_BYTES = 1 << 30
_SEPARATORS = "\t;|, "  # among equals the first wins, since commas may be decimal marks
_LOOK_AHEAD, _MOST_TITLES, _LONGEST_CELL = 200, 30, 1 << 26


def plain(text: object) -> str:
    """Text as it is compared: case, spacing and how an accent is encoded do not count."""
    return unicodedata.normalize("NFC", " ".join(str(text).split())).casefold()


def find_separator(path: Path, encoding: str, expected: Sequence[str]) -> str:
    """The one that lays bare the `expected` names; else that gives the most lines equal cells."""
    with opened(path, encoding) as file:
        lines = list(islice(filter(str.strip, file), _LOOK_AHEAD))

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        agreeing = max(widths.values(), default=0)
        usual, top = agreeing >= len(lines) / 2, rows[:_MOST_TITLES]
        named = [len(_among(expected, cells)) for cells in top if usual == (len(cells) > 1)]
        return max(named, default=0) * (usual or not widths), separator != " " and usual, agreeing

    csv.field_size_limit(_LONGEST_CELL)
    return max(_SEPARATORS, key=merit)


def text_rows(path: Path, encoding: str, separator: str) -> Iterator[Row]:
    """In a file of tabs whose quotes do not pair up as CSV's do, they are part of the text."""
    csv.field_size_limit(_LONGEST_CELL)
    if separator == "\t":
        try:
            deque(_parsed(path, encoding, separator, csv.QUOTE_MINIMAL), maxlen=0)
        except Mistake:
            return _parsed(path, encoding, separator, csv.QUOTE_NONE)
    return _parsed(path, encoding, separator, csv.QUOTE_MINIMAL)


def _parsed(path: Path, encoding: str, separator: str, quoting: Any) -> Iterator[Row]:
    with opened(path, encoding) as file:
        dialect: Any = {"delimiter": separator, "quoting": quoting, "skipinitialspace": True}
        reader, line = csv.reader(file, strict=True, **dialect), 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise Mistake(f"line {line} has a stray or unclosed quote ({error}).") from error


def opened(path: Path, encoding: str) -> Any:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, newline="")


def _among(expected: Sequence[str], cells: Sequence[str]) -> set[str]:
    return set(map(plain, expected)) & set(map(plain, cells))


def sheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    from fwba_jax._io.arrays import check_unpacked_size

    check_unpacked_size(path, _MAX_SHEET_BYTES)
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {each.title: each for each in book.worksheets}
        for each in sheets.values():
            each.reset_dimensions()  # some programs record a wrong size
        if sheet is None:
            filled = [name for name, each in sheets.items() if any(map(any, each.values))]
            if len(filled) > 1:
                raise Mistake(f"it has the sheets {filled}; choose one with --sheet.")
            sheet = next(iter(filled or sheets))
        for line, values in enumerate(look_up("sheet", sheet, sheets).values, 1):
            yield line, ["" if value is None else str(value) for value in values]


def split_header(
    rows: Iterable[Row], expected: Sequence[str]
) -> tuple[list[Row], list[str], Iterator[Row]]:
    """The title lines, the header and the rest. The header has the `expected` names."""
    top, rest = peek(rows)
    filled = [sum(map(bool, map(str.strip, cells))) for _, cells in top]
    usual = Counter(filled).most_common(1)[0][0]

    def merit(place: int) -> tuple[int, bool]:
        named = len(_among(expected, top[place][1])) if 2 * filled[place] >= usual else 0
        return named if filled[place] > 1 else 0, filled[place] >= max(2, usual - 1)

    place = max(range(min(len(top), _MOST_TITLES)), key=merit)
    header, below = top[place][1], [cells for _, cells in top[place + 1 :]]
    if below and all(len(cells) == len(header) + 1 for cells in below):
        names = {cells[0] for cells in below}
        if len(names) == len(below) and any(cells[-1].strip() for cells in below):
            header = ["", *header]  # as R writes a table: each row starts with its name
    return top[:place], header, chain(top[place + 1 :], rest)


def peek(rows: Iterable[Row]) -> tuple[list[Row], Iterator[Row]]:
    """The first rows, and the rest. Empty ones are skipped."""
    rest = (row for row in rows if any(map(str.strip, row[1])))
    if not (top := list(islice(rest, _LOOK_AHEAD))):
        raise Mistake("it is empty.")
    return top, rest


def cells_of(rows: Iterable[Row], width: int, keep: Sequence[int], *, strict: bool) -> np.ndarray:
    """The `keep` columns. If `strict`, a line with too few cells is an error: it may be shifted."""
    kept: list[str] = []
    for line, cells in rows:
        if len(cells) != width:
            if any(map(str.strip, cells[width:])) or (strict and 1 < len(cells) < width):
                raise Mistake(
                    f"line {line} has {len(cells)} cells, and the table has {width} columns. "
                    "Is it cut short, or does a value hold the separator without quotes?"
                )
            cells = cells + [""] * (width - len(cells))
        kept += [cells[column] for column in keep]
        if len(kept) > MAX_CELLS:
            raise Mistake(f"it has more than {MAX_CELLS:,} cells; use a sample of its rows.")
    return np.array(kept, object).reshape(-1, len(keep))
