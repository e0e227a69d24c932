"""Data that is derived from other data: with equal spreads, or with a visible protected group."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

import fwba_jax

_ROWS_FOR_MEANS, _TEST_ROWS = 40_000, 4000


def with_equal_spreads(data: Any) -> Any:
    """Return a version of the two-class distribution `data` with the same noise in both classes.

    Every row gets a random new label, and is shifted from its old class's mean to its new one's.
    So the class means are kept.
    """
    from fwba_jax.distributions import Resampled, Sampler  # which imports JAX

    if not isinstance(data, Resampled):
        return Sampler(_Relabeled(data), test_rows=_TEST_ROWS)
    labels = np.random.default_rng(0).permutation(data.y)
    X = _move_rows(data.X, data.y, labels, _gap(data.X, data.y))
    return Resampled(X, labels, prior=data.prior)


@dataclass(frozen=True)
class _Relabeled:
    """Samples `data`, relabels rows at random, and shifts each to its new class's mean."""

    data: Any

    def __call__(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        X, y = fwba_jax.sample(self.data, n, seed=int(rng.integers(2**63)))
        labels = rng.random(n) < 0.5
        return _move_rows(X, y, labels, _estimate_gap(self.data)), labels


@cache
def _estimate_gap(data: Any) -> np.ndarray:
    parts = range(_ROWS_FOR_MEANS // _TEST_ROWS)
    return np.mean([_gap(*fwba_jax.sample(data, _TEST_ROWS, run=run)) for run in parts], axis=0)


def _gap(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the mean row of class 1 less that of class 0."""
    return X[y].mean(axis=0) - X[~y].mean(axis=0)


def _move_rows(X: np.ndarray, old: np.ndarray, new: np.ndarray, gap: np.ndarray) -> np.ndarray:
    return X + np.outer(new.astype(X.dtype) - old, gap)


def mark_images(
    images: "fwba_jax.datasets.Dataset",
    marks: "fwba_jax.datasets.Dataset",
    blend: float | None,
    share: float,
) -> tuple[np.ndarray, ...]:
    """Assign images to a protected group that correlates with their class, and make it visible.

    This follows Hall et al. (2022). The group gets `share` of class 1 and 1 - `share` of class 0.
    Each image is blended, at weight `blend`, with an image of `marks`: one of class 1 in the group,
    and one of class 0 outside it. With `blend` None the group's images are inverted instead.

    Returns the marked images, their classes, and whether each is in the group.
    """
    rng, y = np.random.default_rng(0), images.y
    in_group = np.zeros(len(y), bool)
    for rows, part in ((np.flatnonzero(y), share), (np.flatnonzero(~y), 1 - share)):
        in_group[rng.permutation(rows)[: round(part * len(rows))]] = True
    if blend is None:
        return np.where(in_group[:, None], 1 - images.X, images.X), y, in_group
    partner = np.zeros(len(y), int)
    for side in (False, True):
        # A mark is used twice only if there are too few, which in Fashion-MNIST there are not.
        own = rng.permutation(np.flatnonzero(marks.y == side))
        partner[in_group == side] = np.resize(own, np.sum(in_group == side))
    return (1 - blend) * images.X + blend * marks.X[partner], y, in_group
