"""Any scikit-learn classifier, made to predict each class as often as it occurs."""

import sys
import warnings
from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import few_units, find_copies, row_keys
from fwba_jax._correction.groups import MOST_INFERRED, Chances, InferenceCaveat, one_hot
from fwba_jax._correction.offsets import class_shares, shares_of
from fwba_jax._correction.shift import Calibrated
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import (
    Coded,
    Codes,
    aligned_weights,
    check_aligned,
    coded_groups,
    codes_in,
    column_names,
    unit_codes,
)
from fwba_jax._inputs.scores import Scores
from fwba_jax.estimators._cross_fit import CrossFit, Split, TrainingData, fit_corrected, folds
from fwba_jax.estimators._linear import LinearWrapper, last_step, thawed, training_classes
from fwba_jax.estimators._scores import Average, is_linear
from fwba_jax.metrics._table import check_pairs

# Below this many entries of X, threads spend longer waiting on each other than computing.
_SMALL = 1_000_000
_FEWEST_TO_INFER, _MOST_GROUP_FITS = 30, 5
_CLASS_WEIGHT = (
    "DebiasedClassifier predicts each class as often as y has it, which undoes the estimator's "
    "class_weight. Say which shares you want with target_prior: 'uniform' keeps the effect of "
    "class_weight='balanced'."
)

# Pickles name `GroupModel` by this module.
sys.modules["fwba_jax.estimators._group_model"] = sys.modules[__name__]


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
        chances[:, self.inferable] = self.correction.predict_proba(scores, kind="logits")
        return chances


def _is_calibrated(self: "DebiasedClassifier") -> bool:
    """Whether the classifier offers `predict_proba`; only pickles of an early release do not."""
    return not hasattr(self, "estimators_") or hasattr(self, "_correction")


