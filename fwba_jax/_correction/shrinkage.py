"""Correct only as much bias as the labelled rows show.

Offsets that match the class shares of a few rows mostly fit those rows' noise, and make a good
model worse. So every fix that is fitted to labels goes through the one rule here: for classes,
for protected groups, for each of several labels, and after training again.

A class's bias b is its false positives less its false negatives, and with no bias its variance v
is their sum. Over k + 1 classes, S = k sum(b^2) / sum(v) is then about chi-squared with k degrees
of freedom (McNemar's statistic, for two classes). The matching offsets are multiplied by

    max(0, 1 - (S_10 / S)^2),

where chance exceeds S_10 one time in ten. That is James and Stein's factor made steeper, so that a
plain bias is removed in full and noise is mostly left alone.

One factor would keep the noise of 99 classes if the hundredth were far off. So classes that are
clearly biased on their own are corrected first, in full, and the factor is found for the rest.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtri

from fwba_jax._correction.offsets import (
    best_class,
    matching_offsets,
    shares_of,
    shortfall,
    weighted_to,
)
from fwba_jax._inputs.labels import ByRow, Codes, effective_rows, rows_stood_for
from fwba_jax._inputs.scores import ByClass, Scores
from fwba_jax.metrics._table import Predictions, total_variation

# The levels of the tests: of all the classes together, of any one class, and of a shifted prior.
# They were chosen on the sets of benchmarks.few_labels.
_LEVEL, _LEVEL_ALONE, _LEVEL_OF_SHIFT = 0.1, 0.01, 0.05


def supported_offsets(
    logits: Scores,
    codes: Codes,
    weight: ByRow,
    prior: ByClass | None = None,
    *,
    units: Codes | None = None,
    covariates: Sequence[ByClass] = (),
    start: ByClass | None = None,
) -> tuple[ByClass, tuple[str, ...]]:
    """Fit the class offsets that labelled rows support, the first of them 0; and any warning.

    The rows are weighted to the `prior`, if there is one. A class with no row keeps its place
    among the others. `units` and `covariates` are as in `shrink_offsets`, and `start` is a guess.
    """
    present, codes = np.unique(codes, return_inverse=True)
    scores = logits if len(present) == logits.shape[1] else logits[:, present]
    own, covariates = shares_of(codes, weight, len(present)), [c[present] for c in covariates]
    aimed, shares = weighted_to(own if prior is None else prior[present], codes, weight)
    # A shift that the user asks for is not noise. Offsets follow the logarithms of the shares, so
    # we keep all that those explain. A prior within chance of the rows' own shares is no shift.
    shift = effective_rows(weight) * np.sum((own - shares) ** 2 / shares)
    if shift > chdtri(len(present) - 1, _LEVEL_OF_SHIFT):
        covariates += [np.log(shares), np.log(own)]
    start = None if start is None else start[present]
    matched, caveats = match_if_possible(
        scores, codes, shares, aimed, rows_stood_for(weight), start
    )
    found = shrink_offsets(matched, scores, codes, aimed, units, covariates)
    offsets = np.full(logits.shape[1], np.median(found))
    offsets[present] = found
    return offsets - offsets[0], caveats


def match_if_possible(
    scores: Scores, codes: Codes, shares: ByClass, weight: ByRow, *more: Any, of: str = ""
) -> tuple[ByClass, tuple[str, ...]]:
    """Give the `matching_offsets`, and a warning if ties keep them from matching the `shares`.

    If they then remove under a tenth of the bias, they would only cost accuracy, and are zero.
    """
    matched = matching_offsets(scores, codes, shares, weight, *more)
    before, after = (
        shares_of(best_class(scores, matched * on), weight, len(shares)) for on in (0, 1)
    )
    is_useless = total_variation(after - shares) > 0.9 * total_variation(before - shares)
    caveats = shortfall(after, shares, weight, of)
    return 0 * matched if caveats and is_useless else matched, caveats


def shrink_offsets(
    matched: ByClass,
    scores: Scores,
    codes: Codes,
    weight: ByRow,
    units: Codes | None = None,
    covariates: Sequence[ByClass] = (),
    noise: float = 1,
) -> ByClass:
    """Keep as much of the offsets `matched`, which match these rows' shares, as the rows support.

    They shrink toward no offsets at all; or toward their regression on `covariates`, which have a
    value for each class. Rows of one of the `units` count as one piece of evidence. `noise` is
    the fraction of their variance that earlier offsets have left.
    """
    classes = len(matched)
    design = np.column_stack([np.ones(classes), *covariates])
    root, in_doubt = np.sqrt(np.bincount(codes, weight, classes)) + 1e-9, np.ones(classes, bool)
    while (freedom := in_doubt.sum() - design.shape[1]) > 0:
        own = root * in_doubt
        line = design @ np.linalg.lstsq(design * own[:, None], matched * own)[0]
        offsets = np.where(in_doubt, line, matched) - line[0]
        squares, variance = measure_evidence(scores, offsets, codes, weight, units)
        variance *= noise
        alone = in_doubt * squares / np.maximum(variance, 1e-300)
        # The worst go first, since the rows that one class takes make others look biased too.
        is_clear = alone > max(chdtri(1, _LEVEL_ALONE / classes), alone.max() / 2)
        if not is_clear.any():
            freedom = np.clip(np.count_nonzero(in_doubt * variance) - 1, 1, freedom)
            statistic = freedom * (in_doubt @ squares) / max(in_doubt @ variance, 1e-300)
            part = max(0.0, 1 - (chdtri(freedom, _LEVEL) / max(statistic, 1e-9)) ** 2)
            return offsets + part * (matched - line[0] - offsets)
        in_doubt &= ~is_clear
    return matched


def measure_evidence(
    scores: Scores, offsets: ByClass, codes: Codes, weight: ByRow, units: Codes | None
) -> tuple[ByClass, ByClass]:
    """Each class's squared bias under these offsets, and the variance that chance gives it."""
    rows = Predictions(list(range(len(offsets))), codes, best_class(scores, offsets), weight, units)
    gained, lost, size = rows.tally().errors[:, 0]
    return ((gained - lost) / size) ** 2, (gained + lost) / size**2
