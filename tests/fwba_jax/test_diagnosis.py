"""The cause and the advice, on models whose fault was planted."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import theory
from benchmarks._planted import CAUSES, plant
from fwba_jax import audit, audit_predictions
from tests.fwba_jax.normal_rows import draw


def rows(prior, n, run, strong=4):
    return draw(theory.synthetic(weak=2, strong=strong, prior=prior), n, run)


@pytest.mark.parametrize("cause", CAUSES[:-1])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_planted_causes_are_named(cause):
    rng, named = np.random.default_rng(0), []
    while len(named) < 4:
        case = plant(cause, rng)
        if case.classes <= 3 and case.kind != "forest":  # those take longer
            (X, y), model = case.fresh, case.model.fit(*case.train)
            if abs(np.mean(model.predict(X) == 0) - np.mean(y == 0)) > 0.07:
                named.append(audit(model, *case.held_out, train=case.train).cause)
    assert named.count(cause) >= 3
    assert set(named) <= {cause, "unexplained"}


def test_only_scores_can_show_that_a_bias_is_the_price_of_accuracy():
    train, (X, y) = rows(0.8, 5000, 0, strong=2), rows(0.8, 5000, 1, strong=2)
    model = LogisticRegression().fit(*train)
    expected = theory.bayes_bias(0.8, theory.synthetic(weak=2).distance)
    scored = audit_predictions(y, None, scores=model.predict_proba(X))
    for result in (audit(model, X, y, train=train), scored):
        assert (result.cause, result.recommendation) == ("prior", "none")
        assert result.bayes_bias == pytest.approx(expected, abs=0.015)
    unscored = audit_predictions(y, model.predict(X))
    assert (unscored.cause, unscored.recommendation, unscored.bayes_bias) == (
        "unexplained",
        None,
        None,
    )


def test_a_model_that_hardly_predicts_the_rare_class_is_not_left_alone():
    train, (X, y) = rows(0.2, 2000, 0), rows(0.2, 8000, 1)
    result = audit(LogisticRegression(C=1e-3).fit(*train), X, y)
    assert (result.cause, result.recommendation) == ("unexplained", "match-prior")
    assert result.fixes[-1].accuracy_change > 0.04


def test_a_shifted_prior_gets_a_fix_that_aims_at_the_new_one():
    train, (X, y) = rows(0.5, 2000, 0), rows(0.1, 3000, 1)
    result = audit(LogisticRegression().fit(*train), X, y, train=train)
    assert (result.cause, result.recommendation) == ("prior-shift", "debiased")
    assert f"target_prior={y.mean():.3g}" in result.to_dict()["advice"]
    assert result.fixes[-1].accuracy_change > 0.05


@pytest.mark.parametrize("with_train", [False, True])
def test_a_chosen_bias_is_respected_and_its_price_in_recall_shown(with_train):
    train, (X, y) = rows(0.02, 4000, 0), rows(0.02, 4000, 1)
    model = LogisticRegression(class_weight="balanced").fit(*train)
    result = audit(model, X, y, train=train if with_train else None)
    assert (result.cause, result.recommendation) == ("class-weight", None)
    assert result.fixes[0].recall > result.fixes[-1].recall + 0.25
    assert "recall" in result.to_dict()["advice"]
    assert "Which features" not in str(result)


@pytest.mark.parametrize("fault", ["leak", "weights that it did not record"])
def test_what_leaves_no_evidence_is_not_blamed_on_the_offset(fault):
    (X, y), (X_test, y_test) = rows(0.5, 2000, 0), rows(0.5, 2000, 1)
    X, X_test = np.column_stack([X, y * (fault == "leak")]), np.column_stack([X_test, 0 * y_test])
    model = LogisticRegression().fit(X, y, sample_weight=1 + 4 * y * (fault != "leak"))
    for train in (None, (X, y)):
        assert audit(model, X_test, y_test, train=train).cause == "unexplained"


def test_noise_and_swapped_labels_are_warned_of_even_with_no_bias():
    rng = np.random.default_rng(0)
    y, other = rng.permuted(np.tile(np.arange(1000) % 2, (2, 1)), axis=1)
    assert audit_predictions(y, other).cause == "no-skill"
    swapped = audit_predictions(y, np.where(rng.random(1000) < 0.7, 1 - y, other))
    assert (swapped.cause, str(swapped)[:23]) == ("swapped-labels", "The labels look swapped")
    assert audit_predictions(y[:20], other[:20]).cause is None  # too few rows to say
