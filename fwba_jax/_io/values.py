"""Parse numbers as people write them: with decimal commas, thousands marks and units."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.cells import Column, blanked, is_number, is_text, to_floats, to_numpy
from fwba_jax._io.grid import plain
from fwba_jax._io.labels import label_key

_ALSO_MISSING_AMONG_NUMBERS = {"-", ".", "none"}
_UNITS = re.compile(r"[$€£¥%]|(?<=\d)[\s'\u2019](?=\d{3})")
_SURELY_DECIMAL = r"^[+-]?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][+-]?\d+)?$"
_THOUSANDS = {".": ",", ",": "."}  # for each decimal mark
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}(\{other}\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)(e[+-]?\d+)?"
        "|[+-]?inf(inity)?|nan",
        re.I,
    )
    for mark, other in _THOUSANDS.items()
}


def numeric_columns(
    columns: Mapping[str, Column], missing: Collection[str], decimal: str | None, separator: str
) -> dict[str, np.ndarray]:
    """Parse the columns that hold numbers, with NaN for missing values; omit the other columns.

    1,234 may be read two ways. The decimal mark is then the one that the other columns use.
    """
    absent = {"", *map(plain, missing), *_ALSO_MISSING_AMONG_NUMBERS}
    readings = {
        name: _parse_by_mark(name, column, absent, decimal) for name, column in columns.items()
    }
    marks = {next(iter(found)) for found in readings.values() if len(found) == 1} - {""}
    numbers = {}
    for name, found in readings.items():
        if len(found) == 2:
            example = next(
                c for c in map(str, to_numpy(columns[name])) if re.search(r"\d[.,]\d", c)
            )
            usual = {"."} if separator != ";" and "." in example else set()
            if len(marks or usual) != 1:
                raise Mistake(
                    f"The column {name!r} has numbers such as {example.strip()}, which can be read "
                    "two ways. Say which mark is the decimal one, with --decimal , or --decimal ."
                )
            numbers[name] = found[next(iter(marks or usual))]
        elif found:
            (numbers[name],) = found.values()
    return numbers


def _parse_by_mark(
    name: str, column: Column, absent: set[str], decimal: str | None
) -> dict[str, np.ndarray]:
    """Parse a column as numbers, trying both "." and "," as the decimal mark.

    Returns the numbers keyed by each mark that works, or by "" if the mark makes no difference.
    """
    if is_number(column.type):
        return {"": _without_markers(to_floats(column), absent)}
    if decimal != "," and is_text(column.type):
        with suppress(pa.ArrowInvalid):
            return {".": _without_markers(_parse_plain_decimals(column, absent, decimal), absent)}
    codes, values = pd.factorize(to_numpy(column))
    texts = [
        "nan" if cell in absent else _UNITS.sub("", cell).strip().replace("\u2212", "-")
        for cell in map(plain, values)
    ]
    fits = {m: np.array([bool(_NUMBER[m].fullmatch(t)) for t in texts]) for m in decimal or ".,"}
    found = {}
    for mark in (mark for mark in fits if fits[mark].all()):
        parsed = [float(t.replace(_THOUSANDS[mark], "").replace(mark, ".")) for t in texts]
        found[mark] = np.array([*parsed, np.nan])[codes]
    if len(found) == 2 and np.array_equal(found["."], found[","], equal_nan=True):
        return {"": found["."]}
    # A measurement with one typing error must not pass for hundreds of categories.
    numeric = np.any(list(fits.values()), axis=0)
    if not found and numeric.sum() > 10 and numeric[codes[codes >= 0]].mean() >= 0.9:
        stray = str(values[max(fits.values(), key=np.sum).argmin()])
        raise Mistake(
            f"The column {name!r} holds numbers, but also {stray!r}. Correct that value, add it "
            "to --missing, or if it is a feature, leave the column out with --ignore."
        )
    return found


def _parse_plain_decimals(column: Column, absent: set[str], decimal: str | None) -> np.ndarray:
    """Parse a column such as 0.25, 1e-3 in one call; raise `ArrowInvalid` for any other."""
    column = blanked(column.cast(pa.string()), [*absent, *map(str.upper, absent)])
    proofs = pc.match_substring_regex(column.drop_null().slice(0, 100), _SURELY_DECIMAL)
    if not (decimal or pc.any(proofs).as_py()):
        raise pa.ArrowInvalid("No cell proves that the point is a decimal mark.")
    return to_floats(column)


def _without_markers(numbers: np.ndarray, absent: set[str]) -> np.ndarray:
    """Put NaN in place of numbers, such as -999, that the user says mark a missing value."""
    codes = [number for number in map(label_key, absent) if not isinstance(number, str)]
    return np.where(np.isin(numbers, codes), np.nan, numbers) if codes else numbers
