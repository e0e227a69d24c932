"""Audit a model that we train ourselves: every row is predicted by a fit that did not see it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, add_dummy_feature
from threadpoolctl import threadpool_limits

from fwba_jax._audit.api import run_audit
from fwba_jax._audit.causes import ModelFacts
from fwba_jax._audit.data import AuditInput, columns_of, prepare
from fwba_jax._audit.report import Audit
from fwba_jax._audit.user_model import UnwrappedModel
from fwba_jax._correction.correction import Correction
from fwba_jax._correction.cross_fitting import stratified_folds, usable_folds
from fwba_jax._inputs.checks import Mistake, listing
from fwba_jax._inputs.logits import LabeledLogits
from fwba_jax._io.features import Features
from fwba_jax.estimators._cross_fit import recorded_warnings
from fwba_jax.estimators._linear import linear_parts
from fwba_jax.estimators._scores import raw_scores

log = logging.getLogger(__name__)

FOLDS = 5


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
    given: AuditInput, features: Features, model: str, *, notes: Sequence[str], saves: bool
) -> tuple[Audit, pd.DataFrame | None]:
    """Train one of `MODELS` on `features`, and audit its cross-validated predictions.

    `features` holds only the rows that have a label. If `saves`, the coefficients of the model with
    the recommended fix are returned too.
    """
    keep = ~pd.isna(given.y_true)
    y, units, weight = (
        None if column is None else column[keep]
        for column in (given.y_true, given.units, given.sample_weight)
    )
    # As a categorical, a group whose rows were all left out is still listed.
    groups = {by: pd.Categorical(column)[keep] for by, column in columns_of(given.groups).items()}
    given = replace(given, y_true=y, units=units, sample_weight=weight, groups=groups)
    method = (
        f"The model is {MODELS[model][1]}, on {len(features.names):,} features, each divided by "
        f"its typical size. Each row's prediction comes from {FOLDS}-fold cross-validation. The "
        "intervals cover the choice of test rows, but not that of training rows. Any figures for "
        "single features are from a fit to all rows. With --out, coefficients.csv holds the model "
        "with the recommended fix."
    )
    with threadpool_limits(1):  # NumPy's and SciPy's threads slow each other down in L-BFGS
        fits = _CrossValidation(given, features, model)
        data = prepare(given, LabeledLogits([fits.logits], fits.classes.tolist()))
        audit = run_audit(data, [method, *features.notes, *notes], model=fits.facts())
        coefficients = fits.list_coefficients(audit) if saves else None
    unlabeled = int((~keep).sum())
    left_out, missing = audit.rows_left_out + unlabeled, audit.missing | {"label": unlabeled}
    return replace(
        audit, model=MODELS[model][1], rows_left_out=left_out, missing=missing
    ), coefficients


class _CrossValidation:
    """A linear model fitted to all rows, and to all but each fold; and its held-out `logits`.

    Classes are numbered in the order in which they appear, so that their names change nothing.
    """

    def __init__(self, given: AuditInput, features: Features, model: str) -> None:
        X, (codes, classes) = features.X, pd.factorize(given.y_true)
        self.given, self.features, self.codes, self.classes = given, features, codes, classes
        if len(classes) < 2:
            raise Mistake(
                f"{given.names[0]} has only one class, {listing(classes)}; an audit needs two."
            )
        folds = stratified_folds(codes, given.units, FOLDS, 1, np.random.default_rng(0))
        usable_folds(codes, ~folds, folds, classes)  # refuses, unless every fold is usable

        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        pipeline = make_pipeline(imputer, _TypicalSizeScaler(), MODELS[model][0]())
        self.logits, self.folds = np.zeros((len(codes), len(classes))), []
        for held_out in folds[folds.any(axis=1)]:
            fitted = clone(pipeline).fit(X[~held_out], codes[~held_out])
            self.logits[held_out] = raw_scores(fitted, X[held_out], "decision_function")
            self.folds.append((held_out, UnwrappedModel.of(fitted)))
        self.whole = UnwrappedModel.of(pipeline.fit(X, codes))
        self.scaled = self.whole.features(X)

    def facts(self) -> ModelFacts:
        linear = self.whole.linear(self.features.X, self.scaled)
        names = {"classes": self.classes.tolist(), "feature_names": self.features.names}
        return ModelFacts(linear and linear._replace(**names), self._retrain)

    def _retrain(self, is_biased: bool, _: object, notes: list[str]) -> dict[str, Any]:
        """Fit each fix and probe in every fold, and keep those that every fold could fit."""
        X, units, parts = self.features.X, self.given.units, []
        for number, (held_out, each) in enumerate(self.folds, 1):
            log.info("Trying the fixes: fold %d of %d.", number, FOLDS)
            train, rows = (X[~held_out], self.codes[~held_out]), each.features(X[held_out])
            own = None if units is None else units[~held_out]
            found = each.retrain(train, rows, is_biased, None, notes, own)
            parts.append(pd.DataFrame(found, np.flatnonzero(held_out)))
        joined = pd.concat(parts, join="inner").sort_index()
        return {name: self.classes[joined[name]] for name in joined}

    def list_coefficients(self, audit: Audit) -> pd.DataFrame:
        """Fit the model with the recommended fix to all rows; list its unscaled coefficients."""
        (imputer, scaler), classifier = self.whole.steps, self.whole.classifier
        if fit := self.whole.fixes(units=self.given.units).get(str(audit.recommendation)):
            with recorded_warnings():
                classifier = fit(self.scaled, self.codes)
        coef, intercept = linear_parts(classifier)
        if audit.recommendation == "match-prior":
            weight = self.given.sample_weight
            fix = Correction.fit(self.logits, y=self.codes, sample_weight=weight, kind="logits")
            intercept = intercept + fix.offsets[-len(intercept) :]
        classes, values = self.classes, np.column_stack([intercept, coef / scaler.scale_])
        if len(classes) == 2:
            classes, values = [audit.positive], values if classes[1] == audit.positive else -values
        names, fill = ["(intercept)", *self.features.names], [np.nan, *imputer.statistics_]
        return pd.concat(
            pd.DataFrame({"class": label, "feature": names, "coefficient": row, "if_missing": fill})
            for label, row in zip(classes, values, strict=True)
        )
