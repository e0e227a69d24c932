"""The JSON file that a `Correction` is saved in."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.files import reading

FORMAT = 1


def read_fields(path: Path) -> dict[str, Any]:
    """The fields of the `Correction` in this file, checked."""
    with reading(path):
        saved = json.loads(path.read_bytes())
        if not isinstance(saved, dict) or not {"format", "offsets"} <= set(saved):
            raise Mistake("it is not a file of offsets from fwba fix.")
        if saved["format"] != FORMAT:
            raise Mistake("it is not in this release's format of offsets.")
        sizes = {len(saved["classes"]), len(saved["offsets"]), max(len(saved["columns"]), 2)}
        if len(sizes) > 1 or not np.isfinite([*saved["offsets"], saved["floor"]]).all():
            raise Mistake("it must have a finite offset for each class and column.")
        if saved["kind"] not in ("probabilities", "logits"):
            raise Mistake("its kind must be probabilities or logits.")
        arrays = {name: np.array(saved[name], float) for name in ("prior", "offsets")}
        return arrays | {name: saved[name] for name in ("columns", "kind", "classes", "floor")}
