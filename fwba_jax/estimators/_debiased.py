"""Any scikit-learn classifier, made to predict each class as often as it occurs."""

import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from fwba_jax._correction.calibration import calibrate
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.shares import class_shares, weighted_to
from fwba_jax._correction.steady import shrink_offsets
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import check_aligned
from fwba_jax._inputs.scores import floor_of
from fwba_jax._inputs.weights import as_weights, rows_stood_for
from fwba_jax.estimators._cross_fit import CrossFit, Rows, cross_fit, folds
from fwba_jax.estimators._linear import LinearWrapper, fit_weighted, last_step, training_classes
from fwba_jax.estimators._recentered import fit_recentered
from fwba_jax.estimators._scores import Average, is_linear, raw_scores


def _is_calibrated(self: "DebiasedClassifier") -> bool:
    """False only for a pickle from the release that had no `predict_proba`."""
    return not hasattr(self, "estimators_") or hasattr(self, "_correction")


class DebiasedClassifier(LinearWrapper):
    """Average fits to folds, and offset each class's score so that out-of-fold shares are right.

    A linear classifier, also at the end of a `Pipeline`, is fitted twice: as it is, and on centered
    and evened features. The second is kept unless it does worse out of fold.

    Args:
        estimator: A classifier or `Pipeline` with `decision_function` or `predict_proba`. A
            `FrozenEstimator` is not fitted again, so give it rows that it has not seen.
        cv: A number of stratified folds, reshuffled four times if there are at most 10,000 rows;
            or any scikit-learn splitter, or pairs of training and test indices.
        target_prior: The classes' shares in deployment, if they differ from training: a list, a
            mapping from labels, "uniform", or the share of `classes_[1]`.
        random_state: Shuffles the folds when `cv` is a number.

    Attributes:
        coef_, intercept_: For a linear `estimator`, an ordinary linear model on the raw features.
        method_: "centered", or "threshold-only" if the estimator was fitted as it is.
        estimators_: The fit to each fold. Each takes raw rows, and has no offsets.
    """

    def __init__(
        self, estimator: Any, *, cv: Any = 5, target_prior: Any = None, random_state: Any = 0
    ) -> None:
        super().__init__(estimator)
        self.cv = cv
        self.target_prior = target_prior
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Rows that share a value of `groups` stay in one fold."""
        rows = self._rows(X, y, groups, sample_weight)
        classes, shares = rows.classes.tolist(), None
        if self.target_prior is not None:
            shares = class_shares(self.target_prior, classes, "target_prior")
        candidates, scored = self._candidates(rows, groups)
        codes, weight = rows.codes[scored], rows.weight[scored]
        if shares is None:  # the folds may score only some rows
            shares = weighted_to(None, rows.codes, rows.weight, classes)[1]
        aimed = weighted_to(shares, codes, weight, classes)[0]
        corrections = {}
        for method, (_, average, own, *_) in candidates.items():
            found = Correction._from_logits(own, classes, codes=codes, shares=shares, weight=weight)
            centers = (average.centers / average.sizes[:, None]).mean(axis=0)
            covariates = np.array([centers, np.log(shares)])
            offsets = shrink_offsets(found.offsets, own, codes, aimed, covariates)
            corrections[method] = replace(found, offsets=offsets)
        scores = {name: candidates[name].scores + corrections[name].offsets for name in candidates}
        method = max(candidates, key=lambda method: _merit(scores[method], codes, weight))

        self.classes_, self.method_ = rows.classes, method
        calibration = calibrate(scores[method], codes, aimed, rows_stood_for(weight))
        self._correction = replace(corrections[method], _calibration=calibration)
        self._keep(candidates[method])
        errors = np.average(scores[method].argmax(axis=1) != codes, weights=weight)
        unsure = candidates[method].coarse and errors > _FEW_ERRORS
        self._warn(candidates[method], self._correction.caveats or (_COARSE,) * bool(unsure))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's corrected score for `classes_[1]`, or with more classes, for each of them."""
        check_is_fitted(self, "estimators_")
        if hasattr(self, "coef_"):
            return super().decision_function(X)
        scores = self._average.scores(self.estimators_, X) + self._correction.offsets
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    @available_if(_is_calibrated)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, calibrated out of fold. Their argmax may differ from `predict`."""
        scores = self.decision_function(X)
        by_class = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
        return self._correction._probabilities(by_class - self._correction.offsets)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_calibration" in state:  # pickled before there was a Correction; it kept no prior
            offsets, calibration = state.pop("_offsets"), state.pop("_calibration")
            fields = list(state["classes_"]), np.nan * offsets, offsets, state["_average"].floor
            state["_correction"] = Correction([], "logits", *fields, _calibration=calibration)
        super().__setstate__(state)

    def _rows(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> Rows:
        if get_tags(self.estimator).input_tags.pairwise:
            raise Mistake("DebiasedClassifier needs rows of features, not a precomputed kernel.")
        validate_data(self, X, y, skip_check_array=True)
        names = {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        labels = validate_data(self, y=y)  # which forgets the columns' names
        self.__dict__.update(names)
        X = indexable(X, labels)[0]
        paired = y if hasattr(y, "iloc") else labels
        check_aligned(X=X, y=paired, groups=groups)
        weight = as_weights(sample_weight, len(labels))
        if hasattr(sample_weight, "iloc"):
            check_aligned(X=X, sample_weight=sample_weight)
        classes = training_classes(self.estimator, labels, weight > 0)
        order = np.argsort(classes)
        codes = order[np.minimum(np.searchsorted(classes, labels, sorter=order), len(order) - 1)]
        return Rows(X, classes, codes, weight, sample_weight is not None)

    def _candidates(self, rows: Rows, groups: Any) -> tuple[dict[str, CrossFit], np.ndarray]:
        """The cross-fit of each method, the preferred first, and which rows were held out."""
        if isinstance(self.estimator, FrozenEstimator):
            raw = raw_scores(self.estimator, rows.X)
            average = Average(np.zeros((1, raw.shape[1])), np.ones(1), floor_of(raw))
            frozen = CrossFit([self.estimator], average, average.normalize(0, raw))
            return {"threshold-only": frozen}, np.ones(len(raw), bool)
        split = folds(rows, self.cv, groups, self.random_state)
        own = cross_fit(lambda *data: fit_weighted(clone(self.estimator), *data), rows, *split)
        candidates = {"threshold-only": own}
        end = last_step(own.fits[0], thaw=False)
        if is_linear(end) and not isinstance(end, FrozenEstimator):
            centered = cross_fit(partial(fit_recentered, self.estimator), rows, *split)
            candidates = {"centered": centered} | candidates
        return candidates, split[1].sum(axis=0) > 0

    def _keep(self, chosen: CrossFit) -> None:
        self.estimators_, self._average = chosen.fits, chosen.average
        for stale in ("coef_", "intercept_"):
            self.__dict__.pop(stale, None)
        if is_linear(chosen.fits[0]):
            coef, intercept = chosen.average.linear(chosen.fits)
            intercept += self._correction.offsets
            self.coef_, self.intercept_ = (
                (coef[1:], np.diff(intercept)) if len(coef) == 2 else (coef, intercept)
            )

    def _warn(self, chosen: CrossFit, caveats: tuple[str, ...]) -> None:
        """Give each distinct warning of the chosen fits once, and then our own."""
        weighs = getattr(last_step(self.estimator), "class_weight", None) is not None
        ours = [*caveats, *[_CLASS_WEIGHT] * (weighs and self.target_prior is None)]
        theirs = dict.fromkeys((str(each.message), each.category) for each in chosen.warned)
        for message, category in (*theirs, *((text, UserWarning) for text in ours)):
            warnings.warn(message, category, stacklevel=3)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


_FEW_ERRORS = 0.05  # the bias is a difference of errors, so with few it is small too
_COARSE = (
    "The estimator gives only a few different scores, so the predicted shares of new rows may be "
    "several points from the prior. Check them on held-out rows, or use a model with finer scores, "
    "such as a forest or more neighbors."
)
_CLASS_WEIGHT = (
    "DebiasedClassifier predicts each class as often as y has it, which undoes the estimator's "
    "class_weight. Say which shares you want with target_prior: 'uniform' keeps the effect of "
    "class_weight='balanced'."
)


def _merit(scores: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> float:
    """ROC area, or with many classes accuracy; rounded, so that float noise breaks no tie."""
    if scores.shape[1] > 2:
        return round(np.average(scores.argmax(axis=1) == codes, weights=weight), 9)
    return round(roc_auc_score(codes, scores[:, 1] - scores[:, 0], sample_weight=weight), 9)
