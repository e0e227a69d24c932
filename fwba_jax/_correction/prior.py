"""Earlier names, until the commands use `Correction`."""

from typing import Any

from fwba_jax._correction.correction import Correction, match_prior
from fwba_jax._correction.held_out import held_out_choices
from fwba_jax._correction.shares import class_shares, weighted_to

__all__ = ["class_shares", "held_out_choices", "match_prior", "matched", "weighted_to"]


def matched(scores: Any, codes: Any, shares: Any, classes: Any, weight: Any = None) -> Any:
    found = Correction._from_logits(scores, classes, codes=codes, shares=shares, weight=weight)
    return found.offsets, "".join(found.caveats)
