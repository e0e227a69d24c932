import json
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, Normalizer
from sklearn.tree import DecisionTreeClassifier

import theory
from fwba_jax import Correction, audit, audit_predictions, fit
from fwba_jax._audit.cross_validation import MODELS
from fwba_jax._audit.data import AuditInput, prepare
from fwba_jax._audit.verdict import measure
from fwba_jax.metrics import directional_bias_amplification
from fwba_jax.metrics._table import p_value, paired_difference
from tests.fixing.normal_rows import draw
from tests.helpers import PenalizedIntercept


def split(data, n, held_out=2000, seed=0):
    return draw(data, n, 2 * seed), draw(data, held_out, 2 * seed + 1)


def sgd():
    return SGDClassifier(loss="log_loss", max_iter=5, tol=None, random_state=0)


@pytest.mark.parametrize(("gain", "loss"), [(0.12, 0.03), (0.05, 0.05), (0.02, 0.004), (0.25, 0.0)])
def test_the_interval_covers_the_true_bias(gain, loss):
    draws = np.random.default_rng(0).multinomial(500, [gain, loss, 1 - gain - loss], 2000)
    covered = 0
    for (gained, lost, _), times in zip(*np.unique(draws, axis=0, return_counts=True), strict=True):
        _, (low, high) = paired_difference([gained, lost, 500])
        covered += times * (low <= gain - loss <= high)
        assert (p_value(gained, lost) < 0.05) == (low > 0 or high < 0)
    assert 0.93 <= covered / 2000 <= 0.97


def test_the_audit_reports_that_interval():
    result = audit_predictions([0] * 300 + [1] * 200, [1] * 60 + [0] * 255 + [1] * 185)
    assert result.bias == 0.09
    assert result.bias_interval == pytest.approx(paired_difference([60, 15, 500])[1])
    assert (result.favored, result.effect, result.accuracy) == (1, "attenuates", 0.85)


def test_extreme_predictions():
    perfect, constant = (
        audit_predictions([0, 1] * 50, [0, 1] * 50),
        audit_predictions([0, 1] * 50, [1] * 100),
    )
    assert (perfect.favored, perfect.significant, perfect.recommendation) == (None, False, "none")
    assert perfect.bias_interval[0] < 0 < perfect.bias_interval[1]
    assert (constant.bias, constant.bayes_bias, constant.recommendation) == (0.5, None, None)


def test_too_few_rows_are_no_all_clear():
    few, many = ([0] * 10 + [1] * 10, [0] * 7 + [1] * 13), ([0, 1] * 500, [0, 1] * 500)
    assert "as much as 36.0" in audit_predictions(*few).to_dict()["advice"]
    assert "any bias is under one point" in audit_predictions(*many).to_dict()["advice"]


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array, pd.DataFrame])
def test_auditing_the_training_rows_is_pointed_out(layout):
    (X, y), held_out = split(theory.synthetic(weak=5), 100, held_out=100)
    model, train = sgd().fit(X, y), (layout(X), y)
    assert str(audit(model, layout(X), y, train=train)).startswith(
        "The audited rows are the training"
    )
    assert "are the training rows" not in str(
        audit(model, layout(held_out[0]), held_out[1], train=train)
    )


