"""Name the file in any error from reading it, and never leave a file half written."""

import csv
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import UnknownName

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts so as a formula, unless it is only a signed number.
FORMULA_START = r"^ *[-=+@\t\r\n]"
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


def make_folder(path: Path, *, flag: str = "--out") -> None:
    """Create the folder, and refuse before any work if it cannot be written to."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise Mistake(
            f"Cannot write to the folder {path}: {error.strerror}. Choose another with {flag}."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to, which replaces `path` only if the block succeeds."""
    # Not from `tempfile`, whose files only their owner can read.
    unfinished = path.with_name(f"{path.name}.{secrets.token_hex(4)}.unfinished")
    try:
        yield unfinished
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
