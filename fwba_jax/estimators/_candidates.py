"""Cross-fit a classifier in each way that suits it, correct each, and keep the best."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score

from fwba_jax._correction.correction import Correction
from fwba_jax._correction.offsets import weighted_to
from fwba_jax._correction.steady import shrink_offsets
from fwba_jax._inputs.labels import rows_stood_for
from fwba_jax._inputs.scores import ByClass, Scores, floor_of
from fwba_jax.estimators._cross_fit import CrossFit, Rows, Subsets, cross_fit
from fwba_jax.estimators._linear import fit_weighted, last_step
from fwba_jax.estimators._recentered import fit_recentered
from fwba_jax.estimators._scores import Average, is_linear, raw_scores, score_method

Split = tuple[Subsets, Subsets]


class Candidate(NamedTuple):
    """A classifier's cross-validation fits, and the class offsets fitted to their scores.

    `method` is "centered" (fitted on centered features) or "threshold-only" (on raw ones).
    """

    method: str
    crossed: CrossFit
    correction: Correction


def best_candidate(
    estimator: Any, rows: Rows, split: Split | None, scored: np.ndarray, shares: ByClass
) -> Candidate:
    """Cross-fit a classifier on raw and, if linear, centered features; keep the better out of fold.

    Its scores get offsets and a calibration for the class `shares`. `split` is None for a frozen
    estimator. The rows in `scored` fit the correction; `split` must hold them out, and may hold out
    others.
    """
    classes, codes, weight = rows.classes.tolist(), rows.codes[scored], rows.weight[scored]
    aimed = weighted_to(shares, codes, weight, classes)[0]
    among = scored if split is None else scored[split[1].any(axis=0)]
    candidates = []
    for method, crossed in _cross_fits(estimator, rows, split).items():
        scores, average = crossed.scores[among], crossed.average
        found = Correction._from_logits(scores, classes, codes=codes, shares=shares, weight=weight)
        centers = (average.centers / average.sizes[:, None]).mean(axis=0)
        covariates = np.array([centers, np.log(shares)])
        offsets = shrink_offsets(found.offsets, scores, codes, aimed, covariates)
        candidates.append(Candidate(method, crossed, replace(found, offsets=offsets)))
    merits = [
        _merit(c.crossed.scores[among] + c.correction.offsets, codes, weight) for c in candidates
    ]
    best = candidates[np.argmax(merits)]
    labeled = best.crossed.scores[among], codes, aimed, rows_stood_for(weight)
    return best._replace(correction=best.correction._calibrate(*labeled))


def _cross_fits(estimator: Any, rows: Rows, split: Split | None) -> dict[str, CrossFit]:
    """Fit the estimator to each fold by each method that suits it, the preferred method first.

    The methods are "centered" (on centered, rescaled features) and "threshold-only" (as it is).
    """
    if split is None:
        method = score_method(estimator, rows.sample())
        raw = raw_scores(estimator, rows.X, method)
        average = Average(np.zeros((1, raw.shape[1])), np.ones(1), floor_of(raw), method=method)
        return {"threshold-only": CrossFit([estimator], average, average.normalize(0, raw))}

    def fit_clone(*data: Any, **params: Any) -> Any:
        return fit_weighted(clone(estimator), *data, **params)

    own = cross_fit(fit_clone, rows, *split)
    end = last_step(own.fits[0], thaw=False)
    # Fit parameters, such as a validation set or starting weights, are in the raw features.
    if rows.params or not is_linear(end) or isinstance(end, FrozenEstimator):
        return {"threshold-only": own}
    centered = cross_fit(partial(fit_recentered, estimator), rows, *split)
    return {"centered": centered, "threshold-only": own}


def _merit(scores: Scores, codes: np.ndarray, weight: np.ndarray) -> float:
    """Rate scores by ROC area, or with many classes accuracy; rounded, so noise breaks no tie."""
    if scores.shape[1] > 2:
        return round(np.average(scores.argmax(axis=1) == codes, weights=weight), 9)
    return round(roc_auc_score(codes, scores[:, 1] - scores[:, 0], sample_weight=weight), 9)
