"""The experiments' data: the flags that say where it is, and what happens when it is missing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import fwba_jax
from sims._runner.experiment import INCIDENTAL

T = TypeVar("T")


@dataclass(frozen=True)
class DataFlags:
    """Where named data sets come from:"""

    data_dir: Path | None = field(default=None, metadata=INCIDENTAL)
    """Where named data sets are kept; by default $FWBA_DATA, else your cache folder."""
    download: bool = field(default=False, metadata=INCIDENTAL)
    """Download the named data sets, and any pretrained network, if they are missing."""

    def flags_for(self, kind: Any) -> dict[str, Any]:
        """Return the values of the flags that this command shares with the dataclass `kind`."""
        return {f.name: getattr(self, f.name) for f in fields(kind) if hasattr(self, f.name)}

    def locate(self, file: "fwba_jax.datasets.File") -> Path:
        """Return a published file's local path, after fetching it if these flags allow."""
        return fwba_jax.datasets.locate(file, self.data_dir, download=self.download)

    def read_set(self, name: str) -> "fwba_jax.datasets.Dataset":
        """Load one of the two-class data sets of `fwba_jax.datasets`, or a user's file."""
        return fwba_jax.datasets.load(name, data_dir=self.data_dir, download=self.download)


class Available(dict[str, T]):
    """Those of the data sets `names` that are at hand, each read by `read(name)`.

    `missing` says, for each of the others, how to get it. If they are `required`, as when the user
    named them, a missing one raises `MissingData` instead.
    """

    def __init__(
        self, read: Callable[[str], T], names: Iterable[str], *, required: bool = False
    ) -> None:
        self.missing: dict[str, str] = {}
        for name in dict.fromkeys(names):
            try:
                self[name] = read(name)
            except fwba_jax.datasets.MissingData as error:
                if required:
                    raise
                self.missing[name] = f"Not run. {error}"

    @property
    def notes(self) -> list[str]:
        """A remark on each missing data set, to print under an experiment's results."""
        return [f"{name}: {why}" for name, why in self.missing.items()]
