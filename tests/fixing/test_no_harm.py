"""With default settings, no fix makes a model worse, and the gate passes no broken one."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fwba_jax
from fwba_jax import Correction, _cli, audit, audit_predictions, match_prior
from fwba_jax._audit.verdict import gate_failures
from fwba_jax._correction.cross_fitting import find_copies, row_keys
from fwba_jax.estimators import DebiasedClassifier, _cross_fit
from fwba_jax.mitigations import Task, _debias
from tests.fixing.test_advice import fwba, scored  # noqa: F401
from tests.fixing.test_correction import grouped, miss, several_labels

pytestmark = pytest.mark.filterwarnings("ignore:No labeled row is of the class")


def calibrated(n, shares, seed, signal=3.0):
    """Logits that are right for equal classes, and the labels."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return signal * (rng.normal(size=(n, len(shares))) + signal * np.eye(len(shares))[y]), y


def outcome(logits, y, offsets=0):
    said = (logits + offsets).argmax(axis=1)
    return np.array([miss(said, y), np.mean(said == y)])


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose features are its logits."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def decision_function(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


# Few labels.

EVEN = np.full(100, 0.01)
FITS = {
    "Correction": lambda z, y: Correction.fit(z, y=y, classes=range(100)).offsets,
    "its true prior": lambda z, y: Correction.fit(z, y=y, classes=range(100), prior=EVEN).offsets,
    "match_prior": lambda z, y: match_prior(pd.DataFrame(z, columns=[*range(100)]), y=y),
    "estimator": lambda z, y: (
        DebiasedClassifier(FrozenEstimator(Given().fit(z, y))).fit(z, y).decision_function(0 * z)[0]
    ),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize("far_off", [0, 9])
def test_a_good_model_of_many_classes_keeps_none_of_the_noise_of_few_labels(fit, far_off):
    (logits, y), (new, truth) = calibrated(400, EVEN, 0), calibrated(6000, EVEN, 1)
    fault = far_off * np.eye(100)[0]
    best, found = outcome(new, truth), outcome(new + fault, truth, fit(logits + fault, y))
    np.testing.assert_allclose(found, best, atol=0.007)
    exact = match_prior(logits + fault, prior=(np.bincount(y) + 0.01) / 401)
    assert outcome(new + fault, truth, exact)[0] > best[0] + 0.05


def test_two_classes_and_each_of_several_labels_are_mostly_left_alone_by_chance():
    moved = [
        Correction.fit(logits, y=y).offsets.any()
        for logits, y in (calibrated(100, [0.5, 0.5], seed, 1.2) for seed in range(100))
    ]
    assert 0 < np.mean(moved) < 0.1 + 3 * 0.03
    y = np.random.default_rng(0).random((200, 30)) < 0.5
    logits = 2 * y - 1 + np.random.default_rng(1).normal(size=y.shape) + 3 * (np.arange(30) == 0)
    offsets = Correction.fit(logits, y=y, kind="logits").offsets
    assert (offsets[0] < -2.5, np.count_nonzero(offsets) < 9) == (True, True)


@pytest.mark.parametrize("prior", [[0.9, 0.1], [0.5, 0.3, 0.1, 0.05, 0.03, 0.02]])
def test_a_shift_that_is_asked_for_is_not_shrunk(prior):
    new, truth = calibrated(20_000, prior, 99, 1.5)
    even, found = np.full(len(prior), 1 / len(prior)), []
    for logits, y in (calibrated(150, even, seed, 1.5) for seed in range(20)):
        said = (new + Correction.fit(logits, y=y, prior=prior).offsets).argmax(axis=1)
        found.append(np.mean(said == 0) - np.mean(truth == 0))
    allowed = 3 * np.std(found) / np.sqrt(20)
    assert abs(np.mean(found)) < allowed < outcome(new, truth)[0] / 2


def test_rows_of_a_unit_are_one_piece_of_evidence():
    y = np.arange(40) % 2
    logits = np.outer(np.where(np.arange(40) < 7, 1, 2 * y - 1) + np.arange(40) / 99, [0, 1])
    logits[1] *= -1  # which makes four false positives, and one false negative
    rows = {"scores": logits.repeat(50, axis=0), "y": y.repeat(50)}
    assert Correction.fit(**rows).offsets.any()
    assert not Correction.fit(**rows, units=np.arange(40).repeat(50)).offsets.any()


def test_a_class_with_no_labelled_row_is_left_as_it_is(tmp_path):
    logits, y = calibrated(900, [1 / 3] * 3, 0, 1.5)
    logits[:, 1] += 2
    wider = np.column_stack([logits, np.where(np.arange(900) < 3, 30, -30)])
    with pytest.warns(UserWarning, match="class 3, so it is left as it is"):
        Correction.fit(wider, y=y, classes=range(4)).save(tmp_path / "offsets.json")
    fitted = Correction.load(tmp_path / "offsets.json")
    expected = np.where(np.arange(900) < 3, 3, Correction.fit(logits, y=y).predict(logits))
    np.testing.assert_array_equal(fitted.predict(wider), expected)
    np.testing.assert_allclose(fitted.predict_proba(wider).sum(axis=1), 1)
    with pytest.raises(ValueError, match="labeled rows of every class"):
        fitted.adapt(wider)


def test_the_command_says_when_the_rows_show_no_bias(fwba):  # noqa: F811
    logits, y = calibrated(400, EVEN, 0)
    table = pd.DataFrame(logits).add_prefix("z_").assign(y=y)
    status, text = fwba(table, "fix t.csv --scores 'z_*' --target y --out o.csv")
    assert (status, "the offsets are zero" in text) == (0, True)
    assert (pd.read_csv("o.csv").corrected == logits.argmax(axis=1)).all()


# A population that moves.


def population(seed, keep=None, prior=None):
    """Calibrated logits of 1,500 rows: of all people, of some, or of another mix of the classes."""
    y, logits = scored(40_000, 0.25, distance=1.8, seed=seed)
    chance = np.ones(len(y)) if prior is None else np.where(y, prior / 0.25, (1 - prior) / 0.75)
    chance *= keep(logits) if keep else 1
    rows = np.random.default_rng(seed).choice(len(y), 1500, False, chance / chance.sum())
    return logits[rows], y[rows]


def test_when_the_population_moves_the_offsets_are_kept_and_adapting_is_not_advised():
    (logits, y), (new, truth) = population(0), population(1, lambda z: z > -1.5)
    saved, notes = Correction.fit(logits, y=y), []
    adapted = saved.adapt(new, warn=notes.append)
    np.testing.assert_array_equal(
        adapted.predict(new, warn=str), saved.predict(new, warn=notes.append)
    )
    np.testing.assert_array_equal(adapted.predict_proba(new), saved.predict_proba(new))
    low, high = adapted.readings.mean_probability_interval[1]
    assert low < truth.mean() < high < adapted.readings.em[1] - 0.2
    for note in notes:
        assert re.search("by EM, which assumes.*mean calibrated probability, which assumes", note)
        assert ("offsets are kept" in note, "--prior estimate" in note) == (True, False)


def test_when_only_the_prior_moves_adapting_is_advised():
    (logits, y), (new, truth) = population(0), population(1, prior=0.6)
    saved = Correction.fit(logits, y=y)
    with pytest.warns(UserWarning, match="by EM.*mean calibrated.*--prior estimate"):
        saved.predict(new)
    readings = saved.adapt(new).readings
    assert readings.em_interval[1, 0] < truth.mean() < readings.em_interval[1, 1]
    assert readings.mean_probability[1] < truth.mean() - 0.1


@pytest.mark.parametrize("estimate", ["", "--prior estimate"])
@pytest.mark.parametrize("change", [{"prior": 0.6}, {"keep": lambda z: z > -1.5}])
def test_a_weekly_job_can_act_on_the_json(fwba, estimate, change):  # noqa: F811
    table = dict(zip("zy", population(0), strict=True)) | {"sex": np.arange(1500) % 2}
    line = "fix t.csv --scores z --target y --group sex --out a.csv --json"
    first = json.loads(fwba(table, line)[1])
    assert abs(first["after"]["bias"][1]) < 0.01 < -first["before"]["bias"][1]
    assert first["after"]["false_positives"][1] > first["before"]["false_positives"][1]
    assert list(first["after"]["groups"]) == ["0", "1"]
    table = {"z": population(1, **change)[0], "sex": table["sex"]}
    line = f"fix t.csv --offsets {first['offsets_file']} --out b.csv {estimate}"
    later = json.loads(fwba(table, f"{line} --json")[1])
    readings = later["readings"]
    assert (readings["has_moved"], readings["is_label_shift"]) == (True, "prior" in change)
    assert (later["offsets"] != first["offsets"]) == bool(estimate and "prior" in change)
    text = " ".join(fwba(table, line)[1].split())
    assert all(f"{readings[key][1]:.1%}" in text for key in ("em", "mean_probability"))


# The gate.


def guessed(y, classes, wrong, rng, favored=None):
    """Predictions with errors in this share of the rows, which go to any of the `favored`."""
    return np.where(rng.random(len(y)) < wrong, rng.integers(favored or classes, size=len(y)), y)


def test_the_gate_fails_what_no_one_class_shows(fwba):  # noqa: F811
    rng, two, many = np.random.default_rng(0), np.arange(3000) % 2, np.arange(3080) % 77
    fraud = np.where(np.arange(3000) < 18, "fraud", "ok")
    for y, said, reason in (
        (two, 1 - two, "labels look swapped"),
        (fraud, "ok", '"fraud" is 0.6% of the rows, and 0.0% of the predictions'),
        (many, guessed(many, 77, 0.22, rng, 40), "the total bias is 1[01]"),
    ):
        line = "audit t.csv --target y --predictions p --max-bias 0.05"
        status, text = fwba({"y": y, "p": said}, line)
        assert (status, bool(re.search(f"It fails --max-bias 0.05: .*{reason}", text))) == (1, True)


def test_the_gate_is_quiet_on_chance():
    rng, failed = np.random.default_rng(0), []
    for classes in np.geomspace(2, 100, 200).round().astype(int):
        y = rng.integers(classes, size=rng.choice([200, 1000, 3000]))
        result = audit_predictions(y, guessed(y, classes, rng.uniform(0.05, 0.7), rng))
        failed.append([any(gate_failures(result, level)) for level in (0.05, 0)])
    assert np.mean(failed, axis=0)[0] <= 0.02
    assert np.mean(failed, axis=0)[1] <= 0.05 + 3 * np.sqrt(0.05 / 200)


# The estimator.


def overlapping(n, seed, width=6):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n) < 0.2)
    return rng.normal(size=(n, width)) + 0.7 * y[:, None], y


