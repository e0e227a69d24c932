"""Make any classifier's predicted shares those of a prior, from its scores alone."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from fwba_jax._correction.folds import stratified_folds
from fwba_jax._correction.offsets import ByClass, ByRow, Scores, balancing_offsets, total_variation
from fwba_jax._correction.threshold import balancing_threshold
from fwba_jax._inputs.checks import Mistake, check_share
from fwba_jax._inputs.labels import check_aligned, encode
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.scores import as_columns, by_class
from fwba_jax._inputs.weights import rows_stood_for

Codes = Int[np.ndarray, " n"]

_MOST_CLASSES = 5000


def match_prior(logits: Any, *, prior: Any = None, y: Any = None) -> ByClass:
    """An offset for each class, so that `(logits + offsets).argmax(1)` has the prior's shares.

    Args:
        logits: A column for each class, of rows that the model was not trained on; or for two
            classes, class 1's log-odds. Take the log of probabilities first: -inf is allowed.
        prior: The classes' shares: a list, a mapping from the columns, "uniform", or class 1's.
            Without `y`, it is your claim about these very rows.
        y: The true classes, as positions or as a data frame's column names. Alone, they give the
            prior. With `prior`, the rows are first weighted to it.

    The first offset is 0. A warning says if ties, or zero probabilities, keep the shares off.

    >>> logits = np.array([[3.0, 0.0], [2.0, 0.0], [1.0, 0.0], [0.5, 0.0]])
    >>> (logits + match_prior(logits, prior="uniform")).argmax(axis=1).tolist()
    [0, 0, 1, 1]
    """
    if prior is None and y is None:
        raise Mistake("Give the prior to match, such as prior='uniform', or the true labels y.")
    scores = by_class(as_columns(logits, "logits"))
    if bad := np.count_nonzero(~np.isfinite(scores.max(axis=1))):
        raise Mistake(f"In {bad:,} rows, logits are missing, or have no finite largest value.")
    check_aligned(logits=logits, y=y)
    named = isinstance(logits, pd.DataFrame) and logits.shape[1] > 1
    classes = logits.columns.tolist() if named else list(range(scores.shape[1]))
    codes = None if y is None else _positions(y, classes)
    shares = None if prior is None else class_shares(prior, classes, "prior")
    offsets, missed = matched(scores, codes, shares, classes)
    if missed:
        warnings.warn(missed, stacklevel=2)
    return offsets


def matched(
    scores: Scores,
    codes: Codes | None,
    shares: ByClass | None,
    classes: Any,
    weight: ByRow | None = None,
) -> tuple[ByClass, str]:
    """The offsets, and if they leave the shares further off than chance would, a sentence on it."""
    if len(classes) > _MOST_CLASSES:
        raise Mistake(f"There are {len(classes):,} classes; the limit is {_MOST_CLASSES:,}.")
    weight = np.ones(len(scores)) if weight is None else weight
    rows, finite = rows_stood_for(weight), _floored(scores)
    if codes is not None:
        weight, shares = weighted_to(shares, codes, weight, classes)
    assert shares is not None
    threshold = np.nan
    if codes is not None and len(classes) == 2:
        lead = finite[:, 1] - finite[:, 0]
        threshold = float(balancing_threshold(lead, codes == 1, weight, _rows=rows))
    if np.isnan(threshold):
        offsets = balancing_offsets(finite, shares, weight, rows)
    else:
        offsets = np.array([0, -threshold])
    offsets = offsets - offsets[0]
    miss = total_variation(scores, offsets, shares, weight)
    if miss <= 0.01 + 0.5 * np.sqrt(len(classes) * (weight @ weight)) / weight.sum():
        return offsets, ""
    return offsets, (
        f"The predicted shares are still {100 * miss:.1f} points from the prior, in total "
        "variation. Offsets cannot part rows whose scores are tied, or lift a probability of zero."
    )


def weighted_to(
    shares: ByClass | None, codes: Codes, weight: ByRow, classes: Sequence[Any]
) -> tuple[ByRow, ByClass]:
    """Weights that give the classes these shares, by default the ones that they have."""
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
    """A share for each class, from any of the ways to give a prior."""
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


def held_out_choices(scores: Scores, codes: Codes, weight: ByRow, shares: Any = None) -> Codes:
    """Each row's class, by offsets that match the other four fifths of the rows to their labels."""
    chosen = scores.argmax(axis=1)
    for held_out in stratified_folds(codes, None, 5, 1, np.random.default_rng(0)):
        seen, own = np.unique(codes[~held_out], return_inverse=True)
        if len(seen) > 1:
            wanted = None if shares is None else shares[seen] / shares[seen].sum()
            found = matched(scores[np.ix_(~held_out, seen)], own, wanted, seen, weight[~held_out])[
                0
            ]
            offsets = np.full(scores.shape[1], np.median(found))  # for a class with no other row
            offsets[seen] = found
            chosen[held_out] = (scores[held_out] + offsets).argmax(axis=1)
    return chosen


def _floored(scores: Scores) -> Scores:
    """With minus infinity so far down that no offset lifts it, unless nothing else will do."""
    if np.isfinite(scores.min()):
        return scores
    least = scores.min(where=np.isfinite(scores), initial=np.inf)
    return np.maximum(scores, least - 3 * (scores.max() - least) - 1)


def _positions(y: Any, classes: list[Any]) -> Codes:
    codes, names = encode("y", y)
    if missing := np.count_nonzero(codes < 0):
        raise Mistake(f"y has {missing:,} missing labels; drop their rows.")
    for known in (classes, range(len(classes))):
        if all(name in known for name in names):
            return np.array([known.index(name) for name in names])[codes]
    raise Mistake(
        f"y must hold the columns of logits, {listing(classes, 10)}; it has {listing(names, 10)}. "
        "To use labels of your own, pass logits as a data frame with those columns."
    )
