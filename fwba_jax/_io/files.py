"""Guards for any file: an error names it, one too large is refused, and none is half written."""

import csv
import glob
import gzip
import os
import re
import secrets
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fwba_jax._inputs.checks import Mistake, UnknownName

if TYPE_CHECKING:
    import pandas as pd

MAX_CELLS = 100_000_000  # of text; binary formats may have twice as many
MAX_FILE_BYTES = 2 << 30  # also for a text file once it is unpacked
MAX_ARRAY_BYTES = 8 << 30  # unpacked, for Parquet, .npz and .mat
MAX_SHEET_BYTES = 1 << 30
MAX_LINE_BYTES = 16 << 20

# A spreadsheet runs a cell that starts so as a formula, unless it is only a signed number.
FORMULA_START = r"^ *[-=+@\t\r\n]"
DISARMED = re.compile(r"^'(?= *[-=+@])")  # the mark that we put before one
SIGNED_NUMBER = r"(?i)^ *(-|[+-]([\d.,]+(e[+-]?\d+)?%?|inf))$"


@contextmanager
def reading(path: Path, *, or_folder: bool = False) -> Iterator[None]:
    """Turn any error raised inside the block into a `Mistake` that names the file."""
    if not (path.is_file() or (or_folder and path.is_dir())):
        raise Mistake(f"There is no file {path}.")
    try:
        yield
    except UnknownName as error:
        raise Mistake(f"{path}: {error}") from None
    except Exception as error:  # parsers raise anything at all on a damaged file
        raise Mistake(f"{path} cannot be read: {str(error) or type(error).__name__}") from error


def open_unpacked(path: Path, mode: str, **options: Any) -> Any:
    """Open a file, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def check_cells(cells: float, *, binary: bool = False) -> None:
    if cells > (limit := MAX_CELLS * (2 if binary else 1)):
        raise Mistake(f"it has more than {limit:,} cells; use a sample of its rows.")


def check_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise Mistake(f"it unpacks to more than {limit >> 30} GiB; use a sample of its rows.")


def check_zip(path: Path, limit: int) -> None:
    """Refuse a zip archive that declares over `limit` bytes; `zipfile` reads no more than that."""
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), limit)


def count_text(path: Path, characters: str, *, long_lines: bool = False) -> list[int]:
    """Count a text file's lines, then each of the `characters`; refuse it once it is too large.

    Counting is far faster than parsing, and holds only a megabyte at a time.
    """
    counts, size, line_size = np.zeros(2 + len(characters), int), 0, 0
    with open_unpacked(path, "rb") as file:
        while chunk := file.read(1 << 20):
            data = np.frombuffer(chunk, np.uint8)
            found = [np.count_nonzero(data == ord(each)) for each in f"\n\r{characters}"]
            counts += found
            check_bytes(size := size + len(chunk), MAX_FILE_BYTES)
            check_cells(counts[:2].max())
            line_size = 0 if any(found[:2]) else line_size + len(chunk)
            if line_size >= MAX_LINE_BYTES and not long_lines:
                raise Mistake(f"it has a line of more than {MAX_LINE_BYTES >> 20} MiB.")
    return [counts[:2].max(), *counts[2:]]


def make_folder(path: Path, *, flag: str = "--out") -> None:
    """Create the folder, and refuse before any work if it cannot be written to."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise Mistake(
            f"Cannot write to the folder {path}: {error.strerror}. Choose another with {flag}."
        ) from error


def check_ours(path: Path, marker: bytes, overwrite: bool) -> None:
    """Refuse to replace a file that lacks the `marker`, which all that we write there have."""
    clear_unfinished(path.parent, path.name)
    if path.exists() and not (path.is_file() and (overwrite or marker in path.read_bytes())):
        raise not_ours(path)


def not_ours(path: Path) -> Mistake:
    return Mistake(
        f"{path} exists, and is not from this command, or has been changed since. Move it, choose "
        "another --out, or pass --overwrite."
    )


def clear_unfinished(folder: Path, name: str | None = None) -> None:
    """Delete what a killed run left of `replacing` the file `name`, or any file."""
    for file in folder.glob(f"{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 8}.unfinished"):
        file.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to, which replaces `path` only if the block succeeds.

    The file keeps its permissions, and any link to it.
    """
    # Not from `tempfile`, whose files only their owner can read.
    unfinished = Path(f"{(path := path.resolve())}.{secrets.token_hex(4)}.unfinished")
    try:
        if mode := path.exists() and path.stat().st_mode:
            unfinished.touch(0o600)
        yield unfinished
        if mode:
            unfinished.chmod(mode)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_atomically(
    path: Path, content: bytes | memoryview | str, *, durable: bool = True
) -> None:
    """Write so that readers see the old file or the new; if `durable`, even after a power cut."""
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def to_csv(table: "pd.DataFrame") -> str:
    """The table as CSV, with a `'` before any text that a spreadsheet would run as a formula."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and re.match(FORMULA_START, cell)
        return f"'{cell}" if risky and not re.fullmatch(SIGNED_NUMBER, str(cell)) else cell

    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype(object).map(as_text)
    header = [str(as_text(name)) for name in table]
    write = partial(table.to_csv, index=False, header=header, lineterminator="\n")
    # The csv module does not quote a bare carriage return, which then splits its row.
    return write(quoting=csv.QUOTE_NONNUMERIC) if "\r" in (text := write()) else text
