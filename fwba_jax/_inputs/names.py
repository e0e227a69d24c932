"""Look up the names that users type, and name their values in tables and messages."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from functools import partial
from typing import TypeVar

from fwba_jax._inputs.checks import Mistake

T = TypeVar("T")

_LONGEST = 100


class UnknownName(Mistake):
    """A name that is not among the choices."""


def look_up(kind: str, name: object, table: Mapping[str, T]) -> T:
    """`table[name]`, or an error that suggests the nearest name and lists the choices."""
    if isinstance(name, str) and name in table:
        return table[name]
    lowered = {choice.casefold(): choice for choice in table}
    nearest = get_close_matches(str(name).casefold(), lowered, n=1)
    hint = f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
    raise UnknownName(f"There is no {kind} {name!r}.{hint} The choices are {listing(table)}.")


def listing(items: Iterable[object], most: int = 40) -> str:
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def respelled(name: str, choices: Iterable[str]) -> str:
    """The choice that matches `name` apart from case and punctuation, or else `name` itself."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    return next((choice for choice in choices if letters(choice) == letters(name)), name)


def name_of(value: object) -> str:
    """A short label for a user's function, model or other value, to show in a table."""
    for name in (value, getattr(value, "name", None), getattr(value, "__name__", None)):
        if isinstance(name, str):
            return name
    if isinstance(value, partial):
        kind, settings = name_of(value.func), [*map(name_of, value.args)]
        settings += [f"{key}={name_of(setting)}" for key, setting in value.keywords.items()]
    elif is_dataclass(value):
        kind = type(value).__name__
        given = [f.name for f in fields(value) if getattr(value, f.name) is not f.default]
        settings = [f"{key}={name_of(getattr(value, key))}" for key in given]
    else:  # an address differs from run to run, and scikit-learn folds long lines
        return " ".join(without_addresses(repr(value)).split())[:_LONGEST]
    return f"{kind}({', '.join(settings)})"[:_LONGEST]


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)