def test_oversampled_rows_leave_no_bias():
    (X, y), (new, truth) = overlapping(1500, 0), overlapping(6000, 1)
    rows = np.arange(1500).repeat(1 + 3 * y)
    model = DebiasedClassifier(ExtraTreesClassifier(15, random_state=0), cv=2, target_prior=0.2)
    together, apart = (
        np.mean(model.fit(X[rows], y[rows], groups=units).predict(new) - truth)
        for units in (None, np.arange(len(rows)))
    )
    assert abs(together) < 0.035 < 0.1 < -apart


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        sparse.csr_array,
        lambda X: pd.DataFrame(X).assign(word="a", gap=np.nan, items=[[1]] * len(X)),
        lambda X: [str(row) for row in X],
        lambda X: [{"a": row[0]} for row in X],
        lambda X: np.where(np.arange(6), X, np.nan).reshape(-1, 2, 3),
    ],
)
def test_copies_are_found_in_features_of_any_kind(form):
    X, y = overlapping(100, 0)
    rows = np.arange(100).repeat(1 + 2 * y)
    np.testing.assert_array_equal(find_copies(row_keys(form(X[rows])), y[rows]), rows)
    assert find_copies(row_keys(form(X)), y) is None


def test_values_that_repeat_by_chance_are_not_copies():
    X, y = overlapping(300, 0)
    for few in (X[:, :2].round(), y[:, None]):
        assert find_copies(row_keys(few), y) is None
    assert len(set(find_copies(row_keys(X * y[:, None]), y))) == 300  # one class is all zeros


