"""Reading and writing files, so that a fault is named and nothing is left half written."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import UnknownName

_NUMBER = re.compile(r" *(-|[+-]([\d.,]+(e[+-]?\d+)?|inf))", re.I)


@contextmanager
def reading(path: Path, *, or_folder: bool = False) -> Iterator[None]:
    """Report whatever a parser raises as a fault of the file, by name."""
    if not (path.is_file() or (or_folder and path.is_dir())):
        raise Mistake(f"There is no file {path}.")
    try:
        yield
    except UnknownName as error:
        raise Mistake(f"{path}: {error}") from None
    except Exception as error:  # parsers raise anything at all on a damaged file
        raise Mistake(f"{path} cannot be read: {str(error) or type(error).__name__}") from error


def make_folder(path: Path, *, flag: str = "--out") -> None:
    """Create the folder, and find out now whether it can be written."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise Mistake(
            f"Cannot write to the folder {path}: {error.strerror}. Choose another with {flag}."
        ) from error


def write_atomically(
    path: Path, content: bytes | memoryview | str, *, durable: bool = True
) -> None:
    """Readers see the old file or the new one. If `durable`, that holds after a power cut too."""
    unfinished = path.with_name(path.name + ".unfinished")
    try:
        with unfinished.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def to_csv(table: pd.DataFrame, separator: str = ",") -> str:
    """CSV in which text that a spreadsheet would run as a formula is marked as text."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
        return f"'{cell}" if risky and not _NUMBER.fullmatch(str(cell)) else cell

    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype(object).map(as_text)
    header = [str(as_text(name)) for name in table]
    return table.to_csv(index=False, header=header, sep=separator, lineterminator="\n")