def test_one_long_text_does_not_pad_the_others():
    texts, y = ["a" * 50_000] + ["b"] * 999, np.arange(1000) % 2
    model = DummyClassifier().fit(texts, y)
    tracemalloc.start()
    result = audit(model, texts, y, train=(list(texts), y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "are the training rows" in result.notes[0]
    assert peak < 50e6  # padded, each list takes 200 MB


def test_on_the_synthetic_row_it_blames_the_offset_and_fixes_it():
    train, (X, y) = split(theory.synthetic(), 100)
    result = audit(sgd().fit(*train), X, y, train=train)
    assert (result.cause, result.recommendation, result.favored) == ("offset", "debiased", True)
    assert result.threshold_bias > 0.9 * result.bias > 0.18
    assert abs(result.bayes_bias) < 0.01
    assert result.offset_interval[0] > 0.5  # it is about 1, give or take 0.1 between samples
    fix = result.fixes[-1]
    assert (fix.mitigation, abs(fix.bias) < 0.01, fix.accuracy > 0.97) == ("debiased", True, True)
    assert result.fixes[0].accuracy_change_interval == (0, 0)


@pytest.mark.parametrize("seed", range(4))
def test_a_converged_model_of_balanced_data_is_left_alone(seed):
    train, held_out = split(theory.synthetic(weak=10), 3000, seed=seed)
    assert audit(LogisticRegression().fit(*train), *held_out, train=train).recommendation == "none"


def test_the_feature_that_holds_the_offset_is_named_through_a_pipeline():
    (X, y), (X_test, y_test) = split(theory.synthetic(weak=4, origin=1), 2000)
    frame, test = (
        pd.DataFrame(rows + np.eye(6)[0] * 3, columns=list("abcdef")) for rows in (X, X_test)
    )
    model = make_pipeline(MaxAbsScaler(), LogisticRegression(fit_intercept=False)).fit(frame, y)
    result = audit(model, test, y_test, train=(frame, y))
    assert result.contributions[0].feature == "a"
    assert sum(part.offset for part in result.contributions) == pytest.approx(result.offset)


def test_renaming_changes_nothing_and_the_other_positive_class_flips_the_sign():
    (X, y), (X_test, y_test) = split(theory.synthetic(weak=100, prior=0.6), 100, 500)
    groups = X_test[:, 0] > 0

    def result(names, positive):
        train = (X.astype(float), np.take(names, y.astype(int)))
        model = PenalizedIntercept().fit(*train)
        return audit(
            model,
            X_test,
            np.take(names, y_test.astype(int)),
            train=train,
            groups=groups,
            pos_label=positive,
        )

    def signed(r):
        return [r.bias, r.bayes_bias, r.threshold_bias, r.offset, *(fix.bias for fix in r.fixes)]

    def unsigned(r):
        return [
            r.p_value,
            r.accuracy,
            r.a_to_t,
            r.zhao,
            *r.a_to_t_interval,
            r.cause,
            r.effect,
            r.recommendation,
        ]

    first, renamed, flipped = (
        result(["a", "b"], "b"),
        result(["z", "y"], "y"),
        result(["a", "b"], "a"),
    )
    assert signed(first) == pytest.approx(signed(renamed))
    assert signed(first) == pytest.approx(-np.array(signed(flipped)))
    for other in (renamed, flipped):
        assert unsigned(first) == pytest.approx(unsigned(other))
    assert (
        first.bias_interval
        == renamed.bias_interval
        == tuple(-np.array(flipped.bias_interval[::-1]))
    )
    assert (first.favored, renamed.favored, flipped.favored) == ("b", "y", "b")


def test_missing_rows_are_counted_and_empty_groups_are_undefined():
    result = audit_predictions(
        [0, 1, 1, None, 0, 1], [0, 1, 0, 1, np.nan, 1], groups=["a", "a", "b", "c", "b", None]
    )
    assert (result.rows, result.rows_left_out, result.missing) == (
        4,
        2,
        {"label": 1, "prediction": 1, "group": 1},
    )
    empty = json.loads(result.to_json())["groups"][2]
    assert (empty["label"], empty["rows"], empty["bias"]) == ("c", 0, None)
    assert "Rows left out: 2" in str(result)


def test_many_classes():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    X = np.eye(3, 30)[y] * 3 + rng.random((900, 30))
    model = LogisticRegression().fit(X, y)
    model.coef_[2, 3:] += 0.6
    result = audit(model, X[450:], y[450:], train=(X[:450], y[:450]))
    assert (result.favored, result.recommendation) == (2, "debiased")
    assert result.offset > 0
    assert sum(rates.bias for rates in result.classes) == pytest.approx(0)


def test_other_models_and_sparse_rows():
    train, (X, y) = split(theory.synthetic(weak=100), 100, 500)
    tree = audit(DecisionTreeClassifier(random_state=0).fit(*train), X, y, train=train)
    assert (tree.offset, tree.bayes_bias) == (None, None)
    assert audit(fit(*train), X, y).cause == "offset"
    rows = (sparse.csr_array(train[0]), train[1])
    assert audit(sgd().fit(*rows), sparse.csr_array(X), y, train=rows).cause == "offset"


def test_stateless_steps_and_listed_splits():
    train, held_out = split(theory.synthetic(weak=3, prior=0.8), 100, 200)
    splits = [(np.arange(50), np.arange(50, 100))]
    searched = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=splits)
    for model in (
        make_pipeline(Normalizer(), "passthrough", sgd()),
        RidgeClassifierCV([1.0], cv=splits),
        searched,
    ):
        assert "debiased" in [
            fix.mitigation for fix in audit(model.fit(*train), *held_out, train=train).fixes
        ]
    with pytest.raises(ValueError, match="needs the true labels"):
        audit_predictions(None, [0, 1])


def test_a_class_that_the_held_out_rows_lack():
    X, y = np.eye(3)[np.arange(90) % 3], np.array(["ant", "bee", "a cat"] * 30)
    result = audit(
        LogisticRegression().fit(X, y), X, np.where(y == "a cat", "ant", y), train=(X + 0.01, y)
    )
    assert (result.rows, result.classes[0].rows, result.classes[0].bias) == (
        90,
        0,
        pytest.approx(1 / 3),
    )


def test_the_verdict_covers_rare_classes_and_opposite_groups():
    y = np.arange(1000) % 20
    never = audit_predictions(y, np.where(y, y, 1 + np.arange(1000) // 20 % 19))
    assert (never.significant, never.flags[0].label, never.flags[0].bias) == (True, 0, -0.05)
    assert str(never).startswith('The model never predicts "0"')

    y, group, moved = np.arange(400) % 2, np.repeat(["a", "b"], 200), np.arange(400) % 200 < 120
    opposite = audit_predictions(y, np.where(moved, group == "a", y), groups=group)
    assert (opposite.bias, opposite.significant, opposite.recommendation) == (0, True, None)
    assert re.match('[^!]*too often where group is "a", .*too\\s+seldom where', str(opposite), re.S)


@pytest.mark.parametrize(("classes", "groups"), [(2, 1), (2, 30), (12, 5)])
def test_chance_alone_is_flagged_one_time_in_twenty_at_most(classes, groups):
    rng, flagged = np.random.default_rng(0), 0
    for _ in range(600):
        y, other = rng.integers(classes, size=(2, 900))
        predicted, weight = np.where(rng.random(900) < 0.4, other, y), rng.lognormal(size=900)
        group = rng.integers(groups, size=900) if groups > 1 else None
        data = prepare(AuditInput(y, predicted, groups=group, sample_weight=weight))
        flagged += measure(data).significant
    assert (0.03 if groups == 1 else 0.002) < flagged / 600 < 0.07


def test_weights_count_as_repeated_rows_in_the_estimates():
    rng = np.random.default_rng(0)
    y, groups, times = (
        rng.integers(2, size=300),
        rng.integers(3, size=300),
        rng.integers(4, size=300),
    )
    scores = y + rng.normal(size=300)
    weighted = audit_predictions(y, None, scores=scores, groups=groups, sample_weight=times)
    repeated = audit_predictions(
        y.repeat(times), None, scores=scores.repeat(times), groups=groups.repeat(times)
    )
    for name in ("bias", "accuracy", "a_to_t", "zhao"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name))
    assert np.ptp(weighted.bias_interval) > 1.3 * np.ptp(repeated.bias_interval)


def test_a_balanced_test_set_takes_its_directions_from_training():
    test = pd.DataFrame({"sex": np.arange(400) // 200, "clue": np.arange(400) % 2})
    train = test.assign(clue=np.where(np.arange(400) % 10 < 8, test.sex, test.clue))
    model = DecisionTreeClassifier().fit(train[["sex"]], train.clue)
    given = {"model": model, "X": test[["sex"]], "y": test.clue, "groups": test.sex}
    assert audit(**given).a_to_t == 0
    assert audit(**given, train=(train[["sex"]], train.clue)).a_to_t == 0.5
    assert (
        directional_bias_amplification(test.clue, test.sex, test.sex, train=(train.clue, train.sex))
        == 0.5
    )


def test_a_measurement_is_cut_into_quartiles_and_identifiers_get_no_summary():
    y, said, income = np.random.default_rng(0).random((3, 300))
    result = audit_predictions(y > 0.5, said > 0.5, groups=income)
    assert ([g.rows for g in result.groups], "quartiles" in str(result)[:99]) == ([75] * 4, True)
    assert audit_predictions(y > 0.5, said > 0.5, groups=income.astype(str)).a_to_t is None


def test_hostile_names_stay_text(tmp_path):
    names = [
        "<script>alert(1)</script>",
        '"><img src=x onerror=1>',
        r"$\frac{$",
        "{{ 7*7 }}\x1b[2J",
    ]
    (X, y), (X_test, y_test) = split(theory.synthetic(weak=2), 100, 200)
    labels = np.array(["</td><b>", "$a^$"])
    model = sgd().fit(pd.DataFrame(X, columns=names), labels[y.astype(int)])
    result = audit(
        model,
        pd.DataFrame(X_test, columns=names),
        labels[y_test.astype(int)],
        groups=np.resize(names, 200),
    )
    result.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not re.search("<script|<b>|<img src=x|https?:", page)
    assert "&lt;script&gt;" in page
    assert "{{ 7*7 }}" in page
    assert page.count('src="data:image/png') >= 2
    assert "\x1b" not in str(result)
    assert "<" not in result._repr_html_()[1 : -len("</iframe>")]


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="only one class"):
        audit_predictions([1, 1], [1, 0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_commands_default_model_penalizes_its_intercept(form):
    X, y = draw(theory.synthetic(weak=50), 100)
    X = form(X.astype(float))
    ours = MODELS["lbfgs-penalized-intercept"][0]().fit(X, y)
    theirs = PenalizedIntercept().fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.02)


def test_unnamed_scores_are_in_the_order_of_scikit_learn_whatever_the_labels_case():
    (X, y), (X_test, y_test) = split(theory.synthetic(weak=2), 100, 200)
    labels = np.array(["ham", "Spam"])
    model, truth = LogisticRegression().fit(X, labels[1 * y]), labels[1 * y_test]
    result = audit_predictions(
        truth, None, scores=model.predict_proba(X_test), kind="probabilities"
    )
    assert result.accuracy == model.score(X_test, truth) > 0.6


def test_quartiles_of_large_numbers_have_distinct_names():
    y, predicted, fraction = np.random.default_rng(0).random((3, 300))
    groups = {"time": 1.7e9 + 100 * fraction, "site": np.arange(300) % 2}
    result = audit_predictions(y > 0.5, predicted > 0.5, groups=groups)
    assert len({group.label for group in result.groups}) == 4 + 2 + 8


@pytest.mark.parametrize("spread", [1e-9, 1])
def test_a_correction_of_scores_with_no_skill_is_finite(spread):
    y, noise = np.arange(600) % 3, np.random.default_rng(0).normal(size=(600, 3))
    scores = spread * noise + [0.3, 0.1, 0]
    rows = np.arange(600) < 500 - 100 * y
    fitted = Correction.fit(scores[rows], y=y[rows], kind="logits", warn=print)
    assert np.isfinite(fitted.adapt(scores, warn=print).prior).all()
    assert json.loads(fitted.to_json())  # which refuses what is not finite
