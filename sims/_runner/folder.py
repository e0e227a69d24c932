"""A results folder: locked while in use, written atomically, checked when read."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from figures._folders import Record, read_record
from fwba_jax._io.files import make_folder, to_csv, write_atomically
from sims._runner.record import Leeway, differences

log = logging.getLogger(__name__)

FIGURES = ("figure.png", "figure.pdf")
OUTPUTS = ("summary.csv", "runs.parquet", *FIGURES)
_CHUNK = re.compile(r"[0-9a-f]{24}\.parquet")


@dataclass
class Folder:
    """An experiment's open results folder, which saves runs in Parquet files called chunks.

    Attributes:
        digests: For each cell (parameter setting), the hash under which its runs are saved.
        format_1: The chunks that `chunks()` found to be in the old format.
    """

    path: Path
    record: Record
    digests: Mapping[int, str]
    format_1: list[Path] = field(default_factory=list)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the experiment's saved runs, a table per file. A damaged file is deleted."""
        cells, unused = pd.Index(self.digests.values()), 0
        positions = pd.Index(self.digests).to_numpy()
        for file in self._chunk_files():
            content = file.read_bytes()
            if _chunk_name(content) != file.name:
                log.warning("warning: %s is damaged; its runs will be recomputed.", file)
                file.unlink()
            elif "made_by" not in (rows := pd.read_parquet(BytesIO(content))):
                self.format_1.append(file)
            else:
                places = cells.get_indexer(rows.pop("made_by"))
                unused += (places < 0).sum()
                if (places >= 0).any():
                    yield rows.assign(cell=positions[places])[places >= 0]
        if unused:
            log.info(
                f"{self.path} holds {unused:,} runs of other points, code or versions of a method. "
                "They are kept, but not used."
            )

    def save_chunk(self, rows: pd.DataFrame) -> None:
        codes, cells = pd.factorize(rows["cell"])
        made_by = pd.Categorical.from_codes(codes, [self.digests[cell] for cell in cells])
        content = rows.assign(made_by=made_by).to_parquet(
            index=False, use_dictionary=["made_by"], write_statistics=False
        )
        # No need to wait for the disk: a chunk that a power cut tears no longer matches its name.
        write_atomically(self.path / "chunks" / _chunk_name(content), content, durable=False)

    def retire(self, chunk: Path) -> None:
        """Move a file of runs in the old format 1 to a subfolder, where it is kept but not read."""
        (chunk.parent / "format-1").mkdir(exist_ok=True)
        chunk.replace(chunk.parent / "format-1" / chunk.name)

    def update(self, **entries: object) -> None:
        self.record |= entries
        self.write("run.json", json.dumps(self.record, indent=2) + "\n")

    def write(self, name: str, content: str | bytes | pd.DataFrame) -> None:
        is_table = isinstance(content, pd.DataFrame)
        write_atomically(self.path / name, to_csv(content) if is_table else content)

    def clear(self, documents: list[str]) -> None:
        """Delete the folder's saved runs, tables, figures and the extra files `documents`.

        Other files stay, and so does run.json, which the caller replaces afterwards.
        """
        for file in self._chunk_files() + self._chunk_files("format-1/"):
            file.unlink()
        for name in (*OUTPUTS, *documents):
            if Path(name).name == name and not (self.path / name).is_dir():
                (self.path / name).unlink(missing_ok=True)

    def _chunk_files(self, prefix: str = "", suffix: str = "") -> list[Path]:
        files = sorted((self.path / "chunks").glob(f"{prefix}*.parquet{suffix}"))
        return [file for file in files if _CHUNK.match(file.name)]


@contextmanager
def open_folder(
    path: Path,
    record: Record,
    digests: Mapping[int, str],
    leeway: Leeway,
    *,
    overwrite: bool,
) -> Iterator[Folder]:
    """Lock and yield the results folder `path`, creating it or resuming the experiment in it.

    A folder whose configuration differs from `record` by more than `leeway` allows is refused,
    unless `overwrite` discards its results.
    """
    make_folder(path)
    with _lock(path):
        stored, folder = read_record(path), Folder(path, record, digests)
        if overwrite:
            folder.clear(stored["files"] if stored else [])
        elif stored:
            _check_same(path, stored, record, leeway)
            now = {entry: record[entry] for entry in ("figure", "config")}
            folder.record = record | stored | now | {"inputs": stored["inputs"] | record["inputs"]}
        elif folder._chunk_files() or any((path / n).exists() for n in ("run.json", *OUTPUTS)):
            raise ValueError(
                f"{path} holds results, but no readable run.json to say whose. "
                "Choose another folder with --out, or pass --overwrite to discard them."
            )
        folder.update()
        (path / "chunks").mkdir(exist_ok=True)
        for leftover in folder._chunk_files(suffix="*.unfinished"):
            leftover.unlink()
        yield folder


def _lock(path: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another run is writing to {path}. Wait for it, or choose another folder with --out."
        ) from None
    except (OSError, NotImplementedError) as error:  # as on NFS without its lock service
        log.warning(
            f"warning: {path} cannot be locked ({error}). Going on without; see that no other run "
            "uses it, or choose a folder on a local disk with --out."
        )
        return nullcontext()


def _check_same(path: Path, stored: Record, wanted: Record, leeway: Leeway) -> None:
    if found := differences(stored, wanted, leeway):
        raise ValueError(
            f"{path} holds a different configuration: {'; '.join(found)}. "
            "Choose another folder with --out, or pass --overwrite to discard its results."
        )
    if any(stored.get(entry) != wanted[entry] for entry in ("versions", "device")):
        log.warning(
            "warning: %s was begun on another device or with other library versions. New runs are "
            "as valid, but may differ in rounding from those of an uninterrupted run.",
            path,
        )


def _chunk_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24] + ".parquet"
