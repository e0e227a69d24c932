"""What every command does the same way: its errors, its log and its files."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import tyro


@contextmanager
def command() -> Iterator[None]:
    """A user's mistake exits with status 2 and one message, and Ctrl-C exits at once."""
    logging.basicConfig(format="%(message)s")
    for package in ("fwba_jax", "sims"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ValueError) else 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # a plain exit would wait for the work that is under way


def make_folder(path: Path, *, flag: str = "--out") -> None:
    """Create the folder, and find out now whether it can be written."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise ValueError(
            f"Cannot write to the folder {path}: {error.strerror}. Choose another with {flag}."
        ) from error


def write_atomically(path: Path, content: bytes | str, *, durable: bool = True) -> None:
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


def to_csv(table: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula is marked as text."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
        return f"'{cell}" if risky else cell

    text = table.select_dtypes(exclude=["number", "bool"]).astype(object)
    return table.assign(**text.map(as_text)).to_csv(index=False, lineterminator="\n")


def parse_flags(target: Any, argv: Sequence[str] | None, **about: Any) -> Any:
    """Call `target`, a function or a dataclass, with the command line as its arguments."""
    return tyro.cli(target, args=argv, config=(tyro.conf.FlagCreatePairsOff,), **about)
