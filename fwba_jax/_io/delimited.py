"""Read a delimited file or a spreadsheet: split it into rows of text, and find the header.

The `csv` module defines how a file is read, since it takes padded cells and uneven rows, and can
name a bad line. Arrow is several times faster, so it reads a large file in which every line is one
full row.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fwba_jax._inputs.checks import Mistake, listing, look_up
from fwba_jax._inputs.class_names import plain
from fwba_jax._io import files
from fwba_jax._io.cells import Column, FileTable, Others, select_columns
from fwba_jax._io.options import Layout

Line = tuple[int, list[str]]  # a row's line number and its cells

_CELLS_AT_ONCE = 1 << 19
_SEPARATORS = "\t;|, "  # among equals the first wins, since commas may be decimal marks
_LOOK_AHEAD, _MOST_TITLES = 200, 30  # lines
_HEADER_HINT = "If the file has no header, pass --no-header or --names."


def read_delimited(
    path: Path, start: str, layout: Layout, needed: Sequence[str], others: Others
) -> FileTable:
    """Read a CSV-like file. Its dialect is found from `start`, the text with which it begins."""
    csv.field_size_limit(4 * files.MAX_LINE_BYTES)
    top = list(filter(str.strip, start.splitlines()))[:_LOOK_AHEAD]
    separator = layout.separator or _find_separator(top, needed if layout.has_header else ())
    separator = "\t" if separator.lower() in ("tab", "\\t") else separator
    if len(separator) != 1:
        raise Mistake(f"--separator must be one character, or tab; got {separator!r}.")
    line_count, separators, quotes = files.count_text(path, separator + '"')
    is_padded = _is_padded(top, separator)

    def lines(quote: str | None) -> Iterator[Line]:
        with files.open_unpacked(path, "rt", encoding=layout.encoding, newline="") as file:
            reader = csv.reader(
                file, delimiter=separator, quotechar=quote, skipinitialspace=is_padded, strict=True
            )
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise csv.Error(f"line {line} has a stray or unclosed quote ({error}).") from None

    def read_regular(first_line: int, width: int, places: list[int]) -> list[Column] | None:
        # Quoted cells add to either count, so the smaller number of rows is the nearer.
        files.check_cells((min(line_count, separators // max(width - 1, 1)) - 1) * len(places))
        if separators < _CELLS_AT_ONCE or is_padded or (quotes and separator == "\t"):
            return None
        columns = _read_with_arrow(path, layout.encoding, separator, first_line, width, places)
        is_whole = columns and len(columns[0]) > line_count - first_line
        return columns if is_whole and not _has_row(columns, [""] * width) else None

    try:
        return _build_table(lines('"'), layout, needed, others, separator, read_regular)
    except csv.Error:
        if separator != "\t":
            raise
    # In a TSV, quotes that do not pair up are ordinary text.
    return _build_table(lines(None), layout, needed, others, separator)


def _read_with_arrow(
    path: Path, encoding: str, separator: str, first_line: int, width: int, places: list[int]
) -> list[Column]:
    """Read the columns at `places` as text; or nothing, if Arrow finds a line that does not fit."""
    names = list(map(str, range(width)))
    kept = {names[place]: pa.string() for place in places}
    options = (
        arrow_csv.ReadOptions(
            block_size=2 * files.MAX_LINE_BYTES,
            skip_rows=first_line - 1,
            column_names=names,
            encoding=encoding.removesuffix("-sig"),  # Arrow skips a byte-order mark itself
        ),
        arrow_csv.ParseOptions(delimiter=separator),
        arrow_csv.ConvertOptions(column_types=kept, include_columns=list(kept)),
    )
    with suppress(ValueError, pa.ArrowException), files.open_unpacked(path, "rb") as file:
        return arrow_csv.open_csv(file, *options).read_all().columns
    return []


def read_sheet(path: Path, layout: Layout, needed: Sequence[str], others: Others) -> FileTable:
    """Read the sheet that --sheet names, or else a workbook's only sheet that is not empty."""
    import openpyxl  # slow to import

    files.check_zip(path, files.MAX_SHEET_BYTES)
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {each.title: each for each in book.worksheets}
        for each in sheets.values():
            each.reset_dimensions()  # some programs record a wrong size
        filled = [name for name, each in sheets.items() if any(map(any, each.values))]
        if len(filled) > 1 and not layout.sheet:
            raise Mistake(f"it has the sheets {filled}; choose one with --sheet.")
        sheet = look_up("sheet", layout.sheet or next(iter(filled or sheets)), sheets)
        rows = (["" if value is None else str(value) for value in row] for row in sheet.values)
        return _build_table(enumerate(rows, 1), layout, needed, others)


