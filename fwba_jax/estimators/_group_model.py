"""Infer each row's protected group from its features, for rows that come without one."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from fwba_jax._correction.correction import Correction
from fwba_jax._correction.inferred_groups import Chances
from fwba_jax._inputs.labels import Coded, Codes
from fwba_jax._inputs.scores import Scores
from fwba_jax.estimators._candidates import Split, best_candidate
from fwba_jax.estimators._cross_fit import Rows
from fwba_jax.estimators._scores import Average

_FEWEST_ROWS, _MOST_FITS = 30, 5


class GroupModel(NamedTuple):
    """Predicts a row's protected group from its features, by fold fits of the user's classifier.

    Of the `groups` groups, only those in `inferable` had enough rows to learn.
    """

    fits: list[Any]
    average: Average
    correction: Correction
    inferable: Codes
    groups: int

    def chances(self, X: Any) -> Chances:
        """Predict each row's probability of being in each protected group."""
        return self.calibrate(self.average.scores(self.fits, X))

    def calibrate(self, scores: Scores) -> Chances:
        chances = np.zeros((len(scores), self.groups))
        chances[:, self.inferable] = self.correction._probabilities(scores)
        return chances


def fit_group_model(
    estimator: Any, rows: Rows, groups: Coded, split: Split
) -> tuple[GroupModel, Chances]:
    """Fit clones of the estimator to predict each row's protected group from its features.

    Returns the model, and out-of-fold group probabilities for the rows that `split` holds out.
    Groups too small to learn, or that some fold lacks, get probability zero.
    """
    trained_on, held_out = split
    if held_out[:_MOST_FITS].any(axis=0).sum() == held_out.any(axis=0).sum():
        trained_on, held_out = trained_on[:_MOST_FITS], held_out[:_MOST_FITS]
    count, scored = len(groups.names), held_out.any(axis=0)
    sizes = [np.bincount(groups.codes[fit] + 1, minlength=count + 1)[1:] for fit in trained_on]
    (inferable,) = np.nonzero(np.min(sizes, axis=0) >= _FEWEST_ROWS)
    if len(inferable) < 2:
        raise ValueError(f"fewer than two groups have {_FEWEST_ROWS} rows in each fold")
    used = np.isin(groups.codes, inferable)
    codes = np.where(used, inferable.searchsorted(groups.codes), 0)
    rows = rows._replace(classes=np.arange(len(inferable)), codes=codes, params={})
    shares = np.bincount(codes[used], rows.weight[used]) / rows.weight[used].sum()
    copy = clone(estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator)
    copy.set_params(**{name: None for name in copy.get_params() if name.endswith("class_weight")})
    _, crossed, correction = best_candidate(
        copy, rows, (trained_on & used, held_out), scored & used, shares
    )
    model = GroupModel(crossed.fits, crossed.average, correction, inferable, count)
    return model, model.calibrate(crossed.scores)
