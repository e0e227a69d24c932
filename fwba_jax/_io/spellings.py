"""Read labels and numbers as people write them: "Yes" beside "yes.", or "1.234,5" and "4 %"."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwba_jax._inputs.checks import Caution, Mistake, listing
from fwba_jax._inputs.class_names import exact_key, label_key, plain
from fwba_jax._io.cells import Column, blanked, distinct, is_number, is_text, to_floats
from fwba_jax._io.options import MISSING, Layout

_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_ALSO_MISSING_AMONG_NUMBERS = ("-", ".", "none")
_UNITS = re.compile(r"[$€£¥%]|(?<=\d)[\s'\u2019](?=\d{3})")
_SURELY_DECIMAL = r"^[+-]?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][+-]?\d+)?$"
_THOUSANDS = {".": ",", ",": "."}  # for each decimal mark
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}(\{other}\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)(e[+-]?\d+)?"
        "|[+-]?inf(inity)?|nan"
    )
    for mark, other in _THOUSANDS.items()
}


def unify_labels(
    *columns: Column, missing: Collection[str], exact: bool = False
) -> list[np.ndarray]:
    """Rewrite columns of labels with each label's commonest spelling, and None where missing."""
    absent, unified = {"", *map(label_key, missing)}, []
    spelling: dict[Any, Any] = {}
    for codes, texts in map(distinct, columns):
        keys = list(map(exact_key if exact else label_key, texts))
        for place in np.argsort(-np.bincount(codes), stable=True):
            key, text = keys[place], texts[place]
            label = exact_key(text) if isinstance(key, str) else key
            spelling.setdefault(key, None if label_key(text) in absent else label)
        unified.append(np.array([spelling[key] for key in keys], object)[codes])
    return unified


def parse_labels(
    columns: Mapping[str, Column], layout: Layout, notes: list[str]
) -> list[np.ndarray]:
    """Read columns that share their labels, the true labels first. Add each guess to `notes`."""
    written = {
        name: [] if is_number(column) else list(filter(None, map(exact_key, distinct(column)[1])))
        for name, column in columns.items()
    }
    everything = list(chain(*written.values()))
    first, missing, exact, guesses = next(iter(columns)), layout.missing, layout.exact_labels, []
    if missing == MISSING and _na_is_a_label(list(written.values())):
        missing = tuple(marker for marker in missing if marker != "NA")
        guesses.append(
            f"In {first!r}, 'NA' was read as a label, like the other capitals. If it marks "
            "missing values, pass --missing NA."
        )
    markers = set(map(label_key, missing))
    for name, texts in written.items():
        if found := [text for text in texts if label_key(text) in markers]:
            guesses.append(
                f"In {name!r}, {listing(found, 8)} was read as missing. If it is a label, pass "
                "--missing with the markers that you do use, or with ''."
            )
    if not exact and (number := _number_in_doubt(everything, layout.decimal)):
        mark = number[-4]
        exact = mark != (layout.decimal or ".")
        guesses.append(
            f"Labels such as {number!r} were kept as written. If {mark!r} is their decimal mark, "
            f"pass --decimal {mark}"
            if exact
            else f"The label {number!r} was read as {label_key(number)}. If its point marks "
            "thousands, pass --exact-labels."
        )
    if not exact and (codes := next(filter(_are_codes, variants(written[first])), None)):
        exact = True
        guesses.append(f"In {first!r}, {listing(codes, 4)} were read as different codes.")
    merged = [same for same in variants(everything) if label_key(same[0]) not in markers]
    if merged and not exact:
        shown = "; ".join(" and ".join(map(repr, same[:4])) for same in merged[:6])
        more = f"; and {len(merged) - 6:,} more" if merged[6:] else ""
        guesses.append(
            f"Read as one label: {shown}{more}. To keep them apart, pass --exact-labels."
        )
    notes += map(Caution, guesses)
    return unify_labels(*columns.values(), missing=missing, exact=exact)


def variants(texts: Iterable[str]) -> list[list[str]]:
    """List the spellings of each label that is written in more than one way."""
    by_key = defaultdict(list)
    for text in dict.fromkeys(texts):
        by_key[label_key(text)].append(text)
    return [same for same in by_key.values() if len(same) > 1]


def _number_in_doubt(texts: list[str], decimal: str | None) -> str | None:
    """Find a label such as "1,000" that could mean either one or a thousand; else None.

    There is no doubt if `decimal`, or another of the `texts`, shows the mark to be a decimal one.
    """
    doubtful = dict.fromkeys(filter(_THOUSANDS_OR_DECIMAL.fullmatch, texts))
    others = (re.fullmatch(r"[+-]?\d*([.,])\d+", text) for text in texts if text not in doubtful)
    marks = {decimal, *(number[1] for number in others if number)}
    return next((text for text in doubtful if text[-4] not in marks), None)


def _are_codes(same: list[str]) -> bool:
    """Whether spellings of one number are really different codes, as 250.1 and 250.10 are.

    Those of a whole number are codes only if they differ before the mark, as 7 and 007 do.
    """
    key = label_key(same[0])
    if isinstance(key, str) or not all(re.fullmatch(r"\d[\d.,]*", text) for text in same):
        return False
    ignored = "[.,].*" if isinstance(key, int) else "[.,]"
    return len({re.sub(ignored, "", text) for text in same}) > 1


