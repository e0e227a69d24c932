"""Look inside a user's model, and train it again: to fix it, and to see what made it biased."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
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

from fwba_jax._audit.assemble import Trials
from fwba_jax._audit.parts import Linear
from fwba_jax._inputs.checks import Mistake
from fwba_jax._model import LinearModel
from fwba_jax.estimators import DebiasedClassifier, ExpertClassifier, FeatureParityClassifier
from fwba_jax.estimators._linear import linear_parts
from fwba_jax.estimators._recentered import fit_recentered
from fwba_jax.estimators._scores import is_linear, raw_scores

# Settings that weigh the classes, in scikit-learn, XGBoost and LightGBM, and their neutral values.
_WEIGHTINGS = {
    **dict.fromkeys(("class_weight", "class_prior", "priors", "target_prior")),
    **{"fit_prior": True, "scale_pos_weight": 1, "is_unbalance": False},
}
_CONVERGED = (
    LogisticRegression | RidgeClassifier | RidgeClassifierCV | LinearDiscriminantAnalysis | SVC
)


@dataclass(frozen=True)
class Opened:
    """A model as the steps that make its features, and the classifier that they feed."""

    steps: tuple[Any, ...]
    classifier: Any

    @classmethod
    def of(cls, model: Any, steps: tuple[Any, ...] = ()) -> "Opened":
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
        if isinstance(model := self.classifier, LinearModel):
            return [False, True] if model.classes is None else model.classes.tolist()
        return np.asarray(getattr(model, "classes_", [])).tolist()

    def features(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X)
        return X

    def logits(self, features: Any) -> pd.DataFrame | None:
        """Its scores, by class, if it gives any."""
        try:
            scores = raw_scores(self.classifier, features)
        except Mistake:
            return None
        if scores.shape[1] != len(self.classes):
            return None
        return pd.DataFrame(scores, columns=pd.Index(self.classes, dtype=object))

    def linear(self, X: Any, features: Any) -> Linear | None:
        model = self.classifier
        if isinstance(model, LinearModel):
            coef, intercept = model.coef[None].astype(float), np.reshape(model.intercept, 1)
        elif is_linear(model):
            coef, intercept = linear_parts(model)
        else:
            return None
        if len(coef) == 1:
            coef, intercept = np.vstack([0 * coef, coef]), np.append(0, intercept)
        free = isinstance(model, _CONVERGED | DebiasedClassifier) and (
            getattr(model, "fit_intercept", True) and getattr(model, "solver", "") != "liblinear"
        )
        rows = (
            sparse.csr_array(features) if sparse.issparse(features) else np.asarray(features, float)
        )
        return Linear(coef, intercept, self.classes, rows, self._names(X, coef.shape[1]), free)

    def weighting(self) -> tuple[str, Any] | None:
        """The name and value of a setting by which it weighs its classes."""
        for name, value in self._weightings().items():
            if (
                np.ndim(value) == 0
                and isinstance(value, int | float)
                and not isinstance(value, bool)
            ):
                odds = value / (1 - value) if name == "target_prior" else value
                return name, {self.classes[-1]: odds}
            return name, value
        return None

    def train_counts(self) -> dict[Any, float] | None:
        """Naive Bayes records them."""
        counts = getattr(self.classifier, "class_count_", None)
        return None if counts is None else dict(zip(self.classes, counts.tolist(), strict=True))

    def fixes(self, aim: Mapping[Any, float] | None = None) -> dict[str, Any]:
        """The mitigations that suit it, unfitted. They take its `features`."""
        fixes: dict[str, Any] = {}
        if is_linear(self.classifier):
            frozen = FrozenEstimator(self.classifier)
            fixes = {"parity": FeatureParityClassifier(frozen), "experts": ExpertClassifier(frozen)}
        unfitted = self._unfitted()
        inner = unfitted.estimator if isinstance(unfitted, DebiasedClassifier) else unfitted
        prior = None
        if aim:
            prior = np.array([aim[label] for label in self.classes])
            prior /= prior.sum()
        return fixes | {"debiased": DebiasedClassifier(inner, target_prior=prior)}

    def trials(
        self, train: tuple[Any, Any], features: Any, biased: bool, aim: Mapping[Any, float] | None
    ) -> Trials:
        """Train on `train`, and predict the rows that have these `features`."""
        if not isinstance(self.classifier, BaseEstimator) or not self.classes:
            return Trials({}, {}, ["It was not trained again, which needs a scikit-learn model."])
        if not (biased or is_linear(self.classifier)):  # others may take long to train
            return Trials({}, {}, [])
        X, y, notes = self.features(train[0]), np.ravel(train[1]), []
        probes: dict[str, Callable[[Any, Any], Any]] = {}
        if biased and (weighted := self._weightings()):
            neutral = {name: _WEIGHTINGS[name.rpartition("__")[2]] for name in weighted}
            probes["unweighted"] = self._unfitted().set_params(**neutral).fit
        if (
            biased
            and is_linear(self.classifier)
            and not isinstance(self.classifier, DebiasedClassifier)
        ):
            probes["refit"] = self._unfitted().fit
            probes["centered"] = lambda X, y: fit_recentered(
                self._unfitted(), X, y, None, even=False
            )

        def predictions(fits: Mapping[str, Callable[[Any, Any], Any]]) -> dict[str, Any]:
            found = {}
            for name, fit in fits.items():
                try:
                    found[name] = fit(X, y).predict(features)
                except ValueError as error:  # the measurements stand without it
                    notes.append(f"{name} could not be tried: {error}")
            return found

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # each fit would repeat what the user's own has said
            fixes = predictions({name: fix.fit for name, fix in self.fixes(aim).items()})
            return Trials(fixes, predictions(probes), notes)

    def _weightings(self) -> dict[str, Any]:
        settings = (
            self.classifier.get_params() if isinstance(self.classifier, BaseEstimator) else {}
        )
        return {
            name: value
            for name, value in settings.items()
            if (own := name.rpartition("__")[2]) in _WEIGHTINGS
            and value is not None
            and (np.ndim(value) or value != _WEIGHTINGS[own])
        }

    def _unfitted(self) -> Any:
        """Listed splits are of the rows that it had, and would not fit a fold of them."""
        model = clone(self.classifier)
        listed = [
            name
            for name, value in model.get_params().items()
            if name.rpartition("__")[2] == "cv"
            and (isinstance(value, list | tuple) or hasattr(value, "test_fold"))
        ]
        return model.set_params(**dict.fromkeys(listed, 5))

    def _names(self, X: Any, count: int) -> list[str]:
        names = getattr(X, "columns", None)
        for step in self.steps:
            try:
                names = step.get_feature_names_out(names)
            except (AttributeError, ValueError):  # a transformer need not name its output
                names = None
        return [f"x{j}" for j in range(count)] if names is None else list(map(str, names))


def _transformers(steps: Iterable[tuple[str, Any]]) -> list[Any]:
    """One by one: a slice of a pipeline is not fitted if its last step has nothing to learn."""
    found = []
    for _, step in steps:
        if isinstance(step, Pipeline):
            found += _transformers(step.steps)
        elif hasattr(step, "transform"):  # not "passthrough", nor a step that only resamples
            found.append(step)
    return found
