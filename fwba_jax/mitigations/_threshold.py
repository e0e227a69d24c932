"""The public home of `balancing_threshold`."""

from fwba_jax._correction.threshold import balancing_threshold

__all__ = ["balancing_threshold"]
