"""The table P[group, true, predicted] of a classifier's behavior, and what follows from it."""

from typing import Any

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "*batch groups true predicted"]


def read_table(table: Table, group: int | None = None, label: int | None = None) -> dict[str, Any]:
    """Compute a class's bias, share and recall, and the accuracy, from P[group, true, predicted].

    `label` and `group` are indexes. Bias is the predicted share less the true share. With no group
    they are over all rows. With no label they are of class 1; or if there are more than two
    classes, the bias is the total variation, and there is no share or recall.
    """
    with np.errstate(invalid="ignore"):  # NaN for a group or a class with no rows
        joint = table.sum(axis=-3) if group is None else table[..., group, :, :]
        joint = joint if group is None else joint / joint.sum(axis=(-2, -1), keepdims=True)
        # Working from the errors alone keeps very small ones accurate.
        errors = joint * (1 - np.eye(joint.shape[-1]))
        bias, accuracy = errors.sum(axis=-2) - errors.sum(axis=-1), 1 - errors.sum(axis=(-2, -1))
        if label is None and joint.shape[-1] > 2:
            none = np.nan * accuracy
            return {
                "bias": total_variation(bias),
                "accuracy": accuracy,
                "share": none,
                "recall": none,
            }
        label = 1 if label is None else label
        share = joint[..., label, :].sum(axis=-1)
        recall = joint[..., label, label] / share
    return {"bias": bias.take(label, -1), "accuracy": accuracy, "share": share, "recall": recall}


def total_variation(bias: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch"]:
    """The share of predictions that must change for each class to be predicted at its true rate.

    `bias` is each class's predicted share less its true share.

    >>> float(total_variation([0.25, -0.25, 0.0]))
    0.25
    """
    return np.abs(np.asarray(bias)).sum(axis=-1) / 2
