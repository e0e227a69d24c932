"""The disk cache that speeds up commands: compiled JAX programs and predictions.

The library leaves the cache alone. Deleting the folder loses nothing but time.
"""

from contextlib import suppress
from pathlib import Path

import jax
import pandas as pd
import platformdirs
from pyarrow import parquet

import fwba_jax
from sims._runner.folder import library_versions
from sims._runner.identity import identify, source_digest


def cache_compilations() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder unless they have chosen one."""
    settings = jax.config.values
    with suppress(OSError):  # a read-only home costs only the compile time
        if settings["jax_enable_compilation_cache"] and not settings["jax_compilation_cache_dir"]:
            folder = platformdirs.user_cache_path("fwba-jax") / "compiled"
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def cached_predictions(cells: list[fwba_jax.Cell], *, slow: bool) -> pd.DataFrame:
    """Return `fwba_jax.predict` of `cells`, from the disk cache if they hold no unseen code."""
    folder, key = _folder(), identify((cells, slow, source_digest(), library_versions()))
    if folder is None or key.unseen:
        return fwba_jax.predict(cells, slow=slow)
    file = folder / "predictions" / f"{key.digest}.parquet"
    with suppress(OSError, ValueError):  # missing, or damaged
        return parquet.ParquetFile(file, page_checksum_verification=True).read().to_pandas()
    table = fwba_jax.predict(cells, slow=slow)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(file, write_page_checksum=True)
    return table


def _folder() -> Path | None:
    """Return the folder of JAX's compilation cache, or None if that cache is off or remote."""
    settings = jax.config.values
    chosen = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    return Path(chosen) if chosen and "://" not in chosen else None
