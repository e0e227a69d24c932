"""What `fit` takes, and the models that it returns."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import (
    SGDClassifier,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import theory
from fwba_jax import LinearModel, audit, fit, sample
from fwba_jax.distributions import Resampled

DATA = theory.synthetic(weak=22)
SGD = SGDClassifier(loss="log_loss", max_iter=5, tol=None)


@pytest.mark.parametrize("classes", [2, 3])
def test_stacked_fits_predict_with_stacked_groups(classes):
    X = np.random.default_rng(0).normal(size=(2, 90, 3))
    y, g = X[..., 0].argsort().argsort() * classes // 90, np.where(X[..., 1] > 0, "f", "m")
    models = fit(X, y, rule="naive-bayes", mitigation="debiased-by-group", sensitive_features=g)
    each = [models[i].decision_function(X[i], g[i]) for i in range(2)]
    np.testing.assert_allclose(models.decision_function(X, g), each)
    np.testing.assert_allclose(models.decision_function(X[1], g[1])[1], each[1])
    np.testing.assert_allclose(models[1].decision_function(X, g)[1], each[1])


@pytest.mark.parametrize("rule", ["naive-bayes", KNeighborsClassifier()])
def test_every_fitted_model_takes_groups_and_lists_its_classes(rule):
    X = np.random.default_rng(0).normal(size=(2, 30, 3))
    models = fit(X, np.where(X[..., 0] > 0, "a", "b"), rule=rule)
    for model, rows in ((models, X), (models[0], X[0])):
        assert model.classes_.tolist() == ["a", "b"]
        said = model.predict(rows, sensitive_features=rows[..., 1] > 0)
        np.testing.assert_array_equal(said, model.predict(rows))


@pytest.mark.parametrize("labels", [("ham", "spam"), (-1, 1), (1, 2)])
@pytest.mark.parametrize("rule", ["lbfgs", KNeighborsClassifier()])
def test_fit_takes_any_two_labels(labels, rule):
    X, y = sample(DATA, 40)
    named = np.take(labels, y.astype(int))
    model, plain = fit(X, named, rule=rule), fit(X, y, rule=rule)
    assert model.predict(X).tolist() == np.take(labels, plain.predict(X).astype(int)).tolist()
    assert audit(model, X, named).bias == audit(plain, X, y).bias
    both = fit(np.stack([X, X]), np.stack([named, named]), rule=rule)
    assert both.predict(X).tolist() == [model.predict(X).tolist()] * 2


@pytest.mark.parametrize("groups", [lambda y: np.zeros(len(y)), lambda y: y])
def test_groups_that_leave_nothing_to_hold_out_are_refused(groups):
    X, y = sample(DATA, 40)
    few = pytest.warns(UserWarning, match="sensitive_features")
    with few, pytest.raises(ValueError, match="from two units"):
        fit(X, y, mitigation="debiased", groups=groups(y))


@pytest.mark.parametrize(
    ("coef", "row", "message"),
    [(1, np.nan, "missing"), (0, np.inf, "infinite"), (np.nan, 1, "diverged")],
)
def test_no_class_is_given_without_a_score(coef, row, message):
    with pytest.raises(ValueError, match=message):
        LinearModel(np.array([coef, 1.0]), np.array(0), np.array(True)).predict([[row, 1]])


@pytest.mark.parametrize(
    "rule",
    [
        "lbfgs",
        KNeighborsClassifier(),
        make_pipeline(make_column_transformer((StandardScaler(), ["c", "a"])), SGD),
    ],
)
def test_fit_keeps_a_data_frames_column_names(rule):
    X, y = sample(theory.synthetic(weak=2), 40)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = fit(frame, y, rule=rule)
    assert model.predict(frame[list("dbac")]).tolist() == model.predict(X).tolist()
    assert model.predict(X[:, [3, 1, 0, 2]]).tolist() != model.predict(X).tolist()
    with pytest.raises(ValueError, match="lacks the columns 'a'"):
        model.predict(frame.rename(columns={"a": "e"}))


def test_very_few_units_get_a_warning():
    X, y = sample(DATA, 40)
    for make in (partial(fit, rule="naive-bayes"), Resampled):
        with pytest.warns(UserWarning, match="pass sensitive_features"):
            make(X, y, groups=np.arange(40) % 2)
        make(X, y, groups=np.arange(40) // 2)
