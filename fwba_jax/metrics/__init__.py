"""Bias amplification of a set of predictions. Labels may be anything; what is undefined is NaN."""

from fwba_jax._model import asymmetry
from fwba_jax.metrics._amplification import (
    bias_amplification,
    class_amplification,
    directional_bias_amplification,
    group_amplification,
)
from fwba_jax.metrics._table import total_variation

__all__ = [
    "asymmetry",
    "bias_amplification",
    "class_amplification",
    "directional_bias_amplification",
    "group_amplification",
    "total_variation",
]
