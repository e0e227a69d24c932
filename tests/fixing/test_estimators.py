import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import theory
from fwba_jax import sample
from fwba_jax.estimators import DebiasedClassifier, ExpertClassifier, FeatureParityClassifier

WRAPPERS = [FeatureParityClassifier, ExpertClassifier, DebiasedClassifier]
DATA = theory.synthetic(weak=100)
X, Y = sample(DATA, 150)
FRAME, WORDS = pd.DataFrame(X).add_prefix("f"), np.where(Y, "spam", "ham")


def sgd():
    return SGDClassifier(loss="log_loss", max_iter=5, tol=None, random_state=0)


@parametrize_with_checks(
    [
        *(wrapper(RidgeClassifier()) for wrapper in WRAPPERS[:2]),
        *(DebiasedClassifier(inner, cv=2) for inner in (RidgeClassifier(), GaussianNB())),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_in_a_grid_search_with_names_and_string_labels(wrapper):
    pipeline = make_pipeline(MaxAbsScaler().set_output(transform="pandas"), wrapper(sgd()))
    name = f"{wrapper.__name__.lower()}__estimator__alpha"
    best = GridSearchCV(pipeline, {name: [1e-4, 1e-2]}, cv=2).fit(FRAME, WORDS).best_estimator_
    assert np.mean(best.predict(FRAME) == WORDS) > 0.7
    assert best[-1].feature_names_in_[3] == "f3"


@pytest.mark.parametrize("wrapper", WRAPPERS[:2])
def test_a_frozen_model_is_pruned_and_left_as_it_was(wrapper):
    fitted = sgd().fit(FRAME[:50], WORDS[:50])
    coef = fitted.coef_.copy()
    pruned = wrapper(FrozenEstimator(fitted)).fit(FRAME, WORDS)
    np.testing.assert_array_equal(fitted.coef_, coef)
    np.testing.assert_array_equal(pruned.coef_, coef * pruned.support_)
    assert list(pruned.removed_features_) == list(FRAME.columns[~pruned.support_[0]]) != []
    with pytest.raises(ValueError, match="same order"):
        wrapper(FrozenEstimator(fitted)).fit(FRAME[FRAME.columns[::-1]], WORDS)
    with pytest.raises(ValueError, match="does not know"):
        wrapper(FrozenEstimator(fitted)).fit(FRAME, Y)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_sparse_rows_are_never_made_dense(wrapper):
    # Dense, this would take 160 GB.
    rng, y = np.random.default_rng(0), np.arange(100_000) % 2
    columns = (rng.integers(100, size=len(y)) + 60 * y).astype(np.int32)
    rows = sparse.csr_array(
        (np.ones(len(y)), columns, np.arange(len(y) + 1, dtype=np.int32)), shape=(len(y), 200_000)
    )
    model = wrapper(sgd()).fit(rows, y)
    assert model.score(rows, y) > 0.7


@pytest.mark.parametrize("wrapper", WRAPPERS[:2])
def test_the_error_names_what_was_wrapped(wrapper):
    with pytest.raises(ValueError, match="around its last step"):
        wrapper(make_pipeline(MaxAbsScaler(), sgd())).fit(FRAME.assign(plan="pro"), Y)
    with pytest.raises(ValueError, match="RandomForestClassifier has no coef_"):
        wrapper(RandomForestClassifier(1)).fit(X, Y)


def test_weights_choose_the_expert_that_repeated_rows_would():
    times = np.arange(150) % 4
    frozen = FrozenEstimator(sgd().fit(X[:40], Y[:40]))
    plain, weighted, repeated = (
        ExpertClassifier(frozen).fit(*given).support_
        for given in ((X, Y), (X, Y, 0.1 * times), (X.repeat(times, axis=0), Y.repeat(times)))
    )
    assert (weighted == repeated).all()
    assert (weighted != plain).any()


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (ExpertClassifier(DecisionTreeClassifier()), Y, "no coef_"),
        (ExpertClassifier(SVC(kernel="linear")), np.arange(150) % 3, "no single score"),
        (ExpertClassifier(sgd()), pd.Series(Y, index=range(1, 151)), "indexes"),
        (DebiasedClassifier(FrozenEstimator(sgd())), Y, "not fitted"),
        (DebiasedClassifier(sgd(), target_prior=[0.5, 0.2]), Y, "add up to 0.7"),
        (DebiasedClassifier(sgd()), ["a", "b"] * 74 + ["a", "odd"], "The class 'odd' must"),
        (DebiasedClassifier(SVC(decision_function_shape="ovo")), np.arange(150) % 4, "no score"),
        (DebiasedClassifier(sgd(), target_prior=70), Y, "between 0 and 1"),
        (DebiasedClassifier(sgd()), np.arange(150) == 0, "two rows"),
    ],
)
def test_misuse(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(FRAME, y)
