"""Images with a protected group that can be made easy or hard to see, after Hall et al. (2022)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax.datasets import Dataset


class MarkedImages(NamedTuple):
    X: Float[np.ndarray, "n pixels"]
    y: Bool[np.ndarray, " n"]
    in_group: Bool[np.ndarray, " n"]


def mark_images(images: Dataset, marks: Dataset, blend: float | None, share: float) -> MarkedImages:
    """Assign images to a protected group that correlates with their class, and make it visible.

    The group gets `share` of class 1 and 1 - `share` of class 0. Each image is blended, at weight
    `blend`, with an image of `marks`: one of class 1 in the group, and one of class 0 outside it.
    With `blend` None the group's images are inverted instead.
    """
    rng, y = np.random.default_rng(0), images.y
    in_group = np.zeros(len(y), bool)
    for rows, part in ((np.flatnonzero(y), share), (np.flatnonzero(~y), 1 - share)):
        in_group[rng.permutation(rows)[: round(part * len(rows))]] = True
    if blend is None:
        return MarkedImages(np.where(in_group[:, None], 1 - images.X, images.X), y, in_group)
    partner = np.zeros(len(y), int)
    for side in (False, True):
        # A mark is used twice only if there are too few, which in Fashion-MNIST there are not.
        own = rng.permutation(np.flatnonzero(marks.y == side))
        partner[in_group == side] = np.resize(own, np.sum(in_group == side))
    return MarkedImages((1 - blend) * images.X + blend * marks.X[partner], y, in_group)
