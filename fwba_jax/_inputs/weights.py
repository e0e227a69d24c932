"""Users' sample weights."""

from typing import Any

import numpy as np
from jaxtyping import Float

from fwba_jax._inputs.checks import Mistake

ByRow = Float[np.ndarray, " n"]


def as_weights(sample_weight: Any, n: int, name: str = "sample_weight") -> ByRow:
    """Check sample weights, and return one for each of `n` rows; all ones for None."""
    try:
        weight = np.array(1 if sample_weight is None else sample_weight, float)
    except (TypeError, ValueError) as error:
        raise Mistake(f"{name} must be numbers: {error}") from None
    if weight.shape not in ((), (n,)):
        raise Mistake(f"{name} must have a number for each of {n:,} rows; got {weight.shape}.")
    if bad := np.count_nonzero(~np.isfinite(weight) | (weight < 0)):
        raise Mistake(f"{name} is missing, infinite or negative in {bad:,} rows.")
    if not weight.any():
        raise Mistake(f"{name} is zero in every row; some weight must be above zero.")
    return weight + np.zeros(n)


def rows_stood_for(weight: Float[np.ndarray, "*runs n"]) -> Any:
    """The sample size that weights imply, as repeat counts where the lightest row occurs once."""
    return weight.sum(axis=-1) / np.where(weight > 0, weight, np.inf).min(axis=-1)


def effective_rows(weight: ByRow) -> float:
    """How many equally weighted rows would give a mean the same variance (Kish's sample size)."""
    return float(weight.sum() ** 2 / (weight @ weight))
