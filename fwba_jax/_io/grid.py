"""Read a delimited file or a spreadsheet as rows of text, and find the header among them."""

import csv
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up
from fwba_jax._io import limits
from fwba_jax._io.cells import Column
from fwba_jax._io.progress import row_counter

Row = tuple[int, list[str]]  # a line's number and its cells

_SEPARATORS = "\t;|, "  # among equals the first wins, since commas may be decimal marks
_LOOK_AHEAD, _MOST_TITLES = 200, 30  # lines
_CELLS_AT_ONCE = 1 << 20


def plain(text: object) -> str:
    """Normalize text for comparison, so that case, spacing and Unicode form do not matter."""
    return unicodedata.normalize("NFC", " ".join(str(text).split())).casefold()


def _find_separator(lines: list[str], expected: Sequence[str]) -> str:
    """The separator that best splits out the `expected` column names, or gives even rows."""

    def fitness(separator: str) -> tuple[int, bool, int]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        agreeing = max(widths.values(), default=0)
        usual, top = agreeing >= len(rows) / 2, rows[:_MOST_TITLES]
        named = [len(_names_found(expected, cells)) for cells in top if usual == (len(cells) > 1)]
        return max(named, default=0) * (usual or not widths), separator != " " and usual, agreeing

    return max(_SEPARATORS, key=fitness)


class Delimited(NamedTuple):
    """A CSV-like file, with its counts of lines and separators, and its `csv` dialect."""

    path: Path
    encoding: str
    lines: int
    separators: int
    dialect: dict[str, Any]

    @classmethod
    def inspect(
        cls, path: Path, encoding: str, separator: str | None, expected: Sequence[str]
    ) -> "Delimited":
        """Check the file's size, and find its separator unless that is given."""
        counts = limits.count_characters(path, (separator or _SEPARATORS) + '"')
        csv.field_size_limit(4 * limits.MAX_LINE_BYTES)
        with open_text(path, encoding) as file:
            top = list(islice(filter(str.strip, file.readlines(4 << 20)), _LOOK_AHEAD))
        separator = separator or _find_separator(top, expected)
        dialect = {"delimiter": separator, "skipinitialspace": _is_padded(top, separator)}
        found = cls(path, encoding, counts["\n"], counts[separator], dialect)
        if separator == "\t" and counts['"']:
            try:
                deque(found.rows(), maxlen=0)
            except Mistake:  # in a TSV, quotes that do not pair up are ordinary text
                dialect["quoting"] = csv.QUOTE_NONE
        return found

    def rows(self) -> Iterator[Row]:
        with open_text(self.path, self.encoding) as file:
            reader, line = csv.reader(file, strict=True, **self.dialect), 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise Mistake(f"line {line} has a stray or unclosed quote ({error}).") from error

    def regular_columns(self, line: int, width: int, keep: Sequence[int]) -> list[Column] | None:
        """Read the `keep` columns from `line` on, if the file is large and every row is full.

        Arrow reads such a file ten times faster. For any other file, this returns None.
        """
        if self.separators < _CELLS_AT_ONCE or self.dialect["skipinitialspace"]:
            return None
        from pyarrow import csv as arrow

        names, batches, report = list(map(str, range(width))), [], row_counter("Reading")
        encoding = self.encoding.removesuffix("-sig")  # Arrow skips a byte-order mark itself
        quote = False if "quoting" in self.dialect else '"'
        kept = dict.fromkeys((names[column] for column in keep), pa.string())
        options = (
            arrow.ReadOptions(
                block_size=32 << 20, skip_rows=line - 1, column_names=names, encoding=encoding
            ),
            arrow.ParseOptions(delimiter=self.dialect["delimiter"], quote_char=quote),
            arrow.ConvertOptions(column_types=kept, include_columns=list(kept)),
        )
        try:
            with limits.open_unpacked(self.path, "rb") as file:
                for batch in arrow.open_csv(file, *options):
                    batches.append(batch)
                    report(sum(map(len, batches)))
            table = pa.Table.from_batches(batches)
        except (ValueError, pa.ArrowException):
            return None
        blank = np.arange(len(table))
        for column in table.columns:
            blank = blank[pc.equal(column.take(blank), "").to_numpy()] if len(blank) else blank
        return table.columns if len(table) > self.lines - line and not len(blank) else None


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether spaces after the separators are layout, as in `a, b`, and not part of the cells."""
    spaced = [line.count(f"{separator} ") >= line.count(separator) > 0 for line in lines]
    before_quote = re.search(f'{re.escape(separator)} +"[^"]', "".join(lines))
    return separator == " " or bool(before_quote) or 2 * sum(spaced) > len(lines)


def open_text(path: Path, encoding: str) -> Any:
    return limits.open_unpacked(path, "rt", encoding=encoding, newline="")


def _names_found(expected: Sequence[str], cells: Sequence[str]) -> set[str]:
    return set(map(plain, expected)) & set(map(plain, cells))


def sheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    limits.check_zip(path, limits.MAX_SHEET_BYTES)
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
    """Split a file's rows into title lines, header and body; the header best matches `expected`."""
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
    top, cells = [], 0
    for row in islice(rest, _LOOK_AHEAD):
        top.append(row)
        if (cells := cells + len(row[1])) > _CELLS_AT_ONCE:
            break
    if not top:
        raise Mistake("it is empty.")
    return top, rest


def read_columns(
    rows: Iterator[Row], width: int, keep: Sequence[int], *, strict: bool
) -> list[Column]:
    """Turn rows of text cells into Arrow columns, keeping only the positions in `keep`.

    A row with fewer than `width` cells is padded, or if `strict`, refused.
    """
    chunks: list[list[pa.Array]] = [[] for _ in keep]
    done, report = 0, row_counter("Reading")
    while cells := _kept_cells(islice(rows, _CELLS_AT_ONCE // len(keep) + 1), width, keep, strict):
        count = len(cells) // len(keep)
        order = np.arange(len(cells)).reshape(count, -1).T.ravel()
        by_column = pa.array(cells, pa.string()).take(order)
        for place, column in enumerate(chunks):
            column.append(by_column.slice(place * count, count))
        report(done := done + count)
        limits.check_cells(done * len(keep))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def _kept_cells(rows: Iterable[Row], width: int, keep: Sequence[int], strict: bool) -> list[str]:
    kept: list[str] = []
    for line, cells in rows:
        if len(cells) != width:
            if any(map(str.strip, cells[width:])) or (strict and 1 < len(cells) < width):
                raise Mistake(
                    f"line {line} has {len(cells)} cells, and the table has {width} columns. "
                    "Is it cut short, or does a value hold the separator without quotes?"
                )
            cells = cells[:width] + [""] * (width - len(cells))
        kept += cells if len(keep) == width else [cells[column] for column in keep]
    return kept