def _find_separator(lines: list[str], expected: Sequence[str]) -> str:
    """Choose the separator that best splits out the `expected` column names, or gives even rows."""

    def fitness(separator: str) -> tuple[int, bool, int]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        agreeing = max(widths.values(), default=0)
        usual, top = agreeing >= len(rows) / 2, rows[:_MOST_TITLES]
        named = [_count_names(expected, cells) for cells in top if usual == (len(cells) > 1)]
        return max(named, default=0) * (usual or not widths), separator != " " and usual, agreeing

    return max(_SEPARATORS, key=fitness)


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether spaces after the separators are layout, as in `a, b`, and not part of the cells."""
    spaced = [line.count(f"{separator} ") >= line.count(separator) > 0 for line in lines]
    before_quote = re.search(f'{re.escape(separator)} +"[^"]', "\n".join(lines))
    return separator == " " or bool(before_quote) or 2 * sum(spaced) > len(lines)


def _count_names(expected: Sequence[str], cells: Sequence[str]) -> int:
    return len(set(map(plain, expected)) & {plain(cell.lstrip("'")) for cell in cells})


def _build_table(
    lines: Iterator[Line],
    layout: Layout,
    needed: Sequence[str],
    others: Others,
    separator: str = "",
    read_regular: Callable[..., list[Column] | None] = lambda *_: None,
) -> FileTable:
    """Build a table from rows of text. `read_regular` may give its columns more quickly."""
    lines = (line for line in lines if any(map(str.strip, line[1])))
    top: list[Line] = []
    for line in islice(lines, _LOOK_AHEAD):
        top.append(line)
        if (len(top) - 1) * len(line[1]) > _CELLS_AT_ONCE:
            break
    if not top:
        raise Mistake("it is empty.")
    titles, header = _find_header([cells for _, cells in top], layout, needed)
    names = [
        files.DISARMED.sub("", name).strip() or f"unnamed {place}"
        for place, name in enumerate(header)
    ]
    try:
        wanted = list(select_columns(needed, names))
    except Mistake as error:
        raise type(error)(
            f"{error} Put spaces between several names. {_HEADER_HINT}"
            if layout.has_header
            else error
        ) from None
    kept = Counter(wanted if others == "skip" else names)
    if repeated := [name for name in kept if kept[name] > 1]:
        raise Mistake(f"several columns are called {listing(repeated)}; rename all but one.")
    if not (first_rows := top[titles + layout.has_header :]):
        raise Mistake("it has a header but no rows.")

    places = [place for place, name in enumerate(names) if name in kept]
    columns = read_regular(first_rows[0][0], len(names), places) or _read_columns(
        chain(first_rows, lines), len(names), places, strict=bool(separator)
    )
    headers = {names[place]: header[place] for place in places}
    table = FileTable(pa.table(columns, list(headers)), separator=separator, headers=headers)
    if layout.has_header and _header_is_data(table, names, wanted):
        raise Mistake(f"its header also appears among its rows. Remove any repeats. {_HEADER_HINT}")
    if titles:
        last_title = top[titles - 1][0]
        table.notes.append(f"The text above the table, up to line {last_title}, was skipped.")
    return table


def _find_header(
    top: list[list[str]], layout: Layout, expected: Sequence[str]
) -> tuple[int, list[str]]:
    """Return the number of titles among a file's first rows, and the header that follows them.

    The header is the row with the most `expected` names, or else the first that is full.
    """
    if not layout.has_header:
        width = Counter(map(len, top)).most_common(1)[0][0]
        titles = next((place for place, cells in enumerate(top) if len(cells) > 1), 0)
        return titles, list(layout.names or map(str, range(width)))
    filled = [sum(map(bool, map(str.strip, cells))) for cells in top]
    usual = Counter(filled).most_common(1)[0][0]

    def fitness(place: int) -> tuple[int, bool]:
        is_title = filled[place] < max(2, usual / 2)
        named = 0 if is_title else _count_names(expected, top[place])
        return named, filled[place] >= max(2, usual - 1)

    titles = max(range(len(top[:_MOST_TITLES])), key=fitness)
    header, *below = top[titles:]
    # R starts each row with its name, and gives that column no header.
    has_row_names = (
        all(len(cells) == len(header) + 1 for cells in below)
        and len({cells[0] for cells in below}) == len(below)
        and any(cells[-1].strip() for cells in below)
    )
    return titles, ["", *header] if has_row_names else header


def _read_columns(
    lines: Iterator[Line], width: int, places: list[int], *, strict: bool
) -> list[Column]:
    """Turn rows of `width` cells into columns of text, keeping only those at `places`.

    A short row is padded. If `strict`, it is refused, unless it is a remark of one cell.
    """
    batches, rows = list[list[Column]](), 0
    while True:
        cells: list[str] = []
        for line, row in islice(lines, _CELLS_AT_ONCE // width + 1):
            if len(row) != width:
                if any(map(str.strip, row[width:])) or (strict and 1 < len(row) < width):
                    raise Mistake(
                        f"line {line} has {len(row)} cells, and the table has {width} columns. "
                        "Is it cut short, or does a value hold the separator without quotes?"
                    )
                row = (row + [""] * width)[:width]
            cells += row
        if not cells:
            return list(map(pa.chunked_array, zip(*batches, strict=True)))
        batches.append([pa.array(cells[place::width], pa.string()) for place in places])
        rows += len(cells) // width
        files.check_cells(rows * len(places))


def _header_is_data(table: FileTable, names: list[str], wanted: list[str]) -> bool:
    """Whether the header recurs as a row, or a column is named by a number that it also holds."""
    # pandas numbers columns that have no names, and so does fwba fix.
    is_numbered = names[:3] == ["0", "1", "2"] or names[-1].startswith("corrected")
    numbers = [] if is_numbered else filter(str.isdigit, wanted)
    return _has_row(table.data.columns, table.headers.values()) or any(
        _has_row([table.data[name]], [name]) for name in numbers
    )


def _has_row(columns: list[Column], cells: Iterable[str]) -> bool:
    """Whether some row holds these cells, judging by the first 50 columns."""
    return bool(np.all(list(map(pc.equal, columns[:50], cells)), axis=0).any())
