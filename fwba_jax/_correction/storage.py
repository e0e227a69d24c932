"""The JSON file that a `Correction` is saved in. Format 1 had no calibration, groups or labels."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fwba_jax._correction.calibration import Calibration
from fwba_jax._correction.groups import GroupOffsets
from fwba_jax._correction.likelihood import Refinement
from fwba_jax._correction.shift import Calibrated, Reference, histogram_cells
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.score_kinds import KINDS
from fwba_jax._io.files import reading

FORMAT = 2
Fields = dict[str, Any]


def to_json(correction: Any) -> str:
    saved = {"format": FORMAT} | _plain(correction)
    return json.dumps(saved, indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    """Convert a value to JSON's types. Fields lose a leading underscore; empty ones are omitted."""
    if hasattr(value, "_asdict") or hasattr(value, "__dataclass_fields__"):
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        plain = {name.lstrip("_"): _plain(each) for name, each in fields.items()}
        return {name: each for name, each in plain.items() if each not in (None, [])}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def read_fields(path: Path) -> Fields:
    """Read and check a saved `Correction`, as a dict of its fields; `per_label` nests more."""
    with reading(path):
        saved = json.loads(path.read_bytes())
        if not isinstance(saved, dict) or not {"format", "offsets"} <= set(saved):
            raise Mistake("it is not a file of offsets from fwba fix.")
        if saved["format"] not in (1, FORMAT):
            raise Mistake(
                f"its format of offsets is {saved['format']!r}; this release reads 1 and {FORMAT}."
            )
        try:
            return _correction(saved)
        except Mistake as error:
            raise Mistake(f"{error} Undo any edit to it, or fit the offsets again.") from None


def _correction(saved: Fields) -> Fields:
    classes, columns = _names(saved, "classes"), _names(saved, "columns", str)
    count, labels = len(classes), _section(saved, "per_label", list)
    if count < (1 if labels else 2) or len(columns) not in (0, count, 1 if count == 2 else count):
        raise Mistake(f'it has {count} "classes" and {len(columns)} "columns", which must match.')
    if not isinstance(kind := saved.get("kind"), str) or kind not in KINDS:
        raise Mistake(f'its "kind" must be one of {", ".join(KINDS)}; got {kind!r}.')
    prior = _numbers(saved, "prior", count, least=0)
    if not labels and abs(prior.sum() - 1) > 0.0101:
        raise Mistake(f'its "prior" must add up to 1; it adds up to {prior.sum():.4g}.')
    fields: Fields = {
        "columns": columns,
        "kind": kind,
        "classes": classes,
        "prior": prior,
        "offsets": _numbers(saved, "offsets", count),
        "floor": float(_numbers(saved, "floor")),
        "caveats": tuple(_names(saved, "caveats", str)),
        "group_columns": _names(saved, "group_columns", str),
        "_in_unit_range": saved.get("in_unit_range") is True,
        "_percentages": saved.get("percentages") is True,
    }
    if "prior_interval" in saved:
        fields["prior_interval"] = _numbers(saved, "prior_interval", count, 2)
    if "predicted" in saved:
        fields["_predicted"] = _numbers(saved, "predicted", count, least=0)
    if "rows" in saved:
        fields["_rows"] = float(_numbers(saved, "rows", least=1e-9))
    if calibrated := _section(saved, "calibrated"):
        fields["_calibrated"] = _calibrated(calibrated, count)
    if reference := _section(saved, "reference"):
        fields["_reference"] = _reference(reference, count)
    if groups := _section(saved, "by_group"):
        fields["_by_group"] = _groups(groups, count)
    if labels:
        parts = [_correction(each) for each in labels if isinstance(each, dict)]
        if [len(part["classes"]) for part in parts] != [2] * count:
            raise Mistake(f'its "per_label" must have two classes for each of {count} labels.')
        if [part["offsets"][1] for part in parts] != fields["offsets"].tolist():
            raise Mistake('its "offsets" must repeat those in "per_label".')
        fields["per_label"] = parts
    return fields


def _calibrated(saved: Fields, classes: int) -> Calibrated:
    curve = _section(saved, "calibration") or {}
    return Calibrated(
        Calibration(
            float(_numbers(curve, "lead", least=1e-300)),
            _numbers(curve, "slopes", 3, least=0),
            _numbers(curve, "intercepts", classes),
        ),
        _numbers(saved, "offsets", classes),
        _numbers(saved, "shares", classes, least=1e-300),
    )


def _reference(saved: Fields, classes: int) -> Reference:
    terms = _section(saved, "refinement") or {}
    matrix = _numbers(terms, "matrix", classes, classes) if "matrix" in terms else None
    return Reference(
        Refinement(_numbers(terms, "intercepts", classes), matrix),
        _numbers(saved, "rows", classes, least=1e-9),
        _numbers(saved, "edges", 6, least=0),
        _numbers(saved, "histograms", classes, histogram_cells(classes), least=0),
        float(_numbers(saved, "ties", least=1e-9)),
    )


def _groups(saved: Fields, classes: int) -> GroupOffsets:
    names = _names(saved, "names")
    keys = ["known", "predicted", *(key for key in ("inferred", "intercepts") if key in saved)]
    tables = {key: _numbers(saved, key, len(names), classes) for key in keys}
    return GroupOffsets(names, rows=_numbers(saved, "rows", len(names), least=1e-9), **tables)


def _section(saved: Fields, key: str, kind: type = dict) -> Any:
    if not isinstance(value := saved.get(key), kind | None):
        raise Mistake(f'its "{key}" must be {"a list" if kind is list else "an object"}.')
    return value


def _names(saved: Fields, key: str, kinds: Any = str | int | float) -> list[Any]:
    names = _section(saved, key, list) or []
    if not all(isinstance(name, kinds) for name in names) or len(set(names)) < len(names):
        raise Mistake(f'its "{key}" must be a list of different names; got {names!r:.80}.')
    return names


def _numbers(saved: Fields, key: str, *shape: int, least: float = -1e300) -> np.ndarray:
    values = np.array(saved.get(key), object)
    if values.shape != shape or not all(
        type(value) in (int, float) and least <= value <= 1e300 for value in values.flat
    ):
        wanted = " x ".join(map(str, shape)) + " finite numbers" if shape else "a finite number"
        sign = "" if least < 0 else " of 0 or more" if least == 0 else " above 0"
        raise Mistake(f'its "{key}" must be {wanted}{sign}; got {saved.get(key)!r:.80}.')
    return values.astype(float)