def test_the_mitigations_keep_copies_in_one_fold():
    X, y = overlapping(60, 0)
    held_out = Task("sgd", X.repeat(2, axis=0)[None], y.repeat(2)[None]).held_out(5, 2)
    np.testing.assert_array_equal(held_out[..., ::2], held_out[..., 1::2])


class Noisy(LogisticRegression):
    """Each fit's weights have noise of their own, as SGD's do, which an average of fits lacks."""

    def fit(self, X, y):
        noise = np.random.default_rng(int(abs(X.sum()) * 1e6)).normal(size=X.shape[1])
        super().fit(X, y).coef_ += 1.5 * np.abs(self.coef_).max() * (noise - noise.mean())
        return self


@pytest.mark.parametrize("extrapolates", [True, False])
def test_the_threshold_suits_the_average_of_noisy_fits(monkeypatch, extrapolates):
    for module in [_cross_fit, _debias] * (not extrapolates):
        monkeypatch.setattr(module, "extrapolate_to_average", lambda of_mean, *_: of_mean)
    (X, y), (new, truth) = overlapping(12_000, 0, 20), overlapping(40_000, 1, 20)
    X, new = X - 0.4 * y[:, None], new - 0.4 * truth[:, None]
    for model in (
        DebiasedClassifier(Noisy()).fit(X, y),
        fwba_jax.fit(X, y, rule=Noisy(), mitigation="debiased"),
    ):
        assert (abs(np.mean(model.predict(new) - truth)) < 0.015) == extrapolates


