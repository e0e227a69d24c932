"""Refuse a file that is too large, without holding what it unpacks to in memory."""

import gzip
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake

MAX_CELLS = 100_000_000  # of text; binary formats may have twice as many
MAX_FILE_BYTES = 2 << 30  # also for a text file once it is unpacked
MAX_ARRAY_BYTES = 8 << 30  # unpacked, for Parquet, .npz and .mat
MAX_SHEET_BYTES = 1 << 30
MAX_LINE_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 20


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


def open_unpacked(path: Path, mode: str, **options: Any) -> Any:
    """Open a file, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def count_characters(path: Path, separators: str, *, long_lines: bool = False) -> dict[str, int]:
    """Count a text file's lines (as "\\n") and `separators`, stopping as soon as it is too large.

    This is a hundred times faster than parsing, so the number of cells can be checked first.
    """
    counts, size, line = dict.fromkeys("\n\r" + separators, 0), 0, 0
    with open_unpacked(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            data = np.frombuffer(chunk, np.uint8)
            for character in counts:
                if (byte := ord(character) % 256) in chunk:  # much quicker than counting
                    counts[character] += int(np.count_nonzero(data == byte))
            check_bytes(size := size + len(chunk), MAX_FILE_BYTES)
            check_cells(max(counts["\n"], counts["\r"]))
            line = 0 if b"\n" in chunk or b"\r" in chunk else line + len(chunk)
            if line >= MAX_LINE_BYTES and not long_lines:
                raise Mistake(f"it has a line of more than {MAX_LINE_BYTES >> 20} MiB.")
    return counts | {"\n": max(counts["\n"], counts["\r"])}
