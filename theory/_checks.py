"""Argument checks whose messages say what was given and what was expected."""

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike


class NoPrediction(ValueError):
    """The theory does not cover this request, or its equations could not be solved."""


def check_count(name: str, value: object, *, least: int = 0, most: int = 10**12) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}.")


def check_finite(name: str, value: object) -> None:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number; got {value!r}.")


def check_positive(name: str, value: float, *, or_zero: bool = False) -> None:
    check_finite(name, value)
    if value < 0 or (value == 0 and not or_zero):
        raise ValueError(f"{name} must be {'0 or more' if or_zero else 'above 0'}; got {value}.")


def check_share(name: str, value: ArrayLike) -> None:
    shares = np.asarray(value)
    if shares.dtype.kind not in "iuf" or not np.all((shares > 0) & (shares < 1)):
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {value!r}.")