def test_tied_scores_are_not_parted_at_a_cost():
    (X, y), (new, truth) = overlapping(1000, 0), overlapping(4000, 1)
    X, new = X - 0.5 * y[:, None], new - 0.5 * truth[:, None]
    with pytest.warns(UserWarning, match="left as it is.*only a few different scores"):
        fixed = DebiasedClassifier(KNeighborsClassifier(), cv=2).fit(X, y)
    np.testing.assert_array_equal(fixed.predict(new), KNeighborsClassifier().fit(X, y).predict(new))


class Recording(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        self.was_weighted_ = sample_weight is not None
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("wanted", [False, True])
@pytest.mark.parametrize("piped", [False, True])
def test_a_request_for_weights_is_honored(wanted, piped):
    X, y = overlapping(200, 0)
    with config_context(enable_metadata_routing=True):
        inner = Recording().set_fit_request(sample_weight=wanted)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = DebiasedClassifier(make_pipeline(scaler, inner) if piped else inner, cv=2)
        model.fit(X, y, sample_weight=1 + y)
    assert {(f[-1] if piped else f).was_weighted_ for f in model.estimators_} == {wanted}
    assert np.average(model.predict(X), weights=1 + y) > 1.3 * y.mean()  # the shares are weighted


def test_units_reach_an_inner_splitter():
    X, y = overlapping(300, 0)
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        model = DebiasedClassifier(search, cv=2)
        model.fit(X, y, groups=np.arange(300) // 5, sensitive_features=X[:, 0] > 0)
    assert model.score(X, y) > 0.8


def test_a_pipeline_that_ends_frozen_learns_the_groups():
    X, y = overlapping(600, 0)
    group = X[:, 0] - X[:, 1] > 0
    inner = make_pipeline(StandardScaler(), FrozenEstimator(LogisticRegression().fit(X, y)))
    model = DebiasedClassifier(inner, cv=2).fit(X, y, sensitive_features=group)
    assert np.mean(model._group_model.chances(X).argmax(axis=1) == group) > 0.95


# The advice.


def test_a_balanced_test_set_gets_both_commands(fwba):  # noqa: F811
    y, logits = scored(8000, 0.24)
    pd.DataFrame({"y": y}).to_csv("train.csv", index=False)
    rows = np.concatenate([np.flatnonzero(y == label)[:1500] for label in (0, 1)])
    table = {"y": y[rows], "z": logits[rows]}
    found = json.loads(fwba(table, "audit t.csv --target y --scores z --train train.csv --json")[1])
    assert found["recommendation"] is None
    for key, share in {"command": 0.5, "command_for_train_prior": y.mean()}.items():
        assert found[key] in found["advice"]
        _cli.main(shlex.split(found[key])[1:])
        assert Correction.load("fixed.offsets.json").prior[1] == pytest.approx(share, abs=0.001)

    y_true, scores = table.values()
    line = audit_predictions(y_true, None, scores=scores, train_labels=y).command_for_train_prior
    exec(line, names := {"fwba_jax": fwba_jax, "scores": scores, "y_true": y_true})
    assert names["correction"].prior[1] == pytest.approx(y.mean(), abs=0.001)


def test_recalibrating_leaves_what_a_logistic_fit_does(data_dir):
    table = pd.read_csv(data_dir / "scores/two_class_example.csv")
    result = audit_predictions(table.truth, None, scores=table[["Class1", "Class2"]])
    assert result.bias == pytest.approx(-0.038)
    assert result.bias - result.threshold_bias == pytest.approx(-0.01, abs=0.008)


class Network(ClassifierMixin, BaseEstimator):
    """As a skorch model may, it keeps class weights in its loss, and has no last softmax."""

    def __init__(self, softmax=True):
        self.softmax = softmax

    def fit(self, X, y):
        self.inner_, self.classes_ = LogisticRegression(class_weight="balanced").fit(X, y), [0, 1]
        return self

    def predict_proba(self, X):
        logits = np.outer(self.inner_.decision_function(X), [-0.5, 0.5])
        return softmax(logits, axis=1) if self.softmax else logits

    def predict(self, X):
        return self.inner_.predict(X)


@pytest.mark.parametrize("has_softmax", [True, False])
def test_weights_in_the_loss_are_found_and_logits_are_read(has_softmax):
    train, (X, y) = overlapping(2000, 0), overlapping(2000, 1)
    model = Network(has_softmax).fit(*train)
    result = audit(model, X, y, train=train)
    assert (result.cause, result.rows) == ("class-weight", 2000)
    assert abs(np.mean(DebiasedClassifier(model, cv=2).fit(*train).predict(X) - y)) < 0.03


@pytest.mark.parametrize(("prior", "shift"), [(0.5, 2), (0.5, 0), (0.2, 0), (0.1, 2), (0.01, 0)])
def test_advice_is_one_sentence_and_a_fix_states_its_false_positives(prior, shift):
    y, logits = scored(3000, prior, shift)
    result = audit_predictions(y, None, scores=logits)
    assert not re.search(r"[.?!] ", result.advice[0])
    if result.command:
        before = np.sum((logits > 0) & (y == 0))
        assert f'false positives of "1" go from {before:,} to' in " ".join(result.advice)
    assert bool(result.command) or not shift


# Serving.


@pytest.fixture(scope="module")
def serve():
    manual = (Path(__file__).parents[2] / "docs/how-to/serve.md").read_text(encoding="utf-8")
    exec(source := re.search(r"```python\n(# serve.py.*?)```", manual, re.S)[1], names := {})
    assert "fwba" not in source
    return names["predict"]


@pytest.mark.filterwarnings("ignore:.*not seen in fitting")
@pytest.mark.parametrize("lone", [False, True])
@pytest.mark.parametrize("kind", ["probabilities", "logits", "log-probabilities", "losses", "%"])
def test_the_manuals_serving_code_predicts_as_we_do(serve, kind, lone):
    logits, y, site, _ = grouped(3000, 3 - lone, 0)
    chances = softmax(3 * logits, axis=1).round(3)  # so that some are zero
    with np.errstate(divide="ignore"):
        forms = {"probabilities": chances, "%": 100 * chances, "losses": -np.log(chances)}
        forms |= {"log-probabilities": np.log(chances), "logits": logits - logits[:, :1]}
    names = np.array(["ash", "elm", "oak"][: 3 - lone])
    rows = pd.DataFrame(forms[kind], columns=names).iloc[:, int(lone) :]
    groups = pd.DataFrame({"site": site, "old": np.arange(3000) % 2 == 0})
    kind = "probabilities" if kind == "%" else kind
    for by in ([], ["site"], ["site", "old"]):
        fitted = Correction.fit(rows, y=names[y], groups=groups[by] if by else None, kind=kind)
        later = groups.replace({"site": {2: 7}})
        expected = fitted.predict(rows, groups=later[by] if by else None)
        assert serve(json.loads(fitted.to_json()), rows.join(later)) == expected.tolist()


def test_it_serves_several_labels_one_at_a_time(serve):
    scores, y = several_labels(900, [0.4, 0.1, 0.2], 0)
    fitted = Correction.fit(scores, y=y, groups=(sex := pd.Series(np.arange(900) % 2, name="sex")))
    found = serve(json.loads(fitted.to_json()), scores.join(sex))
    np.testing.assert_array_equal(found, fitted.predict(scores, groups=sex))
    assert not np.array_equal(found, scores > expit(0))


def test_offsets_that_ties_make_useless_are_not_applied():
    y = 1 * (np.arange(1000) % 10 < 6)
    with pytest.warns(UserWarning, match="cannot separate rows"):
        fitted = Correction.fit(np.where(np.arange(1000) < 10, y + 1, 1), y=y, kind="logits")
    assert not fitted.offsets.any()
