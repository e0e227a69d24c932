"""A results folder: locked while in use, written atomically, checked when read."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from fwba_jax._command import make_folder, write_atomically
from sims._runner.record import FORMAT, Record, differences

log = logging.getLogger(__name__)

OUTPUTS = ("summary.csv", "runs.parquet", "figure.png", "figure.pdf")
_CHUNK = re.compile(r"[0-9a-f]{24}\.parquet")


@dataclass
class Folder:
    path: Path
    record: Record

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The saved chunks. A damaged one is deleted, so that its runs count as missing."""
        for file in self._chunk_files():
            content = file.read_bytes()
            if _chunk_name(content) == file.name:
                yield pd.read_parquet(BytesIO(content))
            else:
                log.warning("warning: %s is damaged; its runs will be recomputed.", file)
                file.unlink()

    def save_chunk(self, rows: pd.DataFrame) -> None:
        content = rows.to_parquet(index=False, use_dictionary=False, write_statistics=False)
        # No need to wait for the disk: a chunk that a power cut tears no longer matches its name.
        write_atomically(self.path / "chunks" / _chunk_name(content), content, durable=False)

    def update(self, **entries: object) -> None:
        self.record |= entries
        write_atomically(self.path / "run.json", json.dumps(self.record, indent=2) + "\n")

    def clear(self, documents: list[str]) -> None:
        """Remove this program's files and no others; run.json is replaced only after the rest."""
        for file in self._chunk_files():
            file.unlink()
        for name in (*OUTPUTS, *documents):
            if Path(name).name == name:
                (self.path / name).unlink(missing_ok=True)

    def _chunk_files(self, suffix: str = "") -> list[Path]:
        files = sorted((self.path / "chunks").glob(f"*.parquet{suffix}"))
        return [file for file in files if _CHUNK.fullmatch(file.name.removesuffix(suffix))]


@contextmanager
def open_folder(path: Path, record: Record, *, overwrite: bool) -> Iterator[Folder]:
    """Lock `path`, and start it or confirm that it holds the same experiment."""
    make_folder(path)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another run is writing to {path}. Wait for it, or choose another folder with --out."
        ) from None
    with lock:
        stored, folder = _read_record(path), Folder(path, record)
        if overwrite:
            folder.clear(stored["files"] if stored else [])
        elif stored:
            _check_same(path, stored, record)
            folder.record = stored | {"inputs": stored["inputs"] | record["inputs"]}
        elif folder._chunk_files() or any((path / n).exists() for n in ("run.json", *OUTPUTS)):
            raise ValueError(
                f"{path} holds results, but no readable run.json to say whose. "
                "Choose another folder with --out, or pass --overwrite to discard them."
            )
        folder.update()
        (path / "chunks").mkdir(exist_ok=True)
        for leftover in folder._chunk_files(".unfinished"):
            leftover.unlink()
        yield folder


def _read_record(path: Path) -> Record | None:
    try:
        stored = json.loads((path / "run.json").read_bytes())
        newer = stored["format"] > FORMAT
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if newer:
        raise ValueError(
            f"{path} is in format {stored['format']}, and this release reads up to {FORMAT}. "
            "Upgrade fwba-jax, or choose another folder with --out."
        )
    complete = {"experiment", "config", "inputs", "files", "versions", "device"} <= stored.keys()
    return stored if complete else None


def _check_same(path: Path, stored: Record, wanted: Record) -> None:
    if found := differences(stored, wanted):
        raise ValueError(
            f"{path} holds a different configuration: {'; '.join(found)}. "
            "Choose another folder with --out, or pass --overwrite to discard its results."
        )
    if any(stored[entry] != wanted[entry] for entry in ("versions", "device")):
        log.warning(
            "warning: %s was begun on another device or with other library versions. New runs are "
            "as valid, but may differ in rounding from those of an uninterrupted run.",
            path,
        )


def _chunk_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24] + ".parquet"
