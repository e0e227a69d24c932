"""The disk cache that speeds up commands: compiled JAX programs, predictions and figures.

The library leaves the cache alone. Deleting the folder loses nothing but time.
"""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import platformdirs
import pyarrow as pa
from pyarrow import parquet

from sims._runner.identity import identify
from sims._runner.owners import OURS, source_digest
from sims._runner.record import library_versions

_ZSTANDARD = b"\x28\xb5\x2f\xfd"  # JAX compresses with it if it is installed, and else with zlib


def cache_compilations() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder unless they have chosen one."""
    settings = jax.config.values
    with suppress(OSError):  # a read-only home costs only the compile time
        if settings["jax_enable_compilation_cache"] and not settings["jax_compilation_cache_dir"]:
            folder = platformdirs.user_cache_path("fwba-jax") / "compiled"
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        if in_use := _folder():
            _delete_torn_entries(in_use)


def remembered(compute: Callable[[], pd.DataFrame], made_by: Any, kind: str) -> pd.DataFrame:
    """Return the table `compute()`, cached on disk in the subfolder `kind`.

    The cache key is `made_by` (the values that determine the table), this project's source code and
    the library versions.
    """
    if (file := _file_for(made_by, kind, ".parquet")) is None:
        return compute()
    with suppress(OSError, ValueError):  # missing, or damaged
        return parquet.ParquetFile(file, page_checksum_verification=True).read().to_pandas()
    table = compute()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(file, write_page_checksum=True)
    return table


def first_time(made_by: Any) -> bool:
    """Whether the cache has no mark for the values `made_by`. It then leaves one."""
    if (file := _file_for(made_by, "seen", "")) is None:
        return True
    seen = False
    with suppress(OSError):
        seen = file.exists()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return not seen


def _file_for(made_by: Any, kind: str, suffix: str, *, ours_only: bool = False) -> Path | None:
    """Return the path at which to cache a result that depends on the values `made_by`.

    Return None if the cache is off, if `made_by` cannot be hashed reliably, or, with `ours_only`,
    if it holds a user's code.
    """
    if (folder := _folder()) is None:
        return None
    identity = identify(made_by)
    if identity.doubt or (ours_only and identity.by_user):
        return None
    key = identify([identity.digest, *map(source_digest, OURS), library_versions()]).digest
    return folder / kind / (key + suffix)


def _folder() -> Path | None:
    """Return the folder of JAX's compilation cache, or None if that cache is off or remote."""
    settings = jax.config.values
    chosen = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    return Path(chosen) if chosen and "://" not in chosen else None


def _delete_torn_entries(folder: Path) -> None:
    """Delete half-written files from JAX's compilation cache, since JAX never replaces them.

    Only the entries that have changed since the last check are read.
    """
    stamp, started = folder / "checked", time.time()
    try:
        checked = float(stamp.read_text())
    except (OSError, ValueError):
        checked = 0
    for entry in folder.glob("*-cache"):
        with suppress(FileNotFoundError):  # another command has deleted it
            status = entry.stat()
            if max(status.st_mtime, status.st_ctime) >= checked and _is_torn(entry.read_bytes()):
                entry.unlink()
    stamp.write_text(str(started - 2))  # some disks keep times only to two seconds


def _is_torn(content: bytes) -> bool:
    try:
        if content.startswith(_ZSTANDARD):
            return not pa.input_stream(pa.py_buffer(content), compression="zstd").read()
        return not zlib.decompress(content)
    except (zlib.error, OSError):
        return True
