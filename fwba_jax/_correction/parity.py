"""Feature parity (Leino et al., ICLR 2019)."""

import numpy as np
from jaxtyping import Bool, Float


def parity_mask(influence: Float[np.ndarray, "*batch d"]) -> Bool[np.ndarray, "*batch d"]:
    """Mask the weakest features of the commoner sign, until as many are positive as negative.

    True marks a feature to keep. Among ties, later features are dropped first. If all have one
    sign, none is kept.
    """
    order = np.argsort(-np.abs(influence), axis=-1, stable=True)
    signs = np.sign(np.take_along_axis(influence, order, axis=-1))
    up, down = np.cumsum(signs > 0, axis=-1), np.cumsum(signs < 0, axis=-1)
    rank = np.select([signs > 0, signs < 0], [up, down], 0)
    mask = np.empty(influence.shape, bool)
    np.put_along_axis(mask, order, rank <= np.minimum(up, down)[..., -1:], axis=-1)
    return mask
