"""The file of offsets that `fwba fix` writes, and applies to later scores."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.scores import Kind, Scores
from fwba_jax._io.files import reading

FORMAT = 1


@dataclass(frozen=True)
class Offsets:
    """Predict the class whose logit plus offset is largest. A logit of -inf counts as `floor`."""

    columns: list[str]
    kind: Kind
    classes: list[Any]
    prior: list[float]
    offsets: list[float]
    floor: float

    def choose(self, logits: Scores) -> np.ndarray:
        """Each row's place among the classes. The logits are changed in place."""
        logits[np.isneginf(logits)] = self.floor
        logits += self.offsets
        return logits.argmax(axis=1)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2, allow_nan=False) + "\n"

    @classmethod
    def load(cls, path: Path) -> "Offsets":
        with reading(path):
            saved = json.loads(path.read_bytes())
            if not isinstance(saved, dict) or set(saved) < {"format", "offsets"}:
                raise Mistake("it is not a file of offsets from fwba fix.")
            if saved.pop("format", None) != FORMAT:
                raise Mistake("it is not in this release's format of offsets.")
            found = cls(**saved)
            sizes = {len(found.classes), len(found.offsets), max(len(found.columns), 2)}
            if len(sizes) > 1 or not np.isfinite([*found.offsets, found.floor]).all():
                raise Mistake("it must have a finite offset for each class and column.")
            if found.kind not in ("probabilities", "logits"):
                raise Mistake("its kind must be probabilities or logits.")
        return found
