"""Users' scores, which may be probabilities or logits, as logits with a column for each class."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake

Scores = Float[np.ndarray, "n classes"]
Kind = Literal["probabilities", "logits"]


def as_columns(scores: Any, name: str) -> Float[np.ndarray, "n columns"]:
    try:
        values = np.asarray(scores)
        values = values if values.dtype == np.float32 else values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise Mistake(f"{name} must be numbers: {error}") from None
    if values.ndim not in (1, 2) or not values.size:
        raise Mistake(f"{name} must have shape (rows, classes) or (rows,); got {values.shape}.")
    return values.reshape(len(values), -1)


def by_class(logits: Float[np.ndarray, "n columns"]) -> Scores:
    """One column is class 1's log-odds, which may be infinite."""
    return np.minimum(0, np.hstack([-logits, logits])) if logits.shape[1] == 1 else logits


def kind_of(values: Float[np.ndarray, "n columns"]) -> Kind:
    """Probabilities are between 0 and 1, or are percentages that add up."""
    known = values[~np.isnan(values).any(axis=1)] if np.isnan(values.min()) else values
    if known.min(initial=0) < 0:
        return "logits"
    percent = known.shape[1] > 1 and np.allclose(known.sum(axis=1), 100, atol=2)
    return "probabilities" if percent or known.max(initial=0) <= 1 + 1e-6 else "logits"


def as_logits(values: Float[np.ndarray, "n columns"], kind: Kind) -> Scores:
    """A probability of zero is minus infinity."""
    if kind == "logits":
        return by_class(values)
    values = np.hstack([np.maximum(1 - values, 0), values]) if values.shape[1] == 1 else values
    total = values.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.log(values / np.where(total > 0, total, 1))


def floor_of(*scores: Scores) -> float:
    """What a probability of zero counts as: half of the least one that was seen."""
    return float(min(np.min(s, where=np.isfinite(s), initial=0) for s in scores) - np.log(2))
