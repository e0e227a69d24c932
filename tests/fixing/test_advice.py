"""What the report says, and whether it is safe to follow: the cases of medicine and fraud."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import fwba_jax
from benchmarks.units import Design, flagged
from fwba_jax import _cli, audit, audit_predictions
from tests.helpers import typed


def scored(n, prior, shift=0.0, distance=2.0, seed=0):
    """Labels, and their calibrated log-odds plus a shift. `prior` and `shift` may vary by row."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n) < prior)
    evidence = distance * (distance * (y - 0.5) + rng.normal(size=n))
    return y, evidence + np.log(prior / (1 - prior)) + shift


def words(result):
    return " ".join(str(result).split())


@pytest.fixture
def fwba(tmp_path, monkeypatch, capsys):
    """Run a command line on a table saved as t.csv, and give its exit status and all it printed."""
    monkeypatch.chdir(tmp_path)

    def run(table, line):
        pd.DataFrame(table).to_csv("t.csv", index=False)
        try:
            status = _cli.main(shlex.split(line.removeprefix("fwba ")))
        except SystemExit as stop:
            status = stop.code
        return status or 0, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(("cases", "significant"), [(18, True), (3, False)])
@pytest.mark.parametrize("names", [(0, 1), ("ok", "fraud")])
def test_a_rare_class_that_is_never_predicted_is_no_all_clear(cases, significant, names):
    y = np.take(names, np.arange(3000) < cases)
    result = audit_predictions(y, [names[0]] * 3000)
    assert (result.significant, result.recommendation) == (significant, None)
    assert f'never predicts "{names[1]}"' in words(result)
    assert "Change nothing" not in words(result)


def test_calibrated_scores_that_miss_a_rare_class_get_the_trade_and_not_change_nothing():
    y, scores = scored(6000, 0.01, distance=1.5)
    result = audit_predictions(y, None, scores=scores)
    assert result.recommendation is None
    assert 'of "1", which its accuracy does not show' in words(result)
    assert result.fixes[-1].recall > result.fixes[0].recall + 0.1


def test_a_bias_under_a_point_is_also_given_as_a_ratio():
    y = np.arange(5000) < 10
    result = audit_predictions(y, np.roll(y, 3))
    assert result.recommendation == "none"
    assert '"True" is rare, and may be predicted 0.4 to 1.6 times as often' in words(result)


@pytest.mark.parametrize(("prior", "advice"), [(0.02, None), (0.5, "match-prior")])
def test_a_screening_model_is_left_to_its_user(prior, advice):
    y, scores = scored(3000, prior, shift=3.5)
    result = audit_predictions(y, None, scores=scores)
    assert result.fixes[-1].accuracy_change > 0.05
    assert result.recommendation == advice
    assert ("may be meant to over-predict" in words(result)) == (advice is None)
    assert f"falls from {result.fixes[0].recall:.1%}" in words(result)


def test_the_advice_says_which_shares_the_fix_assumes_since_others_would_do_harm():
    everyone, scores = scored(100_000, 0.01, distance=3.0)
    rows = np.append(*(np.flatnonzero(everyone == label)[:500] for label in (0, 1)))
    y = everyone[rows]
    result = audit_predictions(y, None, scores=scores[rows])
    said = result.to_dict()["advice"]
    assert said.startswith("If the classes are as common in use as here, use the fix match-prior")
    assert all(
        part in said for part in ("as common as it is here", "balanced on purpose", "--prior")
    )

    def gain(correction, share):
        weight = np.where(everyone, share / everyone.mean(), (1 - share) / (1 - everyone.mean()))
        new, old = correction.predict(scores[:, None]), scores > 0
        return np.average(1 * (new == everyone) - (old == everyone), weights=weight)

    with pytest.warns(UserWarning, match="shares"):
        gains = [gain(fwba_jax.Correction.fit(scores[rows], y=y), share) for share in (0.01, 0.5)]
    assert gains[0] < 0 < gains[1]
    assert gain(fwba_jax.Correction.fit(scores[rows], y=y, prior=0.01), 0.01) > -0.005


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_a_report_keeps_to_one_class_and_says_once_what_a_point_is(positive):
    y, scores = scored(2000, 0.45, shift=-2)
    y, groups = np.take(["no", "yes"], y), np.arange(2000) % 2
    frame = pd.DataFrame({"no": 0, "yes": scores})
    result = audit_predictions(y, None, scores=frame, groups=groups, pos_label=positive)
    assert words(result).startswith(f'The model predicts "{positive}"')
    other = {"no": "yes", "yes": "no"}[positive]
    assert f'"{other}"' not in words(result)
    assert f"'{other}'" not in words(result)
    assert words(result).count("a point is") == 1


