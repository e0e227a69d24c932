"""The JSON file that a `Correction` is saved in. Format 1 has no calibration, groups or labels.

The file's keys are the fields of `Correction`, and of the named tuples that it holds. Their type
annotations are the schema: msgspec checks each value against its field's type, and each array
against its field's shape.
"""

import json
from dataclasses import is_dataclass
from inspect import signature
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args

import numpy as np
from msgspec import Meta, ValidationError, convert

from fwba_jax._correction.offsets import SHARES_ROUNDING
from fwba_jax._correction.shift import histogram_cells
from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.files import reading

FORMAT = 2
Fields = dict[str, Any]

# The lower bounds of the fields that have one. Those above zero are divided by.
_LEAST = dict.fromkeys(["prior", "predicted", "slopes", "edges", "histograms"], 0.0)
_LEAST |= {"lead": 1e-300, "shares": 1e-300, "rows": 1e-9, "ties": 1e-9}


def to_json(correction: Any) -> str:
    return json.dumps({"format": FORMAT} | as_plain(correction), indent=2, allow_nan=False) + "\n"


def as_plain(value: Any) -> Any:
    """Convert a value to JSON's types. A record's empty fields are omitted."""
    if hasattr(value, "_fields") or is_dataclass(value):
        fields = {key: getattr(value, key) for key in signature(type(value)).parameters}
        fields = as_plain({key: list(v) if type(v) is tuple else v for key, v in fields.items()})
        return {key: each for key, each in fields.items() if each not in (None, [])}
    if isinstance(value, dict):
        return {key: as_plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list):
        return list(map(as_plain, value))
    # A class or a group may be anything, such as a date or a pair, and is then saved as its text.
    is_plain = isinstance(value, str | int | None) or (
        isinstance(value, float) and np.isfinite(value)
    )
    return value if is_plain else str(value)


def read_fields(path: Path, schema: type) -> tuple[Fields, list[Fields]]:
    """Read and check a saved correction: its fields, and those of each one in its `per_label`."""
    with reading(path):
        saved = b"{" in (text := path.read_bytes()) and json.loads(text)
        if not isinstance(saved, dict) or not {"format", "offsets"} <= set(saved):
            raise Mistake("it is not a file of offsets from fwba fix, such as NAME.offsets.json.")
        if saved["format"] not in (1, FORMAT):
            raise Mistake(
                f"its format of offsets is {saved['format']!r}; this release reads 1 and {FORMAT}."
            )
        labels = _read_value("per_label", list[dict], saved.get("per_label", []), {})
        whole, *parts = (
            _read_record(schema, {"columns": []} | each, {}) for each in (saved, *labels)
        )
        for fields in parts or [whole]:
            if len(fields["classes"]) < 2 or abs(fields["prior"].sum() - 1) > SHARES_ROUNDING:
                raise _edited("prior", "have two shares or more, that add up to 1")
        count = len(whole["classes"])
        if len(whole["columns"]) not in (0, count, 1 if count == 2 else count):
            raise _edited("columns", f"name the scores of its {count} classes")
        if parts and [list(part["offsets"][1:]) for part in parts] != [
            [o] for o in whole["offsets"]
        ]:
            raise _edited("per_label", 'have two classes for each label, and repeat its "offsets"')
        return whole, parts


def _read_record(record: type, saved: Fields, outer: Fields) -> Fields:
    """Read the fields of a dataclass or named tuple. `outer` are those read around it so far."""
    fields: Fields = {}
    for key, field in signature(record).parameters.items():
        if key != "per_label" and (key in saved or field.default is field.empty):
            fields[key] = _read_value(key, field.annotation, saved.get(key), outer | fields)
    return fields


def _read_value(key: str, hint: Any, value: Any, earlier: Fields) -> Any:
    """Convert a field's JSON value to the type `hint`. The `earlier` fields give arrays' sizes."""
    hint = get_args(hint)[0] if NoneType in get_args(hint) else hint
    try:
        if hasattr(hint, "_fields"):
            return hint(**_read_record(hint, convert(value, dict), earlier))
        if hint in (list[Any], list[str]):
            names = convert(value, list[str | int | float | bool] if hint == list[Any] else hint)
            if len(set(names)) < len(names):
                raise _edited(key, "be a list of different names")
            return names
        number: Any = Annotated[float, Meta(ge=_LEAST.get(key, -1e300), le=1e300)]
        if not hasattr(hint, "dim_str"):
            return convert(value, number if hint is float else hint)
        classes, groups = len(earlier["classes"]), len(earlier.get("names", ()))
        sizes = {"classes": classes, "groups": groups, "cells": histogram_cells(classes)}
        for axis in reversed(hint.dim_str.split()):
            size = sizes[axis] if axis in sizes else int(axis)
            number = Annotated[list[number], Meta(min_length=size, max_length=size)]
        return np.array(convert(value, number))
    except ValidationError as error:
        raise _edited(key, f"be as it was saved ({error})") from None


def _edited(key: str, rule: str) -> Mistake:
    return Mistake(f'its "{key}" must {rule}. Undo any edit to it, or fit the offsets again.')
