"""Mitigations as values, and the algorithms that the sweeps, networks and estimators share."""

from typing import TYPE_CHECKING

from fwba_jax._runtime.lazy import on_first_use
from fwba_jax.mitigations._threshold import balancing_threshold

if TYPE_CHECKING:
    from fwba_jax.mitigations._named import MITIGATIONS
    from fwba_jax.mitigations._task import Mitigation, Task
else:
    __getattr__ = on_first_use(
        __name__, {"MITIGATIONS": "_named", "Mitigation": "_task", "Task": "_task"}
    )

__all__ = ["MITIGATIONS", "Mitigation", "Task", "balancing_threshold"]
