"""The paper's two mitigations, which zero some weights of a fitted classifier."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fwba_jax._correction.pruning import expert_mask, parity_mask
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import as_weights, check_aligned
from fwba_jax.estimators._linear import (
    FLOATS,
    LinearWrapper,
    fit_weighted,
    linear_parts,
    training_classes,
)


class _Pruned(LinearWrapper, ABC):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a clone of the linear estimator, unless frozen, then zero some of its weights."""
        if hasattr(self.estimator, "steps"):
            raise Mistake(f"Put {type(self).__name__} in the Pipeline, around its last step.")
        if isinstance(self.estimator, FrozenEstimator):  # X must have the columns that it knows
            validate_data(self.estimator, X, reset=False, skip_check_array=True)
        if hasattr(X, "index") and hasattr(y, "iloc"):
            check_aligned(X=X, y=y)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS)
        training_classes(self.estimator, y)
        weight = None if sample_weight is None else as_weights(sample_weight, len(y))
        self.estimator_ = fit_weighted(clone(self.estimator), X, y, weight)
        coef, self.intercept_ = linear_parts(self.estimator_)
        self.classes_ = np.asarray(self.estimator_.classes_)
        self.support_ = self._keep(coef, X, np.searchsorted(self.classes_, y), weight)
        self.coef_ = np.where(self.support_, coef, 0.0)
        names = getattr(self, "feature_names_in_", np.arange(coef.shape[1]))
        self.removed_features_ = names[coef.any(axis=0) & ~self.coef_.any(axis=0)]
        return self

    @abstractmethod
    def _keep(self, coef: np.ndarray, X: Any, codes: np.ndarray, weight: Any) -> np.ndarray: ...


class FeatureParityClassifier(_Pruned):
    """Prune a linear classifier until it has as many positive weights as negative ones.

    The smallest weights of the commoner sign are set to zero.

    Args:
        estimator: A linear classifier. Wrap one that is already fitted in `FrozenEstimator`.

    Attributes:
        coef_, intercept_, classes_: The pruned model. With many classes each row is pruned.
        support_: Which entries of `coef_` were kept.
        removed_features_: The names, or positions, of the features that no longer count.
        estimator_: The model before pruning.
    """

    def _keep(self, coef: np.ndarray, X: Any, codes: np.ndarray, weight: Any) -> np.ndarray:
        return parity_mask(coef)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # with few features, parity may remove them all
        return tags


class ExpertClassifier(_Pruned):
    """Prune a linear classifier to its strongest weights of each sign, for the least training bias.

    No training accuracy is lost. The arguments and attributes are `FeatureParityClassifier`'s.
    """

    def _keep(self, coef: np.ndarray, X: Any, codes: np.ndarray, weight: Any) -> np.ndarray:
        return expert_mask(coef, self.intercept_, X, codes, weight)
