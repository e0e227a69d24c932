"""What `fwba fix` leaves: the corrected table, and its offsets.

The offsets file records a checksum of itself and of each table written beside it. So a file is
known by its content, and one that the user has made or edited is replaced only with --overwrite.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from fwba_jax._cli import FixFlags
from fwba_jax._correction.correction import Correction
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.cells import FileTable
from fwba_jax._io.files import (
    clear_unfinished,
    make_folder,
    not_ours,
    reading,
    replacing,
    write_atomically,
)
from fwba_jax._io.writers import write_table


class SavedFlags(msgspec.Struct):
    """What `fwba fix` keeps under the key "command" of an offsets file.

    Attributes:
        scores, predictions, group_scores: The flags with which to read a later file.
        other_columns: The fitted file's columns that were not scores.
        digests: Checksums of the correction, then of the tables written beside it.
    """

    scores: tuple[str, ...] = ()
    predictions: tuple[str, ...] = ()
    group_scores: tuple[str, ...] = ()
    other_columns: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()


def read_offsets_file(path: Path) -> tuple[dict[str, Any], SavedFlags]:
    """Split an offsets file into the correction's JSON and the saved flags, if it has any."""
    with reading(path):
        content = json.loads(path.read_bytes())
        try:
            return content, msgspec.convert(content.pop("command", {}), SavedFlags)
        except msgspec.ValidationError:
            raise Mistake('its "command" must hold lists of names. Undo any edit to it.') from None


class Outputs:
    """The two files that `fwba fix` writes: the table `out`, and the offsets file `beside` it.

    The constructor refuses paths that must not be written, before any work is done.
    """

    def __init__(self, source: Path, flags: FixFlags) -> None:
        self.flags, self.out = flags, flags.out
        if self.out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
            raise Mistake(f"--out must be a .csv, .tsv or .parquet file; got {self.out}.")
        if _same_file(self.out, source):
            raise Mistake(f"--out is the input, {source}. Choose another file.")
        if source.resolve() in self.out.resolve().parents:
            raise Mistake(f"--out is inside the input, {source}. Choose another folder.")
        self.beside = self.out.with_suffix(".offsets.json")
        self._applies_beside = flags.offsets and _same_file(self.beside, flags.offsets)
        if self._applies_beside and flags.prior:
            raise Mistake(f"The new offsets would replace {flags.offsets}. Choose another --out.")
        self._check_ours(None)
        make_folder(self.out.parent)
        for path in (self.out, self.beside):
            clear_unfinished(path.parent, path.name)

    def write(self, table: FileTable, correction: Correction, saved: SavedFlags) -> list[str]:
        """Write the table and its offsets, and return any warning about the table's cells."""
        with replacing(self.out) as unfinished:
            with unfinished.open("wb") as file:
                warnings = write_table(file, self.out.suffix.lower(), table, self.flags)
                file.flush()
                os.fsync(file.fileno())
            # Again, since the work may have taken a while.
            known = self._check_ours(digest := _file_digest(unfinished))
            if self._applies_beside:  # only its list of tables changes, if it has one
                content, own = read_offsets_file(self.beside)[0], known[:1]
            else:
                content = json.loads(correction.to_json())
                own = (_json_digest(content),)
            # The offsets go first, and list the old tables too, so a killed run can be repeated.
            if own:
                saved.digests = tuple(dict.fromkeys([*own, digest, *known[1:]]))
                content["command"] = msgspec.to_builtins(saved)
                write_atomically(self.beside, json.dumps(content, indent=2) + "\n")
        return warnings

    def _check_ours(self, new_digest: str | None) -> tuple[str, ...]:
        """Refuse to replace a file whose checksum is not recorded; return those that are.

        Offsets saved from Python record none, and we leave them as they are. A table beside them is
        known to be ours only once we have made the very same again, which has the `new_digest`.
        """
        digests: tuple[str, ...] = ()
        if self.beside.exists() and (self._applies_beside or not self.flags.overwrite):
            try:
                content, saved = read_offsets_file(self.beside)
            except Mistake:
                raise not_ours(self.beside) from None
            if _json_digest(content) not in (digests := saved.digests) and not self._applies_beside:
                raise not_ours(self.beside)
        if self.flags.overwrite or (self._applies_beside and not digests and not new_digest):
            return digests
        ours = *digests, new_digest
        if self.out.exists() and not (self.out.is_file() and _file_digest(self.out) in ours):
            raise not_ours(self.out)
        return digests


def _same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _json_digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
