"""Where data files live, how they are checked, and how they are downloaded."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import pooch

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.files import replacing

log = logging.getLogger(__name__)


class MissingData(Mistake):
    """A data set is not on this machine. The message says how to get it."""


@dataclass(frozen=True)
class File:
    """A published data file, whose `checksum` is "sha256:...", "md5:...|..." or "git-blob:..."."""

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
    """The folder of data sets: `data_dir`, else $FWBA_DATA, else the user's cache folder."""
    default = platformdirs.user_cache_path("fwba-jax") / "data"
    return Path(data_dir or os.environ.get("FWBA_DATA") or default).expanduser()


def locate(file: File, data_dir: str | Path | None, *, download: bool) -> Path:
    """The local path of a published file, which is fetched first if needed and `download` is on."""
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


def _download(file: File, path: Path) -> None:
    """Fetch the file, and put it at `path` only once its checksum matches."""
    log.info("Downloading %s.", file.url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            pooch.HTTPDownloader(timeout=30)(file.url, str(unfinished), None)
            if not file.matches(unfinished):
                raise OSError(f"what arrived does not have the checksum {file.checksum}")
    except OSError as error:
        raise MissingData(
            f"Downloading {file.url} failed: {error}. Try again, or save it yourself as {path}."
        ) from error