class DebiasedClassifier(LinearWrapper):
    """Wrap a classifier so that it predicts each class as often as that class occurs.

    It averages the fits to cross-validation folds, and offsets each class's score so that the
    out-of-fold predictions have the right class shares.

    A linear classifier, also at the end of a `Pipeline`, is fitted twice: as it is, and on centered
    and rescaled features. The second is kept unless it does worse out of fold.

    Args:
        estimator: A classifier or `Pipeline` with `decision_function` or `predict_proba`. A
            `FrozenEstimator` is not fitted again, so give it rows that it has not seen.
        cv: A number of stratified folds, reshuffled four times, or twice above 10,000 rows; or
            any scikit-learn splitter, or pairs of training and test indices.
        target_prior: The classes' shares in deployment, if they differ from training: a list, a
            mapping from labels, "uniform", or the share of `classes_[1]`.
        random_state: Shuffles the folds when `cv` is a number.

    Attributes:
        coef_, intercept_: For a linear `estimator`, an ordinary linear model on the raw features.
            They hold the offsets that are common to all rows, and not those of protected groups.
        method_: "centered", or "threshold-only" if the estimator was fitted as it is.
        estimators_: The fit to each fold. Each takes raw rows, and has no offsets.
    """

    # With sensitive_features: how to infer them, or why that failed.
    _group_model: GroupModel | str = ""

    def __init__(
        self, estimator: Any, *, cv: Any = 5, target_prior: Any = None, random_state: Any = 0
    ) -> None:
        super().__init__(estimator)
        self.cv = cv
        self.target_prior = target_prior
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the estimator to each fold, and a correction to the out-of-fold scores.

        Args:
            groups: Units, such as patients, whose rows stay in one fold. Not protected groups.
                Without them, copies of a row, as from oversampling, stay in one fold.
            sensitive_features: Each row's protected group, in one column or several. Each group
                is then predicted at its own rates.
            fit_params: Passed to each fold's `fit`, cut to its rows if they have an entry for each.
        """
        given = {"groups": groups, "sensitive_features": sensitive_features}
        rows = self._rows(X, y, given | {"sample_weight": sample_weight}, fit_params)
        check_aligned(X=rows.X, sensitive_features=sensitive_features)
        classes, frozen = rows.classes.tolist(), isinstance(self.estimator, FrozenEstimator)
        if self.target_prior is None:  # from all rows, since the folds may score only some
            shares = np.maximum(shares_of(rows.codes, rows.weight, len(classes)), 1e-9)
        else:
            shares = class_shares(self.target_prior, classes, "target_prior")
        if isinstance(self.cv, Integral) and (few := few_units(groups)):
            warnings.warn(few, stacklevel=2)
        split, protected, self._group_model = None, dict[str, Any](), ""
        # A frozen estimator needs folds only for the model that infers the protected groups.
        if sensitive_features is not None or not frozen:
            split = folds(rows, self.cv, groups, self.random_state)
        scored: Any = split[1].any(axis=0) if split else rows.weight > 0

        with threadpool_limits(1 if getattr(rows.X, "size", len(scored)) < _SMALL else None):
            if split and sensitive_features is not None:
                coded = coded_groups(sensitive_features, "sensitive_features")
                protected["groups"] = coded.subset(scored)
                try:
                    self._group_model, chances = _fit_group_model(
                        self.estimator, rows, coded, split
                    )
                    protected["group_scores"] = chances
                except Exception as error:  # a classifier's settings may suit only the real labels
                    self._group_model = f"fitting the estimator to the groups failed ({error})."
            best, correction = fit_corrected(
                self.estimator, rows, None if frozen else split, scored, shares, **protected
            )
        columns = list(map(str, column_names(sensitive_features)))
        self._correction = replace(correction, group_columns=columns)
        self.classes_, self.method_ = rows.classes, best.method
        self.estimators_, self._average = best.fits, best.average
        for stale in ("coef_", "intercept_"):
            self.__dict__.pop(stale, None)
        if is_linear(best.fits[0]):
            self.coef_, self.intercept_ = best.average.linear(best.fits, self._correction.offsets)
        self._warn(best)
        return self

    def decision_function(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Each row's corrected score for `classes_[1]`, or with more classes, for each of them."""
        check_is_fitted(self, "estimators_")
        if not hasattr(self, "_correction"):  # a pickle from the release that had only coef_
            return super().decision_function(X)
        scores = self._corrected(X)
        if given := self._groups_of(X, sensitive_features):
            logits = scores - self._correction.offsets
            return self._correction.decision_function(logits, kind="logits", **given)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Each row's class. Protected groups that `fit` had are inferred from X if not given."""
        return self._best_class(self.decision_function(X, sensitive_features=sensitive_features))

    @available_if(_is_calibrated)
    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Class probabilities, calibrated out of fold. Their argmax may differ from `predict`."""
        check_is_fitted(self, "estimators_")
        logits = self._corrected(X) - self._correction.offsets
        if sensitive_features is None:
            return replace(self._correction, by_group=None).predict_proba(logits, kind="logits")
        given = self._groups_of(X, sensitive_features)
        return self._correction.predict_proba(logits, kind="logits", **given)

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn to route the metadata that the wrapped estimator's `fit` requests."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=to_fit)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_calibration" in state:  # pickled before there was a Correction; it kept no prior
            offsets, calibration = state.pop("_offsets"), state.pop("_calibration")
            even = np.full(len(offsets), 1 / len(offsets))
            fields = list(state["classes_"]), even, offsets, state["_average"].floor
            calibrated = Calibrated(calibration, offsets, even)
            state["_correction"] = Correction([], "logits", *fields, calibrated=calibrated)
        super().__setstate__(state)

    def _corrected(self, X: Any) -> Scores:
        """The folds' mean score for each class, plus the offsets that are common to all rows."""
        if not hasattr(self, "coef_"):
            return self._average.scores(self.estimators_, X) + self._correction.offsets
        scores = super().decision_function(X)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _groups_of(self, X: Any, sensitive_features: Any) -> dict[str, Any]:
        """The rows' protected groups, or inferred group probabilities, as keyword arguments."""
        if not self._correction.groups:
            if sensitive_features is not None:
                raise Mistake("It was fitted without sensitive_features; pass them to fit too.")
            return {}
        if sensitive_features is None:
            if isinstance(self._group_model, str):
                raise Mistake(
                    f"Give sensitive_features, which could not be inferred: {self._group_model}"
                )
            for caveat in self._correction.caveats:
                if isinstance(caveat, InferenceCaveat):
                    warnings.warn(caveat, stacklevel=3)
            return {"group_scores": self._group_model.chances(X)}
        check_aligned(X=indexable(X)[0], sensitive_features=sensitive_features)
        return {"groups": sensitive_features}

    def _rows(self, X: Any, y: Any, given: dict[str, Any], params: Any) -> TrainingData:
        """Check the arguments of `fit`: those that it names, in `given`, and the other `params`."""
        groups, sample_weight = given.get("groups"), given.get("sample_weight")
        if get_tags(self.estimator).input_tags.pairwise:
            raise Mistake("DebiasedClassifier needs rows of features, not a precomputed kernel.")
        labels = validate_data(self, y=y)  # first, since it forgets the columns' names
        validate_data(self, X, y, skip_check_array=True)
        X = indexable(X, labels)[0]
        paired = y if hasattr(y, "iloc") else labels
        check_aligned(X=X, y=paired, groups=groups)
        weight = aligned_weights(sample_weight, X)
        classes = training_classes(self.estimator, labels, weight > 0)
        codes = np.maximum(codes_in(labels, classes.tolist()), 0)  # a row of no class has no weight
        weighted = sample_weight is not None
        if get_config()["enable_metadata_routing"]:
            given = given | {"sample_weight": weight if weighted else None}
            named = {key: value for key, value in given.items() if value is not None}
            params, weighted = process_routing(self, "fit", **params, **named).estimator.fit, False
        units = find_copies(row_keys(X), codes) if groups is None else unit_codes(np.ravel(groups))
        return TrainingData(X, classes, codes, weight, weighted, dict(params), units)

    def _warn(self, best: CrossFit) -> None:
        """Issue each distinct warning of the fold fits once, and then the correction's."""
        ours = [each for each in self._correction.caveats if not isinstance(each, InferenceCaveat)]
        class_weight = getattr(last_step(self.estimator), "class_weight", None)
        if class_weight is not None and self.target_prior is None:
            ours.append(_CLASS_WEIGHT)
        theirs = [(str(each.message), each.category) for each in best.warned]
        for message, category in dict.fromkeys(theirs + [(text, UserWarning) for text in ours]):
            warnings.warn(message, category, stacklevel=3)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