def _na_is_a_label(written: list[list[str]]) -> bool:
    """Whether "NA" in the label columns is a class (North America, say), not a missing value.

    It is if the other true labels are capitals such as EU, and the model predicts "NA" too.
    """
    markers = set(map(label_key, MISSING))
    others = {text for text in written[0] if label_key(text) not in markers}
    capitals = all(re.fullmatch("[A-Z]{2,5}", text) for text in others)
    answers = others <= {"YES", "NO", "TRUE", "FALSE", "POS", "NEG", "MALE"}
    return capitals and not answers and all("NA" in texts for texts in written[:2])


def parse_numbers(
    columns: Mapping[str, Column], layout: Layout, separator: str, *, as_shares: bool = False
) -> dict[str, np.ndarray]:
    """Parse the columns that hold numbers, with NaN for missing values; omit the other columns.

    1,234 may be read two ways. The decimal mark is then the one that the other columns use.
    Units are dropped, but with `as_shares`, 5% is 0.05.
    """
    readings = {name: _parse_by_mark(name, columns[name], layout, as_shares) for name in columns}
    marks = {next(iter(found)) for found in readings.values() if len(found) == 1} - {""}
    numbers = {}
    for name, found in readings.items():
        if len(found) == 2:
            example = next(t for t in distinct(columns[name])[1] if re.search(r"\d[.,]\d", t))
            likely = marks or ({"."} if separator != ";" and "." in example else set())
            if len(likely) != 1:
                raise Mistake(
                    f"The column {name!r} has numbers such as {example.strip()}, which can be read "
                    "two ways. Say which mark is the decimal one, with --decimal , or --decimal ."
                )
            numbers[name] = found[min(likely)]
        elif found:
            (numbers[name],) = found.values()
    return numbers


def _parse_by_mark(
    name: str, column: Column, layout: Layout, as_shares: bool
) -> dict[str, np.ndarray]:
    """Parse a column as numbers, trying both "." and "," as the decimal mark.

    Returns the numbers keyed by each mark that works, or by "" if the mark makes no difference.
    """
    absent = {"", *map(plain, layout.missing), *_ALSO_MISSING_AMONG_NUMBERS}
    if is_number(column):
        return {"": _without_markers(to_floats(column), absent)}
    if layout.decimal != "," and is_text(column):  # plain decimals are parsed in one call
        text = blanked(column.cast(pa.string()), [*absent, *map(str.upper, absent)])
        proofs = pc.match_substring_regex(text.drop_null().slice(0, 100), _SURELY_DECIMAL)
        if layout.decimal or pc.any(proofs).as_py():
            with suppress(pa.ArrowInvalid):
                return {".": _without_markers(to_floats(text), absent)}

    codes, written = distinct(column)
    texts = [
        "nan" if cell in absent else _UNITS.sub("", cell).strip().replace("\u2212", "-")
        for cell in map(plain, written)
    ]
    fits, found = {}, {}
    for mark in layout.decimal or ".,":
        fits[mark] = np.array([bool(_NUMBER[mark].fullmatch(text)) for text in texts])
        if fits[mark].all():
            values = np.array(
                [float(t.replace(_THOUSANDS[mark], "").replace(mark, ".")) for t in texts]
            )
            is_percent = as_shares and _is_percent(name, codes, written, values)
            found[mark] = values[codes] / (100 if is_percent else 1)
    if len(found) == 2 and np.array_equal(found["."], found[","], equal_nan=True):
        return {"": found["."]}
    # A measurement with one typing error must not pass for hundreds of categories.
    numeric = np.any(list(fits.values()), axis=0)
    if not found and numeric.sum() > 10 and numeric[codes].mean() >= 0.9:
        stray = written[max(fits.values(), key=np.sum).argmin()]
        raise Mistake(
            f"The column {name!r} holds numbers, but also {stray!r:.80}. Correct that value, add "
            "it to --missing, or if it is a feature, leave the column out with --ignore."
        )
    return found


def _is_percent(name: str, codes: np.ndarray, written: Sequence[str], values: np.ndarray) -> bool:
    """Whether a column's distinct numbers are `written` with %. Refuse it if only some are."""
    marked = np.array(["%" in text for text in written])
    matters = np.abs(values) > 0  # a missing value or a zero is the same on either scale
    if not (marked & matters).any():
        return False
    if (bare := (matters & ~marked)[codes]).any():
        row = bare.argmax()
        raise Mistake(
            f"The column {name!r} has percentages, but data row {row + 1:,} has "
            f"{written[codes[row]]!r}, which may or may not be one. Write % in every cell, or none."
        )
    return True


def _without_markers(numbers: np.ndarray, absent: set[str]) -> np.ndarray:
    """Put NaN in place of numbers, such as -999, that the user says mark a missing value."""
    codes = [number for number in map(label_key, absent) if not isinstance(number, str)]
    return np.where(np.isin(numbers, codes), np.nan, numbers) if codes else numbers
