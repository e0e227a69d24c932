"""The table P[group, true, predicted] of a classifier's behavior, and what follows from it."""

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "*batch groups true predicted"]


def count_table(
    truth: np.ndarray,
    guess: np.ndarray,
    classes: int,
    groups: np.ndarray | None = None,
    weight: np.ndarray | None = None,
) -> Table:
    """The share of the rows in each cell, from integer codes. Without `groups` there is one."""
    groups = np.zeros_like(truth) if groups is None else groups
    shape = (groups.max() + 1, classes, classes)
    cells = np.bincount(np.ravel_multi_index((groups, truth, guess), shape), weight, np.prod(shape))
    return cells.reshape(shape) / cells.sum()


def class_bias(table: Table) -> Float[np.ndarray, "*batch classes"]:
    """Each class's predicted share less its true share, over all the groups."""
    return (table.sum(axis=-2) - table.sum(axis=-1)).sum(axis=-2)


def group_bias(table: Table) -> Float[np.ndarray, "*batch groups classes"]:
    """Each class's bias within each group; NaN for an empty group."""
    with np.errstate(invalid="ignore"):
        return (table.sum(axis=-2) - table.sum(axis=-1)) / table.sum(axis=(-2, -1))[..., None]


def accuracy(table: Table) -> Float[np.ndarray, "*batch"]:
    return np.einsum("...gkk->...", table)


def recall(table: Table) -> Float[np.ndarray, "*batch groups classes"]:
    """The share of each group's rows of each class that are found; NaN where there are none."""
    with np.errstate(invalid="ignore"):
        return np.einsum("...kk->...k", table) / table.sum(axis=-1)


def total_variation(bias: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch"]:
    """The share of predictions that must change for each class to be predicted at its true rate.

    `bias` is each class's predicted share less its true share.

    >>> float(total_variation([0.25, -0.25, 0.0]))
    0.25
    """
    return np.abs(np.asarray(bias)).sum(axis=-1) / 2
