"""Simulate, predict and remove feature-wise bias amplification."""

from typing import TYPE_CHECKING

from fwba_jax._runtime.lazy import on_first_use

_MODULES = (
    *("datasets", "distributions", "estimators", "losses"),
    *("metrics", "mitigations", "networks", "rules"),
)
_HOMES = {
    "Audit": "_audit.result",
    "Cell": "_simulation.cell",
    "LinearModel": "_model",
    "audit": "_audit.api",
    "audit_predictions": "_audit.api",
    "fit": "_simulation.fit",
    "match_prior": "mitigations._prior",
    "plan": "_simulation.plan",
    "predict": "_simulation.predict",
    "sample": "_simulation.simulate",
    "simulate": "_simulation.simulate",
} | {name: name for name in _MODULES}

if TYPE_CHECKING:
    from fwba_jax import (
        datasets,
        distributions,
        estimators,
        losses,
        metrics,
        mitigations,
        networks,
        rules,
    )
    from fwba_jax._audit.api import audit, audit_predictions
    from fwba_jax._audit.result import Audit
    from fwba_jax._model import LinearModel
    from fwba_jax._simulation.cell import Cell
    from fwba_jax._simulation.fit import fit
    from fwba_jax._simulation.plan import plan
    from fwba_jax._simulation.predict import predict
    from fwba_jax._simulation.simulate import sample, simulate
    from fwba_jax.mitigations._prior import match_prior
else:
    __getattr__ = on_first_use(__name__, _HOMES)

__all__ = [
    "Audit",
    "Cell",
    "LinearModel",
    "audit",
    "audit_predictions",
    "datasets",
    "distributions",
    "estimators",
    "fit",
    "losses",
    "match_prior",
    "metrics",
    "mitigations",
    "networks",
    "plan",
    "predict",
    "rules",
    "sample",
    "simulate",
]


def __dir__() -> list[str]:
    return __all__
