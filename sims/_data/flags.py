"""The flags that say where data sets are kept, and what happens when one is missing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import fwba_jax
from sims._runner.experiment import INCIDENTAL

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class DataFlags:
    data_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where named data sets are kept; by default $FWBA_DATA, else your cache folder."""
    download: bool = field(default=False, metadata=INCIDENTAL)
    """Fetch the named data sets, and any backbone, that are missing."""

    def read(self, loader: Callable[..., T], *names: str) -> T:
        return loader(*names, data_dir=self.data_dir, download=self.download)

    def read_or_explain(self, loader: Callable[..., T], *names: str) -> T | str:
        """Load a data set with `loader`; if it is missing, return a message on how to get it."""
        try:
            return self.read(loader, *names)
        except fwba_jax.datasets.MissingData as error:
            return str(error)