def test_the_same_bias_in_every_group_exaggerates_nothing():
    site, place = np.repeat(list("ABC"), 400), np.arange(1200) % 400
    y = place < np.where(site == "A", 320, 120)
    result = audit_predictions(y, y & (place >= 40), groups=site)
    assert result.a_to_t == pytest.approx(0.1 / 3)
    assert "no gap between groups is shown to have grown" in words(result)
    assert "exaggerat" not in words(result)
    unequal = audit_predictions(y, y & ((place >= 40) | (site == "A")), groups=site)
    assert "The groups' biases differ (p < 0.001)" in words(unequal)


@pytest.mark.parametrize(
    "design", [Design(40, 0, 1), Design(10, 1, 0.7), Design(40, 1.5, 0.5, 0.2)], ids=str
)
def test_repeated_rows_of_unbiased_models_are_flagged_only_by_chance(design):
    assert flagged(design, 0, True, seed=0, models=100) <= 0.1
    assert flagged(design, 0, False, seed=0, models=20) > 0.3


def test_units_count_as_single_rows_when_their_rows_are_copies():
    y, scores = scored(150, 0.5, shift=2)
    groups, times = np.arange(150) % 2, 8
    once = audit_predictions(y, None, scores=scores, groups=groups)
    copies = {"scores": scores.repeat(times), "groups": groups.repeat(times)}
    repeated = audit_predictions(
        y.repeat(times), None, **copies, units=np.arange(150).repeat(times)
    )
    assert (repeated.units, repeated.significant) == (150, True)
    assert repeated.bias_interval == pytest.approx(once.bias_interval)
    assert repeated.groups[0].bias_interval == pytest.approx(once.groups[0].bias_interval)
    for name in ("accuracy_interval", "a_to_t_interval", "bayes_bias_interval"):
        assert np.ptp(getattr(repeated, name)) == pytest.approx(
            np.ptp(getattr(once, name)), rel=0.2
        )
    widths = [np.ptp(each.fixes[1].accuracy_change_interval) for each in (once, repeated)]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)
    with pytest.raises(ValueError, match="same unit"):
        audit_predictions(y, y, units=0 * y)


def test_training_keeps_a_unit_in_one_fold_and_out_of_the_features(fwba):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(30, 40))).add_prefix("x")
    table = noise.assign(y=np.arange(30) % 2, patient=rng.permutation(30)).loc[np.arange(120) % 30]
    line = "audit t.csv --target y --model sgd --json"
    leaky, honest = (fwba(table, f"{line} {more}")[1] for more in ("", "--unit patient"))
    assert json.loads(leaky)["accuracy"] > 0.9 > 0.75 > json.loads(honest)["accuracy"]
    assert "on 40 features" in honest


@pytest.mark.parametrize(
    ("lacking", "filler", "status"),
    [
        (slice(0, 3), None, 0),
        (slice(0, 1100), None, 1),
        (slice(0, 200), "I cannot say", 1),
        (slice(1170, 1200), None, 1),  # few, but the whole of a group
    ],
)
def test_a_gate_that_cannot_see_does_not_pass(fwba, lacking, filler, status):
    y = np.resize(["no", "yes"], 1200)
    said = y.astype(object)
    said[lacking] = filler
    table = {"y": y, "p": said, "g": np.arange(1200) >= 1170}
    found, text = fwba(table, "audit t.csv --target y --predictions p --group g --max-bias 0.05")
    assert (found, "could hide a bias" in text) == (status, bool(status))
    assert "any bias is under one point" not in text or not status


@pytest.mark.parametrize("taken", [0, 60])
def test_there_is_no_verdict_where_two_readings_of_na_disagree(fwba, taken):
    y = np.repeat(["NA", "Europe", "Asia"], 100)
    table = {"y": y, "p": np.where(np.arange(300) < taken, "Asia", y)}
    line = "audit t.csv --target y --predictions p"
    status, text = fwba(table, f"{line} --max-bias 0.05")
    assert (status, "No verdict" in text, "No bias" in text) == (
        bool(taken),
        bool(taken),
        not taken,
    )
    assert json.loads(fwba(table, f"{line} --json")[1])["significant"] is (None if taken else False)
    for reading, expected in (("NA", False), ("''", bool(taken))):
        decided = fwba(table, f"{line} --missing {reading} --json")[1]
        assert json.loads(decided)["significant"] is expected


