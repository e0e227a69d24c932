"""The cause and the advice, on models whose fault was planted."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import theory
from benchmarks._planted import CAUSES, plant
from fwba_jax import audit, audit_predictions
from fwba_jax._audit.user_model import UnwrappedModel
from fwba_jax.estimators._cross_fit import recorded_warnings
from tests.fixing.normal_rows import draw


def rows(prior, n, run, strong=4):
    return draw(theory.synthetic(weak=2, strong=strong, prior=prior), n, run)


@pytest.mark.parametrize(
    "cause", [name for name in CAUSES if name not in ("none", "boosted-weights")]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_planted_causes_are_named(cause, monkeypatch):
    monkeypatch.setattr(UnwrappedModel, "fixes", lambda *_: {})  # no cause rests on those 21 fits
    rng, named = np.random.default_rng(0), []
    while len(named) < 4:
        case = plant(cause, rng)
        if case.classes <= 3 and case.kind != "forest":  # those take longer
            (X, y), model = case.fresh, case.fitted()
            if abs(np.mean(model.predict(X) == 0) - np.mean(y == 0)) > 0.07:
                named.append(audit(model, *case.held_out, train=case.train).cause)
    assert named.count(CAUSES[cause]) >= 3
    assert set(named) <= {CAUSES[cause], "unexplained"}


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
    assert (result.cause, result.recommendation) == ("miscalibration", "match-prior")
    assert result.fixes[-1].accuracy_change > 0.04


@pytest.mark.parametrize(("then", "now", "advice"), [(0.1, 0.5, "debiased"), (0.5, 0.1, None)])
def test_a_shifted_prior_gets_a_fix_that_aims_at_the_new_one(then, now, advice):
    train, (X, y) = rows(then, 2000, 0), rows(now, 3000, 1)
    result = audit(LogisticRegression().fit(*train), X, y, train=train)
    # Training on more of a rare class is one way to make a screening model, so that is left open.
    assert (result.cause, result.recommendation) == ("prior-shift", advice)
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


def test_overconfident_scores_are_not_blamed_on_the_prior():
    """Small samples cannot show that recalibrating gains accuracy, which is no sign of `prior`."""
    rng, causes = np.random.default_rng(0), []
    for _ in range(20):
        y = rng.random(300) < 0.2
        calibrated = 3 * (3 * (y - 0.5) + rng.normal(size=300)) + np.log(1 / 4)
        causes.append(audit_predictions(y, None, scores=5 * (calibrated - 3)).cause)
    assert causes.count("miscalibration") >= 15
    assert causes.count("prior") <= 1


def test_a_boosted_models_sample_weights_are_named_from_the_model_or_from_its_scores():
    train, (X, y) = rows(0.1, 600, 0), rows(0.1, 2000, 1)
    model = GradientBoostingClassifier(n_estimators=5, max_depth=2, learning_rate=0.5)
    scores = model.fit(*train, sample_weight=1 + 8 * train[1]).predict_proba(X)
    from_scores = audit_predictions(y, None, scores=scores, train_labels=train[1])
    for result in (audit(model, X, y, train=train), from_scores):
        assert (result.cause, result.recommendation) == ("class-weight", None)
    assert audit_predictions(y, None, scores=scores).cause == "unexplained"  # it may be a shift


def test_a_class_that_is_never_predicted_is_not_taken_for_swapped_labels():
    counts = np.array([[251, 0, 243], [159, 0, 71], [32, 0, 847]]).ravel()
    y, said = (np.repeat(codes.ravel(), counts) for codes in np.indices((3, 3)))
    assert audit_predictions(y, said).cause == "unexplained"


def test_audits_on_threads_leave_later_warnings_alone():
    both_inside, first_done = threading.Barrier(2), threading.Event()

    def retrain(is_first):
        with recorded_warnings():
            both_inside.wait()
            assert is_first or first_done.wait(30)
        first_done.set()

    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(retrain, [True, False]))
    assert warnings.filters == before
    with recorded_warnings():
        warnings.warn("from a fit", stacklevel=1)
    assert warnings.filters == before


def test_labels_drawn_with_seed_zero_do_not_decide_which_rows_are_calibrated():
    rng = np.random.default_rng(0)
    y = rng.random(30_000) < 0.2
    calibrated = 2 * (2 * (y - 0.5) + rng.normal(size=len(y))) + np.log(1 / 4)
    result = audit_predictions(y, None, scores=calibrated)
    left = float(result.evidence.split(" is ")[-1].split()[0])
    assert (result.cause, left) == ("prior", pytest.approx(100 * result.bias, abs=1))
