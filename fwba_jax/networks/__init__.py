"""Influence, feature parity and experts inside a network."""

from fwba_jax.networks._cut import Cut
from fwba_jax.networks._saved import load_saved

__all__ = ["Cut", "load_saved"]
