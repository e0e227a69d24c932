"""Where data files live, how they are checked, and how they are downloaded."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import pooch
from scipy import sparse

from fwba_jax._inputs.checks import Mistake

log = logging.getLogger(__name__)


class MissingData(Mistake):
    """A data set is not on this machine. The message says how to get it."""


@dataclass(frozen=True)
class File:
    """A published file. `checksum` is "sha256:...", "md5:...|..." or "git-blob:..."."""

    path: str
    url: str
    checksum: str

    def matches(self, path: Path) -> bool:
        kind, expected = self.checksum.split(":")
        if kind == "git-blob":
            data = path.read_bytes()
            return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() == expected
        return pooch.file_hash(str(path), alg=kind) in expected.split("|")


def data_folder(data_dir: str | Path | None) -> Path:
    """`data_dir`, else $FWBA_DATA, else the user's cache folder."""
    chosen = data_dir or os.environ.get("FWBA_DATA")
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("fwba-jax") / "data"
    )


def locate(file: File, data_dir: str | Path | None, *, download: bool) -> Path:
    """The file's place on disk. Only `download` touches the network."""
    path = data_folder(data_dir) / file.path
    if path.is_file() and file.matches(path):
        return path
    if download:
        _download(file, path)
    elif path.is_file():
        log.warning("%s is not the published file: its checksum differs.", path)
    else:
        raise MissingData(
            f"There is no {path}. Pass --download, or save {file.url} there. "
            "--data-dir or FWBA_DATA sets the folder."
        )
    return path


def digest(*arrays: Any) -> str:
    """A short fingerprint of dense or CSR arrays, to notice when data has changed."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(repr(array.shape).encode())
        for part in (
            (array.data, array.indices, array.indptr) if sparse.issparse(array) else (array,)
        ):
            state.update(np.ascontiguousarray(part).data)
    return state.hexdigest()[:16]


def _download(file: File, path: Path) -> None:
    """Whatever is at `path` stays there until the new file is whole and checked."""
    # Not a temporary file of the system's kind, which only its owner could read.
    arrival = path.with_name(f"{path.name}.{os.getpid()}.download")
    log.info("Downloading %s.", file.url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            pooch.HTTPDownloader(timeout=30)(file.url, str(arrival), None)
            if not file.matches(arrival):
                raise OSError(f"what arrived does not have the checksum {file.checksum}")
            arrival.replace(path)
        finally:
            arrival.unlink(missing_ok=True)
    except OSError as error:
        raise MissingData(
            f"Downloading {file.url} failed: {error}. Try again, or save it yourself as {path}."
        ) from error
