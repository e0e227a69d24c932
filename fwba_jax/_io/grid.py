"""Read a delimited file or a spreadsheet as rows of text, and find the header among them."""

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
    """Normalize text for comparison, so that case, spacing and Unicode form do not matter."""
    return unicodedata.normalize("NFC", " ".join(str(text).split())).casefold()


def check_cell_count(cells: int, limit: int) -> None:
    if cells > limit:
        raise Mistake(f"it has more than {limit:,} cells; use a sample of its rows.")


def find_separator(path: Path, encoding: str, expected: Sequence[str]) -> str:
    """The separator that best splits out the `expected` column names, or gives even rows."""
    with open_text(path, encoding) as file:
        lines = list(islice(filter(str.strip, file), _LOOK_AHEAD))

    def fitness(separator: str) -> tuple[int, bool, int]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        agreeing = max(widths.values(), default=0)
        usual, top = agreeing >= len(lines) / 2, rows[:_MOST_TITLES]
        named = [len(_names_found(expected, cells)) for cells in top if usual == (len(cells) > 1)]
        return max(named, default=0) * (usual or not widths), separator != " " and usual, agreeing

    return max(_SEPARATORS, key=fitness)


def text_rows(path: Path, encoding: str, separator: str) -> Iterator[Row]:
    """Parse a delimited file. In a TSV whose quotes do not pair up, quotes are ordinary text."""
    if separator == "\t":
        try:
            deque(_parse_csv(path, encoding, separator, csv.QUOTE_MINIMAL), maxlen=0)
        except Mistake:
            return _parse_csv(path, encoding, separator, csv.QUOTE_NONE)
    return _parse_csv(path, encoding, separator, csv.QUOTE_MINIMAL)


def _parse_csv(path: Path, encoding: str, separator: str, quoting: Any) -> Iterator[Row]:
    with open_text(path, encoding) as file:
        dialect: Any = {"delimiter": separator, "quoting": quoting, "skipinitialspace": True}
        reader, line = csv.reader(file, strict=True, **dialect), 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise Mistake(f"line {line} has a stray or unclosed quote ({error}).") from error


def open_text(path: Path, encoding: str) -> Any:
    csv.field_size_limit(_LONGEST_CELL)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, newline="")


def _names_found(expected: Sequence[str], cells: Sequence[str]) -> set[str]:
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
    """Split rows into titles, header and body. The header has most of the `expected` names."""
    top, rest = peek(rows)
    filled = [sum(map(bool, map(str.strip, cells))) for _, cells in top]
    usual = Counter(filled).most_common(1)[0][0]

    def fitness(place: int) -> tuple[int, bool]:
        named = len(_names_found(expected, top[place][1])) if 2 * filled[place] >= usual else 0
        return named if filled[place] > 1 else 0, filled[place] >= max(2, usual - 1)

    place = max(range(min(len(top), _MOST_TITLES)), key=fitness)
    header, below = top[place][1], [cells for _, cells in top[place + 1 :]]
    if below and all(len(cells) == len(header) + 1 for cells in below):
        names = {cells[0] for cells in below}
        if len(names) == len(below) and any(cells[-1].strip() for cells in below):
            header = ["", *header]  # as R writes a table: each row starts with its name
    return top[:place], header, chain(top[place + 1 :], rest)


def peek(rows: Iterable[Row]) -> tuple[list[Row], Iterator[Row]]:
    """A list of the first non-empty rows, and an iterator over the remaining ones."""
    rest = (row for row in rows if any(map(str.strip, row[1])))
    if not (top := list(islice(rest, _LOOK_AHEAD))):
        raise Mistake("it is empty.")
    return top, rest


def cells_of(rows: Iterable[Row], width: int, keep: Sequence[int], *, strict: bool) -> np.ndarray:
    """The columns at the positions `keep`. A short row is padded, or if `strict`, refused."""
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
        check_cell_count(len(kept), MAX_CELLS)
    return np.array(kept, object).reshape(-1, len(keep))
