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
        X, y = self._training_data(X, y)
        weight = None if sample_weight is None else as_weights(sample_weight, len(y))
        self.estimator_ = fit_weighted(clone(self.estimator), X, y, weight)
        coef, self.intercept_ = linear_parts(self.estimator_)
        self.classes_ = np.asarray(self.estimator_.classes_)
        if isinstance(self.estimator_, FrozenEstimator):
            self._check_columns(coef)
        self.support_ = self._keep(coef, X, np.searchsorted(self.classes_, y), weight)
        self.coef_ = np.where(self.support_, coef, 0.0)
        names = getattr(self, "feature_names_in_", np.arange(coef.shape[1]))
        self.removed_features_ = names[coef.any(axis=0) & ~self.coef_.any(axis=0)]
        return self

    @abstractmethod
    def _keep(self, coef: np.ndarray, X: Any, codes: np.ndarray, weight: Any) -> np.ndarray: ...

    def _training_data(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        if hasattr(self.estimator, "steps"):
            raise Mistake(f"Put {type(self).__name__} in the Pipeline, around its last step.")
        rows, labels = validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS)
        if hasattr(X, "index") and hasattr(y, "iloc"):
            check_aligned(X=X, y=y)
        training_classes(self.estimator, labels)
        return rows, labels

    def _check_columns(self, coef: np.ndarray) -> None:
        names = [getattr(each, "feature_names_in_", None) for each in (self, self.estimator_)]
        reordered = all(n is not None for n in names) and not np.array_equal(*names)  # type: ignore[arg-type]
        if reordered or coef.shape[1] != self.n_features_in_:
            raise Mistake(
                f"X must have the {coef.shape[1]} columns that the frozen estimator was fitted on, "
                "in the same order."
            )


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