def _fit_group_model(
    estimator: Any, rows: TrainingData, groups: Coded, split: Split
) -> tuple[GroupModel, Chances]:
    """Fit clones of the estimator to predict each row's protected group from its features.

    Returns the model, and out-of-fold group probabilities for the rows that `split` holds out.
    Groups too small to learn, or that some fold lacks, get probability zero.
    """
    count, (trained_on, held_out) = len(groups.names), split
    check_pairs(count, len(rows.classes), MOST_INFERRED)
    if held_out[:_MOST_GROUP_FITS].any(axis=0).sum() == held_out.any(axis=0).sum():
        trained_on, held_out = trained_on[:_MOST_GROUP_FITS], held_out[:_MOST_GROUP_FITS]
    scored, sizes = held_out.any(axis=0), trained_on @ one_hot(groups.codes, count)
    inferable = np.flatnonzero(sizes.min(axis=0) >= _FEWEST_TO_INFER)
    if len(inferable) < 2:
        raise ValueError(f"fewer than two groups have {_FEWEST_TO_INFER} rows in each fold")
    used = np.isin(groups.codes, inferable)
    codes = np.where(used, inferable.searchsorted(groups.codes), 0)
    # Other fit parameters, such as a validation set, are for the real labels.
    params = {key: rows.params[key] for key in ("sample_weight", "groups") if key in rows.params}
    rows = rows._replace(classes=np.arange(len(inferable)), codes=codes, params=params)
    copy = thawed(estimator)
    copy.set_params(**{name: None for name in copy.get_params() if name.endswith("class_weight")})
    best, correction = fit_corrected(copy, rows, (trained_on & used, held_out), scored & used)
    model = GroupModel(best.fits, best.average, correction, inferable, count)
    return model, model.calibrate(best.scores[scored])
