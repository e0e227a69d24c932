"""Read a file's labels: merge the spellings of one label, and find the missing ones."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._inputs.checks import Caution
from fwba_jax._inputs.names import listing
from fwba_jax._io.grid import plain
from fwba_jax._io.options import MISSING, Layout

_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def label_key(value: Any) -> Any:
    """Normalize a label for comparison: "Yes " and "yes." give "yes"; "1.0" and "TRUE" give 1."""
    text = plain(value.decode() if isinstance(value, bytes) else value)
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"[+-]?\d+([.,]0*)?", text):
        return int(re.split("[.,]", text)[0])
    is_number = re.fullmatch(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", text)
    number = float(text.replace(",", ".")) if is_number else math.nan
    if math.isfinite(number):
        return int(number) if number.is_integer() else number
    return unicodedata.normalize("NFKC", text).removesuffix(".") or text


def exact_key(value: Any) -> str:
    text = value.decode() if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


def labels(*columns: np.ndarray, missing: Collection[str], exact: bool = False) -> list[np.ndarray]:
    """Rewrite columns of labels with each label's commonest spelling, and None where missing."""
    absent, cleaned = {"", *map(label_key, missing)}, []
    spelling: dict[Any, Any] = {}
    for column in columns:
        codes, values = pd.factorize(column)
        keys = [exact_key(value) if exact else label_key(value) for value in values]
        for place in np.argsort(-np.bincount(codes[codes >= 0]), stable=True):
            key, text = keys[place], exact_key(values[place])
            gone = (label_key(key) if exact else key) in absent
            spelling.setdefault(key, None if gone else text if isinstance(key, str) else key)
        cleaned.append(np.array([spelling[key] for key in keys] + [None], "O")[codes])
    return cleaned


def read_labels(
    columns: Mapping[str, np.ndarray], layout: Layout, notes: list[str]
) -> list[np.ndarray]:
    """Unify spellings and missing values in label columns (true labels first); note each guess."""
    written = {
        name: [exact_key(v) for v in pd.factorize(column)[1] if isinstance(v, str | bytes)]
        for name, column in columns.items()
    }
    first, missing, exact, guesses = next(iter(columns)), layout.missing, layout.exact_labels, []
    if missing == MISSING and _na_is_a_label(list(written.values())):
        missing = tuple(marker for marker in missing if marker != "NA")
        guesses.append(
            f"In {first!r}, 'NA' was read as a label, like the other capitals. If it marks "
            "missing values, pass --missing NA."
        )
    markers = set(map(label_key, missing)) - {""}
    for name, texts in written.items():
        if found := [text for text in texts if label_key(text) in markers]:
            guesses.append(
                f"In {name!r}, {listing(found, 8)} was read as missing. If it is a label, pass "
                "--missing with the markers that you do use, or with ''."
            )
    if not exact and (number := _number_in_doubt([*chain(*written.values())], layout.decimal)):
        mark = number[-4]
        exact = mark != (layout.decimal or ".")
        guesses.append(
            f"Labels such as {number!r} were kept as written. If {mark!r} is their decimal mark, "
            f"pass --decimal {mark}"
            if exact
            else f"The label {number!r} was read as {label_key(number)}. If its point marks "
            "thousands, pass --exact-labels."
        )
    if not exact and (codes := next(filter(_are_codes, _spellings(written[first])), None)):
        exact = True
        guesses.append(f"In {first!r}, {listing(codes, 4)} were read as different codes.")
    merged = [s for s in _spellings(chain(*written.values())) if label_key(s[0]) not in markers]
    if merged and not exact:
        shown = "; ".join(" and ".join(map(repr, same[:4])) for same in merged[:6])
        more = f"; and {len(merged) - 6:,} more" * (len(merged) > 6)
        guesses.append(
            f"Read as one label: {shown}{more}. To keep them apart, pass --exact-labels."
        )
    notes += map(Caution, guesses)
    return labels(*columns.values(), missing=missing, exact=exact)


def match_label(typed: str, classes: Sequence[Any]) -> Any:
    """Return the one class that the text `typed` is a spelling of, or else the text itself."""
    return match_labels([typed], classes)[0]


def match_labels(texts: Sequence[Any], classes: Sequence[Any]) -> list[Any]:
    """Replace each text by the one class that it is a spelling of; leave any other as it is."""
    exact, loose = defaultdict(list), defaultdict(list)
    for label in classes:
        exact[exact_key(label)].append(label)
        loose[label_key(label)].append(label)
    found = ((text, exact.get(exact_key(text)) or loose[label_key(text)]) for text in texts)
    return [same[0] if len(same) == 1 else text for text, same in found]


def _spellings(texts: Iterable[str]) -> list[list[str]]:
    """A list of spellings for each label that is written in more than one way."""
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
    """Whether spellings of one number are really different codes, as 250.1 and 250.10 are."""
    key = label_key(same[0])
    if isinstance(key, str | bool) or not all(re.fullmatch(r"[\d.,]+", text) for text in same):
        return False
    digits = {
        re.split("[.,]", t)[0] if isinstance(key, int) else re.sub("[.,]", "", t) for t in same
    }
    return len(digits) > 1 and not any(text[0] in ".," for text in same)


def _na_is_a_label(written: list[list[str]]) -> bool:
    """Whether "NA" in the label columns is a class (North America, say), not a missing value.

    It is if the other true labels are capitals such as EU, and the model predicts "NA" too.
    """
    others = {text for text in written[0] if label_key(text) not in {"", *map(label_key, MISSING)}}
    capitals = all(re.fullmatch("[A-Z]{2,5}", text) for text in others)
    answers = others <= {"YES", "NO", "TRUE", "FALSE", "POS", "NEG", "MALE"}
    return capitals and not answers and all("NA" in texts for texts in written[:2])
