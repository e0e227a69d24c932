"""Look inside a user's model, and train it again: to fix it, and to see what made it biased."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from fwba_jax._audit.model_facts import Linear, Retrained
from fwba_jax._audit.quiet import without_warnings
from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel, in_column_order
from fwba_jax.estimators import DebiasedClassifier, ExpertClassifier, FeatureParityClassifier
from fwba_jax.estimators._linear import linear_parts
from fwba_jax.estimators._recentered import fit_recentered
from fwba_jax.estimators._scores import is_linear, raw_scores, score_method

# Settings that weigh the classes, in scikit-learn, XGBoost, LightGBM and CatBoost, and their
# neutral values.
_WEIGHTINGS = {
    **dict.fromkeys(("class_weight", "class_prior", "priors", "target_prior")),
    **dict.fromkeys(("class_weights", "auto_class_weights")),
    **{"fit_prior": True, "scale_pos_weight": 1, "is_unbalance": False},
}
_CONVERGED = (
    LogisticRegression | RidgeClassifier | RidgeClassifierCV | LinearDiscriminantAnalysis | SVC
)


@dataclass(frozen=True)
class UnwrappedModel:
    """A fitted model without its pipelines and wrappers: transformers, then one classifier."""

    steps: tuple[Any, ...]
    classifier: Any

    @classmethod
    def of(cls, model: Any, steps: tuple[Any, ...] = ()) -> "UnwrappedModel":
        if isinstance(model, FrozenEstimator):
            return cls.of(model.estimator, steps)
        if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
            return cls.of(getattr(model, "estimator_", model.estimator), steps)
        if isinstance(model, Pipeline):
            return cls.of(model[-1], (*steps, *_transformers(model.steps[:-1])))
        if hasattr(model, "best_estimator_"):
            return cls.of(model.best_estimator_, steps)
        return cls(steps, model)

    @property
    def classes(self) -> list[Any]:
        return np.asarray(getattr(self.classifier, "classes_", [])).tolist()

    def features(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X)
        return X

    def scoring_method(self, features: Any) -> str | None:
        """The name of the classifier's method that gives a score for each class, if it has one."""
        try:
            return score_method(self.classifier, features) if self.classes else None
        except Mistake:  # its predictions may only have overruled its probabilities
            return "predict_proba" if hasattr(self.classifier, "predict_proba") else None

    def logits(self, features: Any, method: str | None) -> pd.DataFrame | None:
        """Score `features` by the classifier's `method`, a column per class; None if it cannot."""
        scores = None if method is None else raw_scores(self.classifier, features, method)
        if scores is None or scores.shape[1] != len(self.classes):
            return None
        return pd.DataFrame(scores, columns=pd.Index(self.classes, dtype=object))

    def linear(self, X: Any, features: Any) -> Linear | None:
        """Return the classifier's weights, intercepts and input `features`; None if not linear."""
        model = self.classifier
        if isinstance(model, LinearModel):
            coef, intercept = np.atleast_2d(model.coef).astype(float), np.ravel(model.intercept)
            X = features = in_column_order(features, model.columns)
        elif is_linear(model):
            coef, intercept = linear_parts(model)
        else:
            return None
        if len(coef) == 1:
            coef, intercept = np.vstack([0 * coef, coef]), np.append(0, intercept)
        free = getattr(model, "fit_intercept", True) and getattr(model, "solver", "") != "liblinear"
        free = free and isinstance(model, _CONVERGED | DebiasedClassifier)
        is_sparse = sparse.issparse(features)
        rows = sparse.csr_array(features) if is_sparse else np.asarray(features, float)
        return Linear(coef, intercept, self.classes, rows, self._feature_names(X, coef), free)

    def weighting(self) -> tuple[str, Any] | None:
        """The name and value of a setting by which the classifier weighs its classes, if any."""
        for name, value in self._weightings().items():
            if isinstance(value, Real) and not isinstance(value, bool):
                odds = value / (1 - value) if name == "target_prior" else value
                return name, {self.classes[-1]: odds}
            is_list = name.endswith("class_weights") and np.ndim(value) == 1
            return name, dict(zip(self.classes, value, strict=False)) if is_list else value
        return None

    def train_counts(self) -> dict[Any, float] | None:
        """The number of training rows of each class, if the model kept it, as naive Bayes does."""
        counts = getattr(self.classifier, "class_count_", None)
        return None if counts is None else dict(zip(self.classes, counts.tolist(), strict=True))

    def fixes(self, aim: Mapping[Any, float] | None = None) -> dict[str, Any]:
        """Build unfitted bias mitigations of the classifier, by name; `aim` is a target prior."""
        fixes: dict[str, Any] = {}
        if is_linear(self.classifier):
            frozen = FrozenEstimator(self.classifier)
            fixes = {"parity": FeatureParityClassifier(frozen), "experts": ExpertClassifier(frozen)}
        unfitted = self._unfitted()
        inner = unfitted.estimator if isinstance(unfitted, DebiasedClassifier) else unfitted
        shares = np.array([aim[label] for label in self.classes]) if aim else None
        prior = None if shares is None else shares / shares.sum()
        return fixes | {"debiased": DebiasedClassifier(inner, target_prior=prior)}

    def retrain(
        self,
        train: tuple[Any, Any],
        features: Any,
        biased: bool,
        aim: Mapping[Any, float] | None,
        units: Any = None,
    ) -> Retrained:
        """Fit each bias mitigation and diagnostic variant to `train`, and predict from `features`.

        The variants (unchanged, centered, without class weights) are fitted only if `biased`.
        """
        model = self.classifier
        if not isinstance(model, BaseEstimator) or not self.classes:
            return Retrained(notes=["It was not trained again, which needs a scikit-learn model."])
        if not (biased or is_linear(model)):  # others may take long to train
            return Retrained()
        X, y, notes = self.features(train[0]), np.ravel(train[1]), []
        probes: dict[str, Callable[[Any, Any], Any]] = {}
        if biased and (weighted := self._weightings()):
            neutral = {name: _WEIGHTINGS[name.rpartition("__")[2]] for name in weighted}
            probes["unweighted"] = self._unfitted().set_params(**neutral).fit
        if biased and not isinstance(model, DebiasedClassifier):
            probes["refit"] = self._unfitted().fit
        if "refit" in probes and is_linear(model):
            probes["centered"] = partial(fit_recentered, self._unfitted(), weight=None, even=False)

        def predictions(fits: Mapping[str, Callable[[Any, Any], Any]]) -> dict[str, Any]:
            found = {}
            for name, fit in fits.items():
                try:
                    found[name] = fit(X, y).predict(features)
                except ValueError as error:  # the measurements stand without it
                    notes.append(f"{name} could not be tried: {error}")
            return found

        with without_warnings():  # each fit would repeat those of the user's own
            fixes = predictions({k: fit_with_units(v, units) for k, v in self.fixes(aim).items()})
            return Retrained(fixes, predictions(probes), notes)

    def _weightings(self) -> dict[str, Any]:
        model = self.classifier
        settings = model.get_params() if hasattr(model, "get_params") else {}
        return {
            name: value
            for name, value in settings.items()
            if (own := name.rpartition("__")[2]) in _WEIGHTINGS
            and value is not None
            and (np.ndim(value) or value != _WEIGHTINGS[own])
        }

    def _unfitted(self) -> Any:
        """Clone the classifier for retraining, with 5 folds in place of any fixed `cv` splits."""
        model = clone(self.classifier)
        listed = [
            name
            for name, value in model.get_params().items()
            if name.rpartition("__")[2] == "cv"
            and (isinstance(value, list | tuple) or hasattr(value, "test_fold"))
        ]
        return model.set_params(**dict.fromkeys(listed, 5))

    def _feature_names(self, X: Any, coef: np.ndarray) -> list[str]:
        names = getattr(X, "columns", None)
        for step in self.steps:
            try:
                names = step.get_feature_names_out(names)
            except (AttributeError, ValueError):  # a transformer need not name its output
                names = None
        return [f"x{j}" for j in range(len(coef.T))] if names is None else list(map(str, names))


def fit_with_units(fix: Any, units: Any) -> Callable[[Any, Any], Any]:
    """Return the estimator's `fit`, set to keep each cluster of rows (`units`) within one fold."""
    return partial(fix.fit, groups=units) if isinstance(fix, DebiasedClassifier) else fix.fit


def _transformers(steps: Iterable[tuple[str, Any]]) -> list[Any]:
    """A pipeline's transformers as a flat list, since a slice of it may not count as fitted."""
    found = []
    for _, step in steps:
        if isinstance(step, Pipeline):
            found += _transformers(step.steps)
        elif hasattr(step, "transform"):  # not "passthrough", nor a step that only resamples
            found.append(step)
    return found