def opposite_groups(n=4000):
    group = np.resize(["f", "m"], n)
    y, scores = scored(n, np.where(group == "f", 0.3, 0.6), np.where(group == "f", -1.5, 1.5))
    return pd.DataFrame({"y": y, "score": scores, "the group": group})


def test_the_fix_for_groups_is_recommended_with_a_command_that_works(tmp_path):
    table = opposite_groups()
    table.to_csv(tmp_path / "my rows.csv", index=False)
    line = "fwba audit 'my rows.csv' --target y --scores score --group 'the group' --json"
    result = json.loads(typed(line, tmp_path).stdout)
    assert result["recommendation"] == "match-groups"
    assert all(part in result["advice"] for part in ("not demographic parity", "unlawful"))
    assert typed(result["command"], tmp_path).returncode == 0
    fixed = pd.read_csv(tmp_path / "fixed.csv")
    assert (fixed.corrected - fixed.y).groupby(fixed["the group"]).mean().abs().max() < 0.01
    for fix, said in zip(result["fixes"][::-1], (fixed.corrected, table.score > 0), strict=False):
        recall = said[table.y == 1].groupby(table["the group"]).mean()
        assert [g["recall"] for g in fix["groups"]] == pytest.approx(list(recall), abs=0.015)


def test_one_offset_is_preferred_where_it_serves_every_group():
    group = np.arange(4000) % 2
    y, scores = scored(4000, 0.5, shift=2)
    result = audit_predictions(y, None, scores=scores, groups=group)
    assert [fix.mitigation for fix in result.fixes] == ["none", "match-prior", "match-groups"]
    assert result.recommendation == "match-prior"
    assert "unlawful" not in words(result)
    assert 'What would match-prior change for each group? group bias toward "1"' in words(result)


def test_the_weighted_fix_has_a_command_that_removes_the_weighted_bias(fwba):
    y, scores = scored(3000, 0.3)
    table = {"y": y, "p": expit(scores), "w": 1 + 3 * y}
    result = json.loads(fwba(table, "audit t.csv --target y --scores p --weights w --json")[1])
    assert (result["recommendation"], result["bias"] < -0.1) == ("match-prior", True)
    assert fwba(table, result["command"])[0] == 0
    fixed = pd.read_csv("fixed.csv")
    assert abs(np.average(fixed.corrected - fixed.y, weights=fixed.w)) < 0.01


@pytest.mark.parametrize("form", ["last class", "first class", "top label"])
def test_the_line_of_python_fits_the_fix_that_was_tried(form):
    codes, logits = scored(2000, 0.5, shift=2)
    y_true, y_pred, chance = (
        np.take(["a", "b"], codes),
        np.where(logits > 0, "b", "a"),
        expit(logits),
    )
    forms = {"last class": chance, "first class": 1 - chance}
    scores = forms.get(form, np.maximum(chance, 1 - chance))
    result = audit_predictions(y_true, y_pred, scores=scores)
    names = {"fwba_jax": fwba_jax, "np": np, "scores": scores, "y_true": y_true, "y_pred": y_pred}
    exec(result.to_dict()["command"], names)
    assert abs(np.diff(names["correction"].offsets)[0]) == pytest.approx(2, abs=0.25)
    favors_second = np.diff(names["correction"].offsets)[0] > 0
    assert favors_second == (names["correction"].classes[1] not in ("b",))


def many_labels(n, labels, seed=0):
    rates = np.geomspace(0.3, 0.01, labels)
    columns = [scored(n, rate, seed=[seed, j]) for j, rate in enumerate(rates)]
    y, logits = (np.column_stack(part) for part in zip(*columns, strict=True))
    names = [f"tag{j}" for j in range(labels)]
    return pd.DataFrame(y, columns=names), pd.DataFrame(expit(logits), columns=names)


def test_seventy_labels_stay_readable():
    y, scores = many_labels(1500, 70)
    said = (scores > 0.5)[np.roll(y.columns, 1)].add_prefix("said_")
    result = audit_predictions(y, said, scores=scores[scores.columns[::-1]])
    biases = {rates.label: rates.bias for rates in result.classes}
    assert biases == pytest.approx(((scores > 0.5) - y).mean().to_dict())
    assert (result.cause, result.recommendation) == ("prior", "match-prior")
    assert result.fixes[1].f1 > result.fixes[0].f1 + 0.05
    lines = str(result).splitlines()
    assert (len(lines) < 110, max(map(len, lines)) <= 90) == (True, True)


