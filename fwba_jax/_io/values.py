"""Numbers, as people write them."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Mistake
from fwba_jax._io.grid import plain
from fwba_jax._io.labels import label_key

_ALSO_MISSING_AMONG_NUMBERS = {"-", ".", "none"}
_UNITS = re.compile(r"[$€£¥%]|(?<=\d)[\s'\u2019](?=\d{3})")
_SURELY_DECIMAL = re.compile(r"[+-]?(0\.\d+|\d+\.(\d\d?|\d{4,}))(e[+-]?\d+)?", re.I)
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}(\{other}\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)(e[+-]?\d+)?"
        "|[+-]?inf(inity)?",
        re.I,
    )
    for mark, other in (".,", ",.")
}


def numeric_columns(
    columns: Mapping[str, np.ndarray], missing: Collection[str], decimal: str | None, separator: str
) -> dict[str, np.ndarray]:
    """The columns that hold numbers, with NaN for what is missing.

    1,234 may be read two ways. The decimal mark is then the one that the other columns use.
    """
    absent = {"", *map(plain, missing), *_ALSO_MISSING_AMONG_NUMBERS}
    readings = {name: _readings(name, column, absent, decimal) for name, column in columns.items()}
    marks = {next(iter(found)) for found in readings.values() if len(found) == 1} - {""}
    numbers = {}
    for name, found in readings.items():
        if len(found) == 2:
            example = next(str(cell) for cell in columns[name] if re.search(r"\d[.,]\d", str(cell)))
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


def _readings(
    name: str, column: np.ndarray, absent: set[str], decimal: str | None
) -> dict[str, np.ndarray]:
    """The column as numbers, by each decimal mark that fits it; by "" if the mark is no matter."""
    if column.dtype.kind in "biuf":
        return {"": _without_markers(column, absent)}
    # A point that cannot group thousands settles it, and then one call reads the whole column.
    if decimal != "," and any(_SURELY_DECIMAL.fullmatch(str(cell)) for cell in column[:20]):
        with suppress(TypeError, ValueError):
            return {".": _without_markers(column.astype(float), absent)}
    codes, values = pd.factorize(column)
    cells = [plain(value) for value in values]
    texts = [
        None if c in absent else _UNITS.sub("", c).strip().replace("\u2212", "-") for c in cells
    ]
    found = {}
    for mark in decimal or ".,":
        if all(text is None or _NUMBER[mark].fullmatch(text) for text in texts):
            grouping = "," if mark == "." else "."
            parsed = [
                float(t.replace(grouping, "").replace(mark, ".")) if t else np.nan for t in texts
            ]
            found[mark] = np.array([*parsed, np.nan])[codes]
    if len(found) == 2 and np.array_equal(found["."], found[","], equal_nan=True):
        return {"": found["."]}
    if not found:
        _check_not_mostly_numbers(name, values, texts, np.bincount(codes[codes >= 0]), decimal)
    return found


def _without_markers(numbers: np.ndarray, absent: set[str]) -> np.ndarray:
    codes = [number for number in map(label_key, absent) if not isinstance(number, str)]
    numbers = numbers.astype(float, copy=False)
    return np.where(np.isin(numbers, codes), np.nan, numbers) if codes else numbers


def _check_not_mostly_numbers(
    name: str, values: np.ndarray, texts: list[str | None], counts: np.ndarray, decimal: str | None
) -> None:
    """A measurement with a typing error must not pass for hundreds of categories."""
    fits = {
        m: np.array([t is None or bool(_NUMBER[m].fullmatch(t)) for t in texts])
        for m in decimal or ".,"
    }
    best = max(fits.values(), key=np.sum)
    either = np.any(list(fits.values()), axis=0)
    if either.sum() > 10 and counts[either].sum() >= 0.9 * counts.sum():
        raise Mistake(
            f"The column {name!r} holds numbers, but also {str(values[best.argmin()])!r}. Correct "
            "that value, add it to --missing, or leave the column out with --ignore."
        )
