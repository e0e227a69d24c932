"""Simulate, predict and remove feature-wise bias amplification."""

from importlib import import_module
from types import ModuleType

from fwba_jax import losses, metrics, rules
from fwba_jax._audit.api import audit, audit_predictions
from fwba_jax._audit.result import Audit
from fwba_jax._fit import fit
from fwba_jax._model import LinearModel
from fwba_jax._simulate import sample, simulate

__all__ = [
    "Audit",
    "LinearModel",
    "audit",
    "audit_predictions",
    "datasets",
    "estimators",
    "fit",
    "losses",
    "metrics",
    "networks",
    "rules",
    "sample",
    "simulate",
]


def __getattr__(name: str) -> ModuleType:
    """These modules bring in more libraries, so they are imported when first used."""
    if name in ("datasets", "estimators", "networks"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
