"""Look inside a user's model, and train it again: to fix it, and to see what made it biased."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from fwba_jax._audit.causes import ModelFacts
from fwba_jax._audit.evidence import Linear
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.logits import LabeledLogits
from fwba_jax._inputs.scores import Kind
from fwba_jax._model import LinearModel, in_column_order
from fwba_jax.estimators import DebiasedClassifier, ExpertClassifier, FeatureParityClassifier
from fwba_jax.estimators._cross_fit import recorded_warnings
from fwba_jax.estimators._linear import fit_recentered, linear_parts
from fwba_jax.estimators._scores import (
    LOGITS,
    is_linear,
    probability_method,
    raw_scores,
    score_method,
)

# Settings that weigh the classes, in scikit-learn, XGBoost, LightGBM and CatBoost, and their
# neutral values.
_WEIGHTINGS = {
    **dict.fromkeys(("class_weight", "class_prior", "priors", "target_prior")),
    **dict.fromkeys(("class_weights", "auto_class_weights")),
    **{"fit_prior": True, "scale_pos_weight": 1, "is_unbalance": False},
}
_KINDS: dict[str, Kind] = {"predict_proba": "probabilities", "decision_function": "logits"}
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
            # "passthrough", and a step that only resamples, transform nothing.
            more = (step for _, step in model.steps[:-1] if hasattr(step, "transform"))
            return cls.of(model[-1], (*steps, *more))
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

    def score(self, features: Any) -> tuple[LabeledLogits | None, str]:
        """The classifier's logits, if it has one for each class, and the Python that gives them."""
        model = self.classifier
        try:
            method = score_method(model, features) if self.classes else None
        except Mistake:  # its predictions may only have overruled its probabilities
            method = (
                probability_method(model, features) if hasattr(model, "predict_proba") else None
            )
        logits = raw_scores(model, features, method) if method else None
        if logits is None or logits.shape[1] != len(self.classes):
            return None, ""
        calls = {"coef_": "X @ model.coef_.T + model.intercept_", LOGITS: "model.predict_proba(X)"}
        call = calls.get(str(method), f"model.{method}(X)")
        return LabeledLogits([logits], self.classes, _KINDS.get(str(method), "logits")), call

    def facts(self, X: Any, features: Any) -> ModelFacts:
        """Gather what the classifier shows of itself and its training, without training it."""
        counts = getattr(self.classifier, "class_count_", ())  # naive Bayes keeps them
        return ModelFacts(
            self.linear(X, features),
            weighting=self._weighting(),
            train_counts=dict(zip(self.classes, counts, strict=False)),
            has_probabilities=hasattr(self.classifier, "predict_proba"),
        )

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

    def fixes(
        self, aim: Mapping[Any, float] | None = None, units: Any = None
    ) -> dict[str, Callable[..., Any]]:
        """The function that fits each bias mitigation of the classifier to (X, y), by name.

        `aim` is a target prior. Rows of one of the `units` stay within a fold.
        """
        fits = {}
        if is_linear(self.classifier):
            frozen = FrozenEstimator(self.classifier)
            fits["parity"] = FeatureParityClassifier(frozen).fit
            fits["experts"] = ExpertClassifier(frozen).fit
        unfitted = self._unfitted()
        inner = unfitted.estimator if isinstance(unfitted, DebiasedClassifier) else unfitted
        shares = np.array([aim[label] for label in self.classes]) if aim else None
        prior = None if shares is None else shares / shares.sum()
        debiased = DebiasedClassifier(inner, target_prior=prior)
        return fits | {"debiased": partial(debiased.fit, groups=units)}

    def retrain(
        self,
        train: Sequence[Any],
        features: Any,
        is_biased: bool,
        aim: Mapping[Any, float] | None,
        notes: list[str],
        units: Any = None,
    ) -> dict[str, Any]:
        """Fit each fix to `train`, and if biased each probe of a cause; predict `features`."""
        model = self.classifier
        if not isinstance(model, BaseEstimator) or not self.classes:
            notes.append("It was not trained again, which needs a scikit-learn model.")
            return {}
        if not (is_biased or is_linear(model)):  # others may take long to train
            return {}
        fits = self.fixes(aim, units)
        if is_biased and (weighted := self._weightings()):
            neutral = {name: _WEIGHTINGS[name.rpartition("__")[2]] for name in weighted}
            fits["unweighted"] = self._unfitted().set_params(**neutral).fit
        if is_biased and not isinstance(model, DebiasedClassifier):
            fits["refit"] = self._unfitted().fit
            if is_linear(model):
                fits["centered"] = partial(fit_recentered, self._unfitted(), even=False)

        X, y, predictions = self.features(train[0]), np.ravel(train[1]), {}
        for name, fit in fits.items():
            try:
                with recorded_warnings():
                    predictions[name] = fit(X, y).predict(features)
            except ValueError as error:  # the measurements stand without it
                notes.append(f"{name} could not be tried: {error}")
        return predictions

    def _weighting(self) -> tuple[str, Any] | None:
        """The name and value of a setting by which the classifier weighs its classes, if any."""
        for name, value in self._weightings().items():
            if isinstance(value, Real) and not isinstance(value, bool):
                odds = value / (1 - value) if name == "target_prior" else value
                return name, {self.classes[-1]: odds}
            is_list = name.endswith("class_weights") and np.ndim(value) == 1
            return name, dict(zip(self.classes, value, strict=False)) if is_list else value
        return None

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


def score_labels(model: Any, X: Any) -> tuple[Any, Kind | None, str]:
    """Score several labels a row. Returns the scores, their kind, and the Python for them."""
    for method, kind in _KINDS.items():
        if hasattr(model, method):
            scores, call = getattr(model, method)(X), f"model.{method}(X)"
            if isinstance(scores, list):  # scikit-learn's trees give both columns of each label
                scores = np.column_stack([each[:, -1] * (each.shape[1] > 1) for each in scores])
                call = f"np.column_stack([p[:, -1] for p in {call}])"
            return scores, "logits" if np.min(scores) < 0 else kind, call
    return None, None, ""
