import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold, ShuffleSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

import theory
from fwba_jax import fit, sample
from fwba_jax.estimators import DebiasedClassifier, _linear
from fwba_jax.estimators._cross_fit import folds
from tests.helpers import PenalizedIntercept

DATA = theory.synthetic(weak=100)
X, Y = sample(DATA, 150)


def sgd(loss="log_loss"):
    return SGDClassifier(loss, max_iter=5, tol=None, random_state=0)


def exact(model, data=DATA):
    return theory.performance(data, model.coef_[0], model.intercept_[0])


def classes(n, shares, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return rng.normal(size=(n, len(shares))) + 1.3 * np.eye(len(shares))[y], y


def total_variation(said, y):
    return np.abs(np.bincount(said, minlength=y.max() + 1) - np.bincount(y)).sum() / 2 / len(y)


@pytest.mark.parametrize(
    ("inner", "layout"),
    [(sgd(), np.asarray), (sgd("hinge"), sparse.csr_array), (PenalizedIntercept(), np.asarray)],
)
def test_it_removes_each_linear_classifiers_own_bias(inner, layout):
    samples = [sample(DATA, 150, run=run) for run in range(6)]  # one alone is off by 3 points or so
    samples = [(x.astype(float), y) for x, y in samples]
    before = np.mean([exact(inner.fit(x, y)).bias for x, y in samples])
    after = np.mean([exact(DebiasedClassifier(inner).fit(layout(x), y)).bias for x, y in samples])
    assert abs(after) < 0.035 < 0.1 < before


@pytest.mark.parametrize(
    "inner",
    [
        LogisticRegression(),
        GaussianNB(),
        RandomForestClassifier(8, min_samples_leaf=20, random_state=0),
        KNeighborsClassifier(25),
    ],
)
@pytest.mark.parametrize("shares", [[0.85, 0.15], [0.6, 0.25, 0.1, 0.05]])
def test_it_removes_any_classifiers_own_bias_and_is_calibrated(inner, shares):
    train, (rows, y) = classes(2000, shares, 0), classes(4000, shares, 1)
    fixed = DebiasedClassifier(inner, cv=3).fit(*train)
    assert total_variation(fixed.predict(rows), y) < 0.03
    assert total_variation(inner.fit(*train).predict(rows), y) > 0.035
    assert hasattr(fixed, "coef_") == hasattr(inner, "coef_")
    chances = fixed.predict_proba(rows)
    bins = (
        pd.DataFrame({"said": chances[:, 1], "true": y == 1})
        .groupby(pd.qcut(chances[:, 1], 4, duplicates="drop"), observed=True)
        .mean()
    )
    np.testing.assert_allclose(bins.said, bins.true, atol=0.05)
    assert total_variation(chances.argmax(axis=1), y) > 0.03  # so predict is not their argmax


@pytest.mark.parametrize("target", ["uniform", [1 / 3] * 3, {0: 0.33, 2: 0.33, 1: 0.33}])
def test_a_target_prior_for_many_classes(target):
    train, (rows, y) = classes(3000, [0.7, 0.2, 0.1], 0), classes(6000, [1 / 3] * 3, 1)
    fixed = DebiasedClassifier(GaussianNB(), target_prior=target).fit(*train)
    assert total_variation(fixed.predict(rows), y) < 0.03
    np.testing.assert_allclose(fixed.predict_proba(rows).mean(axis=0), 1 / 3, atol=0.02)


@pytest.mark.parametrize("inner", [LogisticRegression(), GaussianNB()])
def test_a_frozen_model_only_gets_offsets(inner):
    inner.fit(*classes(500, [0.8, 0.1, 0.1], 0))
    (rows, y), before = classes(3000, [1 / 3] * 3, 1), pickle.dumps(inner)
    fixed = DebiasedClassifier(FrozenEstimator(inner)).fit(rows, y)
    assert (
        total_variation(fixed.predict(rows), y)
        < 0.01
        < 0.2
        < total_variation(inner.predict(rows), y)
    )
    assert pickle.dumps(inner) == before
    np.testing.assert_array_equal(getattr(fixed, "coef_", 0), getattr(inner, "coef_", 0))


@pytest.mark.parametrize("last", [sgd(), MultinomialNB()])
def test_a_pipeline_takes_raw_text_frames_and_weights(last):
    rng, y = np.random.default_rng(0), np.resize(["ham", "spam", "ham", "eggs"], 200)
    texts = [f"{label if rng.random() < 0.8 else ''} word{rng.integers(9)}" for label in y]
    frame = pd.DataFrame({"text": texts, "plan": rng.choice(["free", "pro"], 200)})
    columns = make_column_transformer((CountVectorizer(), "text"), (OneHotEncoder(), ["plan"]))
    for rows, first in ((texts, CountVectorizer()), (frame, columns)):
        model = DebiasedClassifier(make_pipeline(first, last), cv=2)
        model = pickle.loads(pickle.dumps(model.fit(rows, y, sample_weight=1 + (y == "ham"))))
        assert model.score(rows, y) > 0.8
        assert model.estimators_[0].score(rows, y) > 0.8


@pytest.mark.parametrize("inner", [sgd(), SVC(kernel="linear", C=0.01)])
def test_each_folds_fit_takes_raw_rows(inner):
    rows = pd.DataFrame(X * np.geomspace(0.01, 10, 102) + 50).add_prefix("f")
    model = DebiasedClassifier(inner, cv=2).fit(rows, Y)
    assert model.method_ == "centered"
    assert min(fold.score(rows, Y) for fold in model.estimators_) > 0.7


def test_one_large_column_does_not_crush_the_others():
    rows, y = load_breast_cancer(return_X_y=True)
    for stretched in (rows, rows * np.where(np.arange(30), 1, 1e4)):
        assert (
            DebiasedClassifier(sgd()).fit(stretched[::2], y[::2]).score(stretched[1::2], y[1::2])
            > 0.94
        )


def test_it_keeps_the_users_scales_if_they_rank_better():
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    rows = np.column_stack([y + 0.4 * rng.normal(size=120), 1e-3 * rng.normal(size=(120, 300))])
    assert DebiasedClassifier(LogisticRegression()).fit(rows, y).method_ == "threshold-only"


def test_large_sparse_rows_get_the_benefit_of_centering(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(2100) % 2
    rows = rng.poisson(0.05 + 0.05 * y[:, None], (2100, 1000)).astype(float)

    def accuracy(train):
        return DebiasedClassifier(sgd()).fit(train, y[:100]).score(rows[100:], y[100:])

    dense = accuracy(rows[:100])
    monkeypatch.setattr(_linear, "_SMALL", 0)
    assert accuracy(sparse.csr_array(rows[:100])) > dense - 0.015 > 0.9


def test_undoing_a_class_weight_is_said():
    inner = LogisticRegression(class_weight="balanced")
    with pytest.warns(UserWarning, match="undoes the estimator's class_weight"):
        DebiasedClassifier(inner, cv=2).fit(X, Y)
    with warnings.catch_warnings(action="error"):
        DebiasedClassifier(inner, cv=2, target_prior="uniform").fit(X, Y)


def test_weights_that_the_estimator_cannot_take_are_refused():
    with pytest.raises(
        ValueError, match="KNeighborsClassifier cannot be fitted with sample_weight"
    ):
        DebiasedClassifier(KNeighborsClassifier()).fit(X, Y, sample_weight=np.ones(150))


def test_target_prior():
    rows, labels = sample(theory.synthetic(weak=10), 4000)
    deployed = theory.synthetic(weak=10, prior=0.1)
    plain, aimed = (
        DebiasedClassifier(LogisticRegression(), target_prior=p).fit(rows, labels)
        for p in (None, 0.1)
    )
    assert abs(exact(aimed, deployed).bias) < 0.015 < 0.1 < exact(plain, deployed).bias


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_stay_in_one_fold(cv):
    model, groups = DebiasedClassifier(sgd(), cv=cv), np.arange(150) // 5
    trained_on, held_out = folds(model._rows(X, Y, {"groups": groups}, {}), cv, groups, 0)
    assert all(
        not set(groups[a]) & set(groups[b]) for a, b in zip(trained_on, held_out, strict=True)
    )
    assert len(model.fit(X, Y, groups=groups).estimators_) == len(held_out)


def test_a_cv_that_scores_only_some_rows():
    model = DebiasedClassifier(sgd(), cv=ShuffleSplit(3, test_size=0.3, random_state=0)).fit(X, Y)
    assert abs(exact(model).bias) < 0.06


@pytest.mark.parametrize("prior", [0.5, 0.7])
def test_the_estimator_and_the_mitigation_give_nearly_the_same_model(prior):
    data = theory.synthetic(weak=100, prior=prior)
    rows, y = sample(data, 300)
    fresh = sample(data, 3000, run=1)[0]
    estimator = DebiasedClassifier(RidgeClassifier(100)).fit(rows, y)
    mitigated, plain = (
        fit(rows, y, rule=RidgeClassifier(100), mitigation=name) for name in ("debiased", "none")
    )
    assert estimator.method_ == "centered"
    assert np.corrcoef(estimator.coef_[0], mitigated.coef)[0, 1] > 0.999
    differ, control = (
        np.mean(estimator.predict(fresh) != m.predict(fresh)) for m in (mitigated, plain)
    )
    assert differ < 0.015 < control


def two_groups(n, seed):
    """A feature shows the group. The model cannot use it well: it is biased in opposite ways."""
    rng = np.random.default_rng(seed)
    sex = rng.integers(2, size=n)
    y = rng.random(n) < np.where(sex, 0.8, 0.2)
    rows = np.column_stack([y + rng.normal(size=n), 3 * sex + rng.normal(size=n)])
    return rows, y, np.array(["f", "m"])[sex]


@pytest.mark.parametrize("inner", [LogisticRegression(), GaussianNB(), "frozen"])
def test_sensitive_features_known_or_inferred(inner):
    (rows, y, sex), (new, truth, new_sex) = two_groups(6000, 0), two_groups(12_000, 1)
    if inner == "frozen":
        inner = FrozenEstimator(LogisticRegression().fit(*two_groups(500, 2)[:2]))
    plain = DebiasedClassifier(inner, cv=2).fit(rows, y)
    model = DebiasedClassifier(inner, cv=2).fit(rows, y, sensitive_features=sex)
    model = pickle.loads(pickle.dumps(model))

    def worst(said):
        return pd.Series(1.0 * said - truth).groupby(new_sex).mean().abs().max()

    assert worst(model.predict(new, sensitive_features=new_sex)) < 0.035  # 3 standard errors
    assert worst(model.predict(new)) < 0.035 < 0.045 < worst(plain.predict(new))
    assert worst(model.predict_proba(new, sensitive_features=new_sex)[:, 1]) < 0.035
    with pytest.raises(ValueError, match="fitted without sensitive_features"):
        plain.predict(new, sensitive_features=new_sex)


def test_groups_that_cannot_be_inferred_must_be_given():
    rows, y, _ = two_groups(200, 0)
    model = DebiasedClassifier(GaussianNB(), cv=2)
    model.fit(rows, y, sensitive_features=(many := np.arange(200) % 20))
    assert np.mean(model.predict(rows, sensitive_features=many) == y) > 0.7
    with pytest.raises(ValueError, match=r"could not be inferred.*30 rows"):
        model.predict(rows)


def test_a_protected_attribute_given_as_groups_is_warned_of():
    rows, y, sex = two_groups(200, 0)
    with pytest.warns(UserWarning, match="only 2 different values.*sensitive_features"):
        DebiasedClassifier(GaussianNB()).fit(rows, y, groups=sex)


@pytest.mark.parametrize("count", [3, 4])
def test_an_svcs_pairwise_scores_are_caught_in_any_wrapper(count):
    rows, y = classes(150, [1 / count] * count, 0)
    rows += 3 * np.eye(count)[y]
    pairwise = SVC(decision_function_shape="ovo")
    with pytest.raises(ValueError, match="agrees with its own predict"):
        DebiasedClassifier(GridSearchCV(pairwise, {"C": [1]}, cv=2), cv=2).fit(rows, y)
    bagged = BaggingClassifier(pairwise, 2, random_state=0).fit(rows, y)  # its votes will do
    assert DebiasedClassifier(FrozenEstimator(bagged)).fit(rows, y).score(rows, y) > 0.95


def test_a_moved_threshold_is_no_disagreement():
    rows, y = classes(300, [0.5, 0.5], 0)
    inner = FixedThresholdClassifier(GaussianNB(), threshold=0.95).fit(rows, y)
    assert DebiasedClassifier(FrozenEstimator(inner)).fit(rows, y).score(rows, y) > 0.75


class Recording(LogisticRegression):
    def fit(self, X, y, sample_weight=None, margin=None, eval_set=None):
        threads = max(pool["num_threads"] for pool in threadpool_info())
        self.seen_ = {"X": X, "margin": margin, "eval_set": eval_set, "threads": threads}
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("routing", [False, True])
def test_fit_parameters_reach_each_fold(routing):
    rows, y = classes(60, [0.5, 0.5], 0)
    with config_context(enable_metadata_routing=routing):
        inner, prefix = Recording(), "" if routing else "recording__"
        if routing:
            inner.set_fit_request(margin=True, eval_set=True, sample_weight=True)
        params = {f"{prefix}margin": rows[:, 0], f"{prefix}eval_set": [(rows[:9], y[:9])]}
        model = DebiasedClassifier(make_pipeline(inner), cv=2)
        model.fit(rows, y, sample_weight=1 + y, **params)
    for fold in model.estimators_:
        np.testing.assert_array_equal(fold[-1].seen_["margin"], fold[-1].seen_["X"][:, 0])
        np.testing.assert_array_equal(fold[-1].seen_["eval_set"][0][0], rows[:9])


def test_small_fits_use_one_thread_and_leave_the_limit_as_it_was():
    with threadpool_limits(2):
        before = threadpool_info()
        model = DebiasedClassifier(Recording(), cv=2).fit(*classes(60, [0.5, 0.5], 0))
        assert threadpool_info() == before
    assert {fold.seen_["threads"] for fold in model.estimators_} == {1}


def test_warnings_are_merged_but_never_intercepted_on_another_thread():
    model = DebiasedClassifier(LogisticRegression(max_iter=1), cv=2)
    with pytest.warns(UserWarning, match="converge") as merged:
        model.fit(X, Y)
    with pytest.warns(UserWarning, match="converge") as passed, ThreadPoolExecutor(1) as pool:
        pool.submit(model.fit, X, Y).result()
    assert (len(merged), len(passed)) == (1, 16)


def test_swapping_the_classes_negates_the_model():
    one, other = (DebiasedClassifier(RidgeClassifier()).fit(X.astype(float), y) for y in (Y, ~Y))
    np.testing.assert_allclose(one.decision_function(X), -other.decision_function(X), atol=1e-7)
