"""`match_prior`: a `Correction`'s offsets alone, for those who add them to their own logits."""

import warnings
from typing import Any

import numpy as np

from fwba_jax._correction.arguments import column_names, read_classes
from fwba_jax._correction.offsets import (
    best_class,
    class_shares,
    matching_offsets,
    shares_of,
    shortfall,
    too_few_rows,
    weighted_to,
)
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import check_aligned
from fwba_jax._inputs.names import listing
from fwba_jax._inputs.score_kinds import check_are_logits, read_scores
from fwba_jax._inputs.scores import (
    ByClass,
    Kind,
    as_columns,
    as_logits,
    check_complete,
    floor_of,
    floored,
    unpack_scores,
)


def match_prior(
    logits: Any, *, prior: Any = None, y: Any = None, kind: Kind | None = None
) -> ByClass:
    """An offset for each class, so that `(logits + offsets).argmax(1)` has the prior's shares.

    Args:
        logits: A column for each class, of rows that the model was not trained on; or for two
            classes, class 1's log-odds. -inf is allowed.
        prior: The classes' shares: a list, a mapping from the columns, "uniform", or class 1's.
            Without `y`, it is your claim about these very rows.
        y: The true classes, as positions or as a data frame's column names. Alone, they give the
            prior. With `prior`, the rows are first weighted to it.
        kind: What the scores are, if they are not plainly logits. The offsets are always for
            logits: add them to the log of "probabilities", or to minus "losses".

    The first offset is 0. A warning says if ties, or zero probabilities, keep the shares off.

    >>> logits = np.column_stack([np.linspace(0.5, 3, 40), np.zeros(40)])
    >>> np.bincount((logits + match_prior(logits, prior="uniform")).argmax(axis=1)).tolist()
    [20, 20]
    """
    values = as_columns(logits := unpack_scores(logits), "logits")
    # The caller adds the offsets to these very scores, so a blank among them cannot be filled.
    check_complete(as_logits(-values if kind == "losses" else values, "logits"))
    check_aligned(logits=logits, y=y)
    names = column_names(logits) if values.shape[1] > 1 else []
    classes, codes = read_classes(names, values.shape[1], y, prior)
    if not names and classes != list(range(len(classes))):
        raise Mistake(
            f"y must hold positions among the columns of logits; it has {listing(classes, 10)}. "
            "To use labels of your own, pass logits as a data frame with those columns."
        )
    if codes is not None and (codes.ndim > 1 or codes.min() < 0):
        raise Mistake("y must hold one label for each row, with none missing.")
    if names and isinstance(prior, dict) and set(prior) == set(names):
        prior = [prior[name] for name in names]
    shares = None if prior is None else class_shares(prior, classes, "prior")
    weight, shares = weighted_to(shares, codes, np.ones(len(values)), classes)
    if kind is None:
        check_are_logits(values, codes)
    reading = read_scores(values, kind or "logits")
    scores = check_complete(as_logits(reading.values, reading.kind))
    few = too_few_rows(len(scores), len(classes)) if codes is None else ""
    if few and len(scores) < 2 * len(classes):
        raise Mistake(few)
    offsets = matching_offsets(
        floored(scores, floor_of(scores)), codes, shares, weight, len(scores)
    )
    # The caller's logits have no floor, so the shares are checked without one.
    predicted = shares_of(best_class(scores, offsets), weight, len(classes))
    for caveat in filter(None, [few, *shortfall(predicted, shares, weight)]):
        warnings.warn(caveat, stacklevel=2)
    return offsets
