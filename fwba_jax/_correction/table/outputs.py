"""Write the corrected table and its offsets, replacing no file that `fwba fix` did not write.

The offsets file records a digest of itself and of each table written beside it. So a file is known
by its content, and one that the user has made or edited is never overwritten.
"""

import hashlib
import json
import mmap
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

from fwba_jax._correction.correction import Correction
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.files import make_folder, reading, replacing, write_atomically

COLUMN = "corrected"
_KEY = "command"


@dataclass(frozen=True)
class Record:
    """What `fwba fix` keeps in an offsets file, beside the correction itself.

    Attributes:
        scores, predictions, group_scores: The flags with which to read a later file.
        other_columns: The fitted file's columns that were not scores.
        digests: Content hashes of the correction, then of the tables written with it.
    """

    scores: list[str] = field(default_factory=list)
    predictions: list[str] = field(default_factory=list)
    group_scores: list[str] = field(default_factory=list)
    other_columns: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the flags and digests that `fwba fix` keeps in an offsets file.

        They are empty if the file was saved from Python, or by an earlier release.
        """
        with reading(path):
            saved = json.loads(path.read_bytes()).get(_KEY, {})
            lists: Any = (
                [saved.get(name, []) for name in asdict(cls())] if type(saved) is dict else [0]
            )
            if not all(type(each) is list and set(map(type, each)) <= {str} for each in lists):
                raise Mistake(f'its "{_KEY}" must hold lists of names. Undo any edit to it.')
            return cls(*lists)


class Outputs:
    """The two files that `fwba fix` writes: the table `out`, and the offsets file `beside` it.

    The constructor raises for paths that must not be written, before any work is done.
    """

    def __init__(self, source: Path, out: Path, applied: Path | None, *, adapts: bool) -> None:
        """Check the output paths. `applied` is the offsets file that this run reads, if any."""
        self.out, self.beside = out, out.with_suffix(".offsets.json")
        if out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
            raise Mistake(f"--out must be a .csv, .tsv or .parquet file; got {out}.")
        if _same_file(out, source):
            raise Mistake(f"--out is the input, {source}. Choose another file.")
        if source.resolve() in out.resolve().parents:
            raise Mistake(f"--out is inside the input, {source}. Choose another folder.")
        self._applies_beside = applied is not None and _same_file(self.beside, applied)
        if self._applies_beside and adapts:
            raise Mistake(f"The new offsets would replace {applied}. Choose another --out.")
        self._known = self._recorded_digests()
        if out.exists() and not _mentions_column(out):
            raise self._refusal(out)
        make_folder(out.parent)

    def write(
        self,
        write_table: Callable[[BinaryIO], list[str]],
        correction: Correction,
        record: Record,
        is_unrecorded_output: Callable[[], bool],
    ) -> list[str]:
        """Write the corrected table and its offsets file, and return the notes of `write_table`.

        `is_unrecorded_output` judges an existing table whose offsets file has no digests.
        """
        with replacing(self.out) as unfinished:
            with unfinished.open("wb") as file:
                notes = write_table(file)
                file.flush()
                os.fsync(file.fileno())
            new = _file_digest(unfinished)
            # Write the offsets first, with both tables' digests, so a rerun after a kill works.
            digests = [new, *self._check_old_table(new, is_unrecorded_output)]
            if not self._applies_beside:
                saved = json.loads(correction.to_json())
                self._write_offsets(saved, replace(record, digests=[_json_digest(saved), *digests]))
            elif self._known:  # only its list of tables changes
                record = replace(Record.load(self.beside), digests=[self._known[0], *digests])
                self._write_offsets(json.loads(self.beside.read_bytes()), record)
        return notes

    def _recorded_digests(self) -> list[str]:
        """Read the existing offsets file's content hashes; raise if it must not be replaced."""
        if not self.beside.exists():
            return []
        try:
            Correction.load(self.beside)
            digests, saved = Record.load(self.beside).digests, json.loads(self.beside.read_bytes())
        except Mistake:
            raise self._refusal(self.beside) from None
        is_ours = digests[0] == _json_digest(saved) if digests else saved["format"] == 1
        if not (is_ours or self._applies_beside):
            raise self._refusal(self.beside)
        return digests

    def _check_old_table(self, new: str, is_unrecorded_output: Callable[[], bool]) -> list[str]:
        """Refuse to replace a table `fwba fix` did not write; return hashes of those it did."""
        siblings = {self.out, *(self.out.with_suffix(s) for s in (".csv", ".tsv", ".parquet"))}
        found = {path: _file_digest(path) for path in sorted(siblings) if path.is_file()}
        ours = {path: digest for path, digest in found.items() if digest in (new, *self._known)}
        unknown = self.out.exists() and self.out not in ours
        if unknown and (self._known or not self.beside.exists() or not is_unrecorded_output()):
            raise self._refusal(self.out)
        return [*ours.values(), *([found[self.out]] if unknown else [])]

    def _write_offsets(self, saved: dict[str, Any], record: Record) -> None:
        record = replace(record, digests=list(dict.fromkeys(record.digests)))
        write_atomically(self.beside, json.dumps(saved | {_KEY: asdict(record)}, indent=2) + "\n")

    @staticmethod
    def _refusal(path: Path) -> Mistake:
        return Mistake(
            f"{path} exists, and is not from fwba fix, or has been changed since. Choose another "
            "--out, or remove it."
        )


def _same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _mentions_column(path: Path) -> bool:
    """Whether the file contains "corrected", a quick first test that `fwba fix` wrote it."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(COLUMN.encode()) >= 0


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _json_digest(saved: dict[str, Any]) -> str:
    correction = {key: value for key, value in saved.items() if key != _KEY}
    return hashlib.sha256(json.dumps(correction, sort_keys=True).encode()).hexdigest()[:32]