def test_seventy_unbiased_labels_are_seldom_flagged():
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        y, other = rng.random((2, 400, 70)) < 0.3
        found.append(audit_predictions(y, np.where(rng.random(y.shape) < 0.5, y, other)).p_value)
    assert sum(p < 0.05 for p in found) <= 3  # one test at a time would flag nearly all


def test_several_labels_with_groups_and_a_missing_cell_get_a_command_that_works(fwba):
    y, scores = many_labels(1500, 3)
    table = y.add_prefix("is_").join(scores.add_prefix("p_")).assign(g=np.arange(1500) % 2)
    table["is_tag1"] = table.is_tag1.mask(table.index == 0)
    line = "audit t.csv --targets is_* --scores p_* --group g --json"
    result = json.loads(fwba(table, line)[1])
    assert (result["rows"], result["recommendation"]) == (1500, "match-prior")
    assert "Cells with no label or no prediction are left out: 1." in result["notes"]
    assert fwba(table, result["command"])[0] == 0
    fixed = pd.read_csv("fixed.csv").filter(like="corrected")
    assert list(fixed.mean()) == pytest.approx(list(y.mean()), abs=0.01)


def test_a_model_of_several_labels():
    y, scores = many_labels(600, 3)
    model = RandomForestClassifier(3, max_depth=2, random_state=0).fit(scores[:300], y[:300])
    result = audit(model, scores[300:], y[300:])
    expected = (model.predict(scores[300:]) - y[300:]).mean()
    assert [rates.bias for rates in result.classes] == pytest.approx(list(expected))


def test_scores_in_doubt_are_refused_unless_their_kind_is_given():
    y, logits = scored(500, 0.5)
    losses = np.logaddexp(0, np.column_stack([logits, -logits]))
    with pytest.raises(ValueError, match="kind="):
        audit_predictions(y, None, scores=losses)
    assert audit_predictions(y, None, scores=losses, kind="losses").accuracy == np.mean(
        (logits > 0) == y
    )
    with pytest.raises(ValueError, match="disagree with the predictions"):
        audit_predictions(y, np.roll(logits > 0, 1) * 1, scores=logits)


def test_a_large_audit_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr("fwba_jax._correction.cross_fitting.SLOW_SCORES", 100)
    caplog.set_level("INFO", "fwba_jax")
    y, scores = scored(500, 0.5, shift=2)
    audit_predictions(y, None, scores=scores)
    assert "Cross-validating, fold 5 of 5" in caplog.text


def test_a_class_that_these_rows_lack_does_not_stop_a_fix():
    y, logits = scored(600, 0.5, shift=2)
    scores = pd.DataFrame({1: logits, 0: 0, 2: -3.0})
    result = audit_predictions(y, None, scores=scores, kind="logits").to_dict()
    assert result["recommendation"] == "match-prior"
    with pytest.warns(UserWarning, match="class 2, so it is left as it is"):
        exec(result["command"], {"fwba_jax": fwba_jax, "scores": scores, "y_true": y})
    with pytest.raises(ValueError, match="No row has a value of the group"):
        audit_predictions(y, y, groups=[None] * 600)


def test_the_advice_names_the_recommended_fix_even_if_the_bias_is_not_significant():
    y, X = np.arange(400) % 2, np.random.default_rng(0).normal(size=(400, 2))
    X[1::2] = -X[::2]  # mirrored classes, so that errors go both ways equally
    X += 4 * (y[:, None] - 0.5)
    model = LogisticRegression().fit(X, y)
    model.coef_[:], model.intercept_[:] = [[1, -0.6]], 0.05
    result = audit(model, X[::-1], y[::-1], train=(X, y))
    assert (result.significant, result.recommendation) == (False, "debiased")
    assert "use the fix debiased" in words(result)


@pytest.mark.parametrize(("rows", "flags", "status"), [(1, "", 2), (4, "--unit u", 2), (2, "", 0)])
def test_training_refuses_a_class_that_some_fold_would_lack(fwba, rows, flags, status):
    y = np.array(["odd"] * rows + ["no", "yes"] * 30)
    table = {"y": y, "x": np.sin(np.arange(len(y))) + (y == "yes"), "u": np.arange(len(y)) // 4}
    found, text = fwba(table, f"audit t.csv --target y --model sgd {flags}")
    assert (found, "The class 'odd' must be held out" in text) == (status, bool(status))
