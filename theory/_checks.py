"""The errors for a user's mistakes, and checks that say what was given and what was expected."""

import math
import sys
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

SKIPPED = "Skipped, since the prediction takes over about two seconds; slow=True asks for it."


class Mistake(ValueError):
    """An error in the user's input. Commands print its message; other errors keep a traceback."""

    def __str__(self) -> str:
        return shorten(super().__str__(), 1500)  # it may quote a user's cell, of any length


def shorten(text: str, most: int = 60) -> str:
    """Cut the middle out of a text of more than `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[1 - most // 2 :]}"


class NoPrediction(Mistake):
    """The theory does not cover this request, or its equations could not be solved."""


def check_count(name: str, value: object, *, least: int = 0, most: int = 10**12) -> None:
    whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not whole or not least <= value <= most:  # type: ignore[operator]
        raise Mistake(
            f"{name} must be a whole number from {least} to {most:,}; got {_describe(value)}."
        )


def check_finite(name: str, value: object) -> None:
    if not isinstance(value, float | int | Real) or _overflows(value) or not math.isfinite(value):
        raise Mistake(f"{name} must be a finite number; got {_describe(value)}.")


def check_positive(name: str, value: float, *, or_zero: bool = False) -> None:
    check_finite(name, value)
    if value < 0 or (value == 0 and not or_zero):
        raise Mistake(f"{name} must be {'0 or more' if or_zero else 'above 0'}; got {value}.")


def check_share(name: str, value: ArrayLike) -> None:
    shares = np.asarray(value)
    if shares.dtype.kind not in "iuf" or not np.all((shares > 0) & (shares < 1)):
        raise Mistake(f"{name} must lie strictly between 0 and 1; got {_describe(value)}.")


def _overflows(value: object) -> bool:
    return isinstance(value, int) and abs(value) > sys.float_info.max


def _describe(value: object) -> str:
    return "a number of over 300 digits" if _overflows(value) else f"{value!r:.200}"
