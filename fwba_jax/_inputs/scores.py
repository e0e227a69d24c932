"""Scores of any kind as logits, with a column for each class."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

from fwba_jax._inputs.checks import Mistake

Scores = Float[np.ndarray, "n classes"]
Columns = Float[np.ndarray, "n columns"]
ByClass = Float[np.ndarray, " classes"]
Codes = Int[np.ndarray, " n"]
Kind = Literal["probabilities", "logits", "log-probabilities", "losses"]


def as_columns(scores: Any, name: str) -> Columns:
    """Convert scores to a matrix of floats, with one column if they are a vector."""
    try:
        values = np.asarray(scores)
        values = values if values.dtype == np.float32 else values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise Mistake(f"{name} must be numbers: {error}") from None
    if values.ndim not in (1, 2) or not values.size:
        raise Mistake(f"{name} must have shape (rows, classes) or (rows,); got {values.shape}.")
    return values.reshape(len(values), -1)


def as_logits(values: Columns, kind: Kind) -> Scores:
    """Convert scores to a logit per class, -inf for probability zero. One column scores class 1."""
    if kind == "losses":
        return as_logits(-values, "log-probabilities")
    if values.shape[1] > 1 and kind != "probabilities":
        return values
    if kind == "logits":
        return np.minimum(0, np.hstack([-values, values]))
    with np.errstate(divide="ignore"):
        if kind == "log-probabilities":
            return np.hstack([np.log(-np.expm1(np.minimum(values, 0))), values])
        values = np.hstack([np.maximum(1 - values, 0), values]) if values.shape[1] == 1 else values
        total = values.sum(axis=1, keepdims=True)
        shares = values / np.where(total > 0, total, 1)
        return np.log(shares, out=shares)


def complete_logits(values: Columns, kind: Kind, name: str = "scores") -> Scores:
    """Convert scores to a logit per class, raising if a row lacks a score or a finite maximum."""
    logits = as_logits(values, kind)
    if bad := np.count_nonzero(~np.isfinite(logits.max(axis=1))):
        raise Mistake(f"In {bad:,} rows, {name} are missing, or have no finite largest value.")
    return logits


def floor_of(*scores: Scores) -> float:
    """A finite logit to stand in for probability zero: that of half the least probability seen."""
    return float(min(np.min(s, where=np.isfinite(s), initial=0) for s in scores) - np.log(2))


def floored(logits: Scores, floor: float) -> Scores:
    """The logits with `floor` in place of -inf. They are copied only if that changes them."""
    return np.where(zero, floor, logits) if (zero := logits == -np.inf).any() else logits
