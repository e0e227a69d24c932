"""Estimators that an earlier release pickled look for their `Calibration` in this module."""

from fwba_jax._correction.calibration import Calibration

__all__ = ["Calibration"]
