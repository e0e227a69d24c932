"""The wanted shares of the classes, and the offsets that make the predictions have them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._correction.offsets import balancing_offsets
from fwba_jax._correction.threshold import balancing_threshold
from fwba_jax._inputs.checks import Mistake, check_share
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import ByClass, Codes, Scores
from fwba_jax._inputs.weights import ByRow, effective_rows
from fwba_jax.metrics._table import total_variation

_MOST_CLASSES = 5000


def too_few_rows(rows: int, classes: int) -> str:
    """A message, if there are too few unlabeled rows to force a class prior on them; else ""."""
    if rows >= (least := max(20, 3 * classes)):
        return ""
    return (
        f"The predicted shares cannot be forced on too few rows: there are {rows:,}, and "
        f"{classes:,} classes need at least {least:,}. So few need not have the prior's shares, "
        "and confident scores would be overruled. Fit to more rows, and apply those offsets."
    )


def matching_offsets(
    logits: Scores, codes: Codes | None, shares: ByClass, weight: ByRow, rows: float, **hints: Any
) -> ByClass:
    """Fit class offsets, the first of them 0, so that finite logits predict the class `shares`.

    `codes` are the true classes, if known, and `rows` is the sample size that the weights stand
    for. `hints` are the `start` and `progress` of `balancing_offsets`.
    """
    if len(shares) > _MOST_CLASSES:
        raise Mistake(f"There are {len(shares):,} classes; the limit is {_MOST_CLASSES:,}.")
    if codes is not None and len(shares) == 2:
        threshold = balancing_threshold(logits[:, 1] - logits[:, 0], codes == 1, weight, _rows=rows)
        if not np.isnan(threshold):
            return np.array([0, -threshold])
    offsets = balancing_offsets(logits, shares, weight, rows, **hints)
    return offsets - offsets[0]


def shares_of(codes: Codes, weight: ByRow, classes: int) -> ByClass:
    return np.bincount(codes, weight, classes) / weight.sum()


def shortfall(predicted: ByClass, shares: ByClass, weight: ByRow, of: str = "") -> tuple[str, ...]:
    """A warning, if the predicted class shares miss the target `shares` by more than chance."""
    miss = total_variation(predicted - shares)
    if miss <= 0.01 + 0.5 * np.sqrt(len(shares) / effective_rows(weight)):
        return ()
    return (
        f"The predicted shares{of} are still {100 * miss:.1f} points from the prior, in total "
        "variation. Offsets cannot part rows whose scores are tied, or lift a probability of zero.",
    )


def weighted_to(
    shares: ByClass | None, codes: Codes | None, weight: ByRow, classes: Sequence[Any]
) -> tuple[ByRow, ByClass]:
    """Reweight rows so that their labels have the class `shares`; return the weights and shares.

    With no `shares`, the weights are unchanged and the labels' own shares are returned.
    """
    if codes is None:
        return weight, np.asarray(shares)
    found = np.bincount(codes, weight, len(classes))
    if absent := [name for name, total in zip(classes, found, strict=True) if not total]:
        raise Mistake(
            f"No labeled row is of the class {listing(absent, 10)}. Add rows of each class, or "
            "match a prior without labels."
        )
    if shares is None:
        return weight, found / found.sum()
    return weight * (shares * found.sum() / found)[codes], shares


def class_shares(prior: Any, classes: Sequence[Any], name: str) -> ByClass:
    """Parse a prior ("uniform", a list, a mapping or class 1's share) into a share per class."""
    if isinstance(prior, str) and prior.strip().lower() == "uniform":
        return np.full(len(classes), 1 / len(classes))
    if isinstance(prior, Mapping | pd.Series):
        if set(prior.keys()) != set(classes):
            raise Mistake(
                f"{name} must have a share for each of {listing(classes)}; it has "
                f"{listing(prior.keys())}."
            )
        prior = [prior[label] for label in classes]
    check_share(name, prior)
    shares = np.asarray(prior, float)
    if shares.size == 1 and len(classes) == 2:
        return np.array([1 - shares.item(), shares.item()])
    if shares.shape != (len(classes),):
        raise Mistake(
            f"{name} must be 'uniform', or a share for each of the {len(classes):,} classes; "
            f"got {shares.size:,}."
        )
    if abs(shares.sum() - 1) > 0.0101:  # as three times 0.33 is
        raise Mistake(f"The shares in {name} must add up to 1; they add up to {shares.sum():.4g}.")
    return shares / shares.sum()
