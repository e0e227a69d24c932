"""Audit a model that we train ourselves: every row is predicted by a fit that did not see it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, add_dummy_feature
from threadpoolctl import threadpool_limits

from fwba_jax._audit.data import complete_rows, prepare
from fwba_jax._audit.model_facts import ModelFacts, Retrained
from fwba_jax._audit.pipeline import run_audit
from fwba_jax._audit.quiet import without_warnings
from fwba_jax._audit.result import Audit
from fwba_jax._audit.user_model import UnwrappedModel, fit_with_units
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import stratified_folds
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import listing
from fwba_jax._io.features import Features, features
from fwba_jax._io.files import to_csv
from fwba_jax._io.inputs import Inputs
from fwba_jax._io.table import column_name
from fwba_jax.estimators._linear import linear_parts

log = logging.getLogger(__name__)

FOLDS = 5
_FEWEST_ROWS = 3  # so that each fold trains on two of a class, which debiased needs


class _PenalizedIntercept(LogisticRegression):
    """Logistic regression that penalizes its intercept, as liblinear does, but faster."""

    def fit(self, X: Any, y: Any) -> "_PenalizedIntercept":
        weights = super().fit(add_dummy_feature(X), y).coef_
        self.intercept_, self.coef_, self.n_features_in_ = weights[:, 0], weights[:, 1:], X.shape[1]
        return self


class _TypicalSizeScaler(MaxAbsScaler):
    """Scale each feature by the root mean square of its nonzero values.

    The largest value would let one outlier crush a feature, and the standard deviation would blow
    up rare categories.
    """

    def fit(self, X: Any, y: Any = None) -> "_TypicalSizeScaler":
        X = super().fit(X).transform(X)  # so that no square overflows
        squares, filled = (X * X).sum(axis=0), (X != 0).sum(axis=0)
        self.scale_ *= np.sqrt(np.where(filled, squares / np.maximum(filled, 1), 1))
        return self


MODELS: dict[str, tuple[Callable[[], Any], str]] = {
    "lbfgs-penalized-intercept": (
        partial(_PenalizedIntercept, fit_intercept=False, tol=1e-6, max_iter=5000),
        "converged logistic regression with a penalized intercept",
    ),
    "lbfgs": (
        partial(LogisticRegression, tol=1e-6, max_iter=5000),
        "converged logistic regression with a free intercept",
    ),
    "sgd": (
        partial(SGDClassifier, loss="log_loss", max_iter=5, tol=None, random_state=0),
        "logistic regression by five epochs of SGD",
    ),
}


def audit_by_training(
    inputs: Inputs, model: str, ignore: Sequence[str], *, saves: bool
) -> tuple[Audit, str | None]:
    """Train a linear `model` on a file's columns, and audit its cross-validated predictions.

    If `saves`, the coefficients of the model with the recommended fix are returned too, as CSV.
    """
    table, (keep, missing) = inputs.table, complete_rows({"label": pd.isna(inputs.y)})
    asked, units = inputs.asked, None if inputs.units is None else inputs.units[keep]
    unused = [*ignore, *inputs.chosen["weights"], *inputs.chosen["unit"]]
    skip = {inputs.target, *(column_name(name, list(table.columns)) for name in unused)}
    encoded = features(table, keep, skip, asked.missing, asked.decimal)
    training = CrossValidation(
        encoded, inputs.y[keep], units, f"the column {inputs.target!r}", model
    )
    # As a categorical, a group whose rows were all left out is still listed.
    groups = {by: pd.Categorical(column)[keep] for by, column in (inputs.groups or {}).items()}
    weight = None if inputs.weight is None else inputs.weight[keep]
    with threadpool_limits(1):  # NumPy's and SciPy's threads slow each other down in L-BFGS
        audit = training.audit(groups or None, inputs.positive, weight)
        coefficients = to_csv(training.coefficients(audit, weight)) if saves else None
    left_out, notes = audit.rows_left_out + int((~keep).sum()), audit.notes + table.notes
    audit = replace(audit, rows_left_out=left_out, missing=audit.missing | missing, notes=notes)
    return audit, coefficients


class CrossValidation:
    """Fits a linear model by five-fold cross-validation, and audits its held-out predictions.

    Classes are numbered in the order in which they appear, not by name.
    """

    def __init__(
        self, features: Features, y: np.ndarray, units: Any, target: str, model: str
    ) -> None:
        self.features, self.y, self.units, self.model = features, y, units, model
        self.codes, self.classes = pd.factorize(y)
        if len(self.classes) < 2:
            raise Mistake(f"{target} has only one class, {self.classes[0]!r}; an audit needs two.")
        own = self.codes if units is None else np.unique([self.codes, units], axis=1)[0]
        if rare := self.classes[np.bincount(own) < _FEWEST_ROWS].tolist():
            what = "rows" if units is None else "units"
            raise Mistake(
                f"Training needs {_FEWEST_ROWS} {what} of each class, "
                f"and {target} has fewer of {listing(rare, 5)}. Are these typing errors, "
                "or is this column not the classes?"
            )

    def audit(self, groups: Any, pos_label: Any, weight: np.ndarray | None) -> Audit:
        X, whole = self.features.X, UnwrappedModel.of(self._fit_to_all)
        logits = pd.DataFrame(self._scores, columns=pd.Index(self.classes, dtype=object))
        linear = whole.linear(X, whole.features(X))
        method = (
            f"The model is {MODELS[self.model][1]}, on {X.shape[1]:,} features, each divided by "
            f"its typical size. Predictions are from {FOLDS}-fold cross-validation; intervals "
            "take those fits as given. The features' parts are those of a fit to all rows. "
            "With --out, coefficients.csv holds the model with the recommended fix."
        )
        if linear:
            linear = linear._replace(classes=list(self.classes), feature_names=self.features.names)
        notes = [method, *self.features.notes]
        facts = ModelFacts(linear=linear, retrain=self._retrain, notes=notes)
        data = prepare(self.y, None, logits, weight, units=self.units)
        return run_audit(data, facts, groups, pos_label)

    def _retrain(self, biased: bool, _: object) -> Retrained:
        """Fit each fix and diagnostic variant in every fold; join the held-out predictions."""
        X, each = self.features.X, []
        for number, (held_out, model) in enumerate(self._folds, 1):
            log.info("Trying the fixes: fold %d of %d.", number, FOLDS)
            train = X[~held_out], self.codes[~held_out]
            units = None if self.units is None else self.units[~held_out]
            each.append(model.retrain(train, model.features(X[held_out]), biased, None, units))
        order = np.concatenate([np.flatnonzero(held_out) for held_out, _ in self._folds]).argsort()

        def joined(folds: list[Any]) -> dict[str, np.ndarray]:
            names = [name for name in folds[0] if all(name in fold for fold in folds)]
            return {n: self.classes[np.concatenate([f[n] for f in folds])[order]] for n in names}

        fixes, probes, notes = map(list, zip(*each, strict=True))
        return Retrained(joined(fixes), joined(probes), list(dict.fromkeys(chain(*notes))))

    def coefficients(self, audit: Audit, weight: np.ndarray | None) -> pd.DataFrame:
        """Fit the model with the recommended fix to all rows; list its unscaled coefficients."""
        whole, X = UnwrappedModel.of(self._fit_to_all), self.features.X
        classifier = whole.classifier
        if fix := whole.fixes().get(str(audit.recommendation)):
            with without_warnings():
                classifier = fit_with_units(fix, self.units)(whole.features(X), self.codes)
        coef, intercept = linear_parts(classifier)
        if audit.recommendation == "match-prior":
            fit = Correction.fit(self._scores, y=self.codes, sample_weight=weight, kind="logits")
            intercept = intercept + fit.offsets[-len(intercept) :]
        values = np.column_stack([intercept, coef / self._fit_to_all[1].scale_])
        classes = self.classes
        if len(classes) == 2:
            classes, values = [audit.positive], values * (1 if classes[1] == audit.positive else -1)
        names = ["(intercept)", *self.features.names]
        fill = np.append(np.nan, self._fit_to_all[0].statistics_)
        return pd.concat(
            pd.DataFrame({"class": label, "feature": names, "coefficient": row, "if_missing": fill})
            for label, row in zip(classes, values, strict=True)
        )

    @cached_property
    def _folds(self) -> list[tuple[np.ndarray, UnwrappedModel]]:
        folds = stratified_folds(self.codes, self.units, FOLDS, 1, np.random.default_rng(0))
        if any(len(np.unique(self.codes[~rows])) < len(self.classes) for rows in folds):
            raise Mistake("One fold holds every unit of a class. Merge or drop the rarest classes.")
        return [(rows, UnwrappedModel.of(self._fit(~rows))) for rows in folds if rows.any()]

    @cached_property
    def _scores(self) -> np.ndarray:
        scores = np.zeros((len(self.y), len(self.classes)))
        for held_out, model in self._folds:
            rows = model.features(self.features.X[held_out])
            scores[held_out] = model.logits(rows, "decision_function")
        return scores

    @cached_property
    def _fit_to_all(self) -> Pipeline:
        return self._fit(np.ones(len(self.y), bool))

    def _fit(self, rows: np.ndarray) -> Pipeline:
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        pipeline = make_pipeline(imputer, _TypicalSizeScaler(), MODELS[self.model][0]())
        return pipeline.fit(self.features.X[rows], self.codes[rows])
