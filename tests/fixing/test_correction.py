import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, softmax

from fwba_jax import Correction, audit_predictions, match_prior
from fwba_jax._correction.cross_fitting import held_out_choices, recalibrated_choices
from fwba_jax._correction.matching import FittingRows
from fwba_jax._inputs.labels import Coded
from fwba_jax._inputs.score_kinds import worse_than_chance
from fwba_jax.metrics import total_variation

RELEASED = Path(__file__).parents[1] / "released/ad95c48"
NAMES = np.array(["elm", "Oak", "ash"])


def scored(n, shares, seed=0, signal=1.5):
    """Overconfident logits that favor the first class, and the labels."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    logits = 4 * (rng.normal(size=(n, len(shares))) + signal * np.eye(len(shares))[y])
    return logits + 3 * np.eye(len(shares))[0], y


def grouped(n, classes, seed, sizes=(0.6, 0.3, 0.1)):
    """Each group has its own shares and its own bias. Also the chances of a noisy guess at it."""
    rng, count = np.random.default_rng(seed), len(sizes)
    groups = rng.choice(count, n, p=sizes)
    y = np.where(rng.random(n) < 0.3, groups % classes, rng.integers(classes, size=n))
    logits = (
        rng.normal(size=(n, classes)) + 2 * np.eye(classes)[y] + np.eye(classes)[groups % classes]
    )
    hint = rng.normal(size=(n, count)) + 2 * np.eye(count)[groups]
    return logits, y, groups, softmax(2 * hint + np.log(sizes), axis=1)


def miss(said, y, weight=None):
    weight = np.ones(len(y)) if weight is None else weight
    size = max(said.max(), y.max()) + 1
    return (
        total_variation(np.bincount(said, weight, size) - np.bincount(y, weight, size))
        / weight.sum()
    )


def worst_group(said, y, groups):
    return max(miss(said[groups == g], y[groups == g]) for g in np.unique(groups))


def reloaded(correction, folder):
    correction.save(folder / "offsets.json")
    return Correction.load(folder / "offsets.json")


def test_every_form_of_the_same_scores_gives_the_same_labels(tmp_path):
    logits, y = scored(500, [0.6, 0.3, 0.1])
    expected, chances = (
        NAMES[(logits + match_prior(logits, y=y)).argmax(axis=1)],
        softmax(logits, 1),
    )
    forms = [
        (pd.DataFrame(chances, columns=NAMES), None),
        (pd.DataFrame(logits, columns=NAMES).add_prefix("p_"), None),
        (chances[:, NAMES.argsort()], None),  # as scikit-learn orders them
        (pd.DataFrame(-logits, columns=NAMES), "losses"),
        (
            [
                [{"label": k, "score": p} for k, p in zip(NAMES, row, strict=True)]
                for row in chances
            ],
            None,
        ),
    ]
    for scores, kind in forms:
        fitted = Correction.fit(scores, y=NAMES[y], kind=kind)
        for same in (fitted, reloaded(fitted, tmp_path), pickle.loads(pickle.dumps(fitted))):
            np.testing.assert_array_equal(same.predict(scores), expected)
            np.testing.assert_array_equal(same.predict_proba(scores), fitted.predict_proba(scores))


def test_later_columns_go_by_name_and_must_be_of_the_same_kind():
    logits, y = scored(200, [0.6, 0.3, 0.1])
    frame = pd.DataFrame(logits, columns=NAMES)
    fitted = Correction.fit(frame, y=NAMES[y])
    assert (fitted.predict(frame[NAMES[::-1]]) == fitted.predict(logits)).all()
    with pytest.warns(UserWarning, match="'fir' is ignored"):
        fitted.predict(frame.assign(fir=9.0))
    for later, message in (
        (frame.rename(columns={"elm": "fir"}), "a column for each"),
        (logits[:, :2], "a column for each"),
        (softmax(logits, axis=1), "are for logits"),
    ):
        with pytest.raises(ValueError, match=message):
            fitted.predict(later)


@pytest.mark.parametrize("classes", [2, 4, 150])
def test_probabilities_are_calibrated(classes):
    shares = np.arange(classes, 2 * classes) / np.arange(classes, 2 * classes).sum()
    (logits, y), (new, truth) = (scored(3000, shares, seed, 2.5) for seed in (0, 1))
    chances = Correction.fit(3 * logits, y=y).predict_proba(3 * new)
    right = np.mean(chances.argmax(axis=1) == truth)
    assert abs(chances.max(axis=1).mean() - right) < 0.025
    assert softmax(3 * new, axis=1).max(axis=1).mean() - right > 0.025


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_act_as_repeated_rows(classes):
    logits, y = scored(2000, [1 / classes] * classes)
    times = np.where(y == 1, 5, 1) * (np.arange(2000) % 3)
    weighted = Correction.fit(logits, y=y, sample_weight=0.1 * times)
    repeated = Correction.fit(logits.repeat(times, axis=0), y=y.repeat(times))
    np.testing.assert_allclose(weighted.offsets, repeated.offsets, atol=0.05)
    with pytest.warns(UserWarning, match="shares have moved"):  # they have, without the weights
        assert miss(weighted.predict(logits), y, times) < 0.01
    assert miss(Correction.fit(logits, y=y).predict(logits), y, times) > 0.05


@pytest.mark.parametrize("classes", [2, 4])
def test_each_group_gets_its_own_rates_known_or_inferred(classes, tmp_path):
    logits, y, groups, chances = grouped(12_000, classes, 0)
    new, truth, new_groups, new_chances = grouped(30_000, classes, 1)
    fitted = reloaded(Correction.fit(logits, y=y, groups=groups, group_scores=chances), tmp_path)
    common = Correction.fit(logits, y=y).predict(new)
    for known in ({"groups": new_groups}, {"group_scores": new_chances}):
        assert worst_group(fitted.predict(new, **known), truth, new_groups) < 0.035
    assert worst_group(common, truth, new_groups) > 0.08
    means = pd.DataFrame(fitted.predict_proba(new, groups=new_groups) - np.eye(classes)[truth])
    assert means.groupby(new_groups).mean().abs().max(axis=None) < 0.025
    fitted.predict(new[new_groups == 2], groups=new_groups[new_groups == 2])  # no shift to warn of


def test_group_scores_that_say_nothing_cost_no_accuracy_and_are_warned_of():
    logits, y, groups, chances = grouped(6000, 2, 0)
    useless = np.random.default_rng(1).permutation(chances)
    with pytest.warns(UserWarning, match="say too little"):
        fitted = Correction.fit(logits, y=y, groups=groups, group_scores=useless)
    said, common = fitted.predict(logits, group_scores=useless), Correction.fit(logits, y=y)
    assert np.mean(said == y) > np.mean(common.predict(logits) == y) - 0.02


def test_small_groups_lean_on_the_common_offsets_unless_plainly_biased():
    logits, y = scored(3000, [0.5, 0.5])
    groups = np.minimum(np.searchsorted(np.arange(3, 31).cumsum(), np.arange(3000), "right"), 28)
    groups[-40:], logits[-40:, 1] = 29, logits[-40:, 1] + 20
    fitted = Correction.fit(logits, y=y, groups=groups)
    assert np.count_nonzero(fitted.group_offsets[:28, 1]) <= 5  # chance shows a bias in a tenth
    assert miss(fitted.predict(logits[-40:], groups=groups[-40:]), y[-40:]) <= 0.1


def test_crossed_unseen_and_missing_groups(tmp_path):
    logits, y, groups, _ = grouped(1500, 2, 0)
    table = pd.DataFrame({"site": NAMES[groups], "age": pd.cut(np.arange(1500) % 2, 2)})
    fitted = reloaded(Correction.fit(logits, y=y, groups=table), tmp_path)
    assert (
        len(fitted.groups),
        worst_group(fitted.predict(logits, groups=table), y, groups) < 0.04,
    ) == (6, True)
    later = table[:40].assign(site=["fir", None] * 20)
    with pytest.warns(UserWarning, match="40 rows have a group that is missing.*fir"):
        said = fitted.predict(logits[:40], groups=later)
    np.testing.assert_array_equal(said, Correction.fit(logits, y=y).predict(logits[:40]))
    with pytest.raises(ValueError, match="needs each row's group"):
        fitted.predict(logits)
    with pytest.raises(ValueError, match="without group_scores"):
        fitted.predict(logits, group_scores=np.ones((1500, 6)) / 6)


def several_labels(n, rates, seed):
    rng = np.random.default_rng(seed)
    y = rng.random((n, len(rates))) < rates
    chances = expit(2 * (rng.normal(size=y.shape) + 2 * y) - 5)
    return pd.DataFrame(chances, columns=NAMES), pd.DataFrame(y, columns=NAMES)


def test_several_labels_a_row(tmp_path):
    rates = np.array([0.4, 0.1, 0.03])
    (scores, y), (new, _) = several_labels(5000, rates, 0), several_labels(9000, rates, 1)
    fitted = reloaded(Correction.fit(scores.add_prefix("p_"), y=y[NAMES[::-1]]), tmp_path)
    assert fitted.classes == NAMES.tolist()
    np.testing.assert_allclose(fitted.predict(new).mean(axis=0), rates, rtol=0.25)
    np.testing.assert_allclose(fitted.predict_proba(new).mean(axis=0), rates, rtol=0.25)
    assert ((new > 0.5).mean() < 0.75 * rates)[:2].all()
    adapted = fitted.adapt(later := several_labels(4000, rates[::-1], 2)[0])
    np.testing.assert_allclose(adapted.predict(later).mean(axis=0), rates[::-1], atol=0.05)


def test_a_label_that_no_row_has_is_left_alone(tmp_path):
    scores, y = several_labels(300, [0.4, 0, 0.2], 0)
    with pytest.warns(UserWarning, match="Label 'Oak': No labeled row"):
        fitted = reloaded(Correction.fit(scores, y=y, groups=np.arange(300) % 2), tmp_path)
    assert (fitted.predict(scores, groups=[0] * 300)[:, 1] == (scores.Oak > 0.5)).all()


@pytest.mark.parametrize("classes", [2, 4, 20])
def test_adapt_follows_a_shifted_prior(classes, tmp_path):
    old, prior = np.full(classes, 1 / classes), np.arange(1, classes + 1) ** 2.0
    (logits, y), (new, truth) = scored(4000, old), scored(4000, prior / prior.sum(), 1)
    saved = reloaded(Correction.fit(logits, y=y), tmp_path)
    with pytest.warns(UserWarning, match="shares have moved"):
        stale = saved.predict(new)
    adapted = reloaded(saved.adapt(new), tmp_path)
    assert miss(said := adapted.predict(new), truth) < 0.6 * miss(stale, truth)
    assert np.mean(said == truth) > np.mean(stale == truth)
    np.testing.assert_allclose(adapted.predict_proba(new).mean(axis=0), adapted.prior, atol=0.02)
    np.testing.assert_array_equal(adapted.adapt(logits).offsets, saved.offsets)  # and back again


def test_adapts_intervals_cover_and_are_not_wide():
    prior, errors, doubted = np.array([0.15, 0.25, 0.6]), [], 0
    for seed in range(60):
        logits, y = scored(500, [0.5, 0.3, 0.2], seed)
        adapted = Correction.fit(logits, y=y).adapt(scored(700, prior, 100 + seed)[0], warn=str)
        found, (low, high) = adapted.readings.em, adapted.readings.em_interval.T
        doubted += not adapted.readings.is_label_shift
        errors.append(((low <= prior) & (prior <= high), np.abs(found - prior) < (high - low) / 8))
    covered, in_middle = np.mean(errors, axis=(0, 2))
    assert covered > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 120)  # three shares have two freedoms
    assert in_middle < 0.6  # 0.38 for a normal error
    assert doubted <= 3  # the check's level is 1%


@pytest.mark.parametrize("classes", [2, 4, 20])
@pytest.mark.parametrize("change", ["rescaled", "a new class"])
def test_scores_unlike_any_mix_are_warned_of(classes, change):
    logits, y = scored(2000, [1 / classes] * classes, signal=3)
    new = scored(2000, [1 / classes] * classes, 1, signal=3)[0]
    if change == "a new class":
        new[::2] = scored(1000, [1 / classes] * classes, 2, signal=0)[0]
    with pytest.warns(UserWarning, match="do not look like any mix"):
        Correction.fit(logits, y=y).adapt(new / 2 if change == "rescaled" else new)


@pytest.mark.parametrize("name", ["two", "many", "shares"])
def test_a_file_of_format_1_predicts_as_it_did(name):
    saved = Correction.load(RELEASED / f"fixes/{name}.offsets.json")
    later = pd.read_csv(RELEASED / f"fixes/{name}-later.csv").dropna()
    np.testing.assert_array_equal(saved.predict(later[saved.columns]), later.corrected)
    with pytest.warns(UserWarning, match="not calibrated"):
        saved.predict_proba(later[saved.columns])
    with pytest.raises(ValueError, match="Fit them again"):
        saved.adapt(later[saved.columns])


@settings(max_examples=25)
@given(arrays(float, (6, 3), elements=st.sampled_from([-np.inf, -2, 0, 1.5, 1e9])), st.booleans())
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_degenerate_scores_give_finite_results(rows, two):
    rows[:, 1] = np.maximum(rows[:, 1], -5)
    rows[0, 1] += 0.5  # scores that never vary are refused
    logits = np.tile(rows[:, : 3 - two], (50, 1))
    y, groups = np.arange(300) % (3 - two), np.arange(300) // 150
    chances = 0.1 + 0.8 * groups
    assume(not worse_than_chance(logits, "logits", y))
    fitted = Correction.fit(logits, y=y, groups=groups, group_scores=chances, kind="logits")
    adapted = fitted.adapt(logits[y > 0], groups=groups[y > 0])
    assert json.loads(adapted.to_json())  # which refuses what is not finite
    np.testing.assert_allclose(adapted.predict_proba(logits, groups=groups).sum(axis=1), 1)


def test_fitted_to_one_column_it_takes_both():
    logits, y = scored(200, [0.5, 0.5])
    fitted = Correction.fit(margin := np.diff(logits)[:, 0], y=NAMES[1:][y])
    both = pd.DataFrame(logits, columns=NAMES[1:])
    np.testing.assert_array_equal(fitted.predict(both), fitted.predict(margin))


def test_classes_may_be_named_whatever_the_columns_are_called():
    logits, y = scored(300, [0.6, 0.3, 0.1])
    misleading = pd.DataFrame(logits, columns=NAMES[::-1])
    fitted = Correction.fit(misleading, y=NAMES[y], classes=NAMES.tolist())
    assert fitted.columns == misleading.columns.tolist()
    np.testing.assert_allclose(fitted.offsets, Correction.fit(logits, y=y).offsets)
    lone = Correction.fit(logits[:, 1] - logits[:, 0], prior=0.1, classes=["z", "a"])
    assert lone.predict([-99, 99]).tolist() == ["z", "a"]


def test_offsets_that_are_given_are_kept_and_calibrated():
    logits, y = scored(2000, [0.6, 0.3, 0.1])
    fitted = Correction.fit(logits, y=y, offsets=[0, 9, 0])
    np.testing.assert_array_equal(fitted.decision_function(logits), logits + np.array([0, 9, 0]))
    np.testing.assert_allclose(fitted.predict_proba(logits).mean(axis=0), fitted.prior, atol=0.02)


def test_the_decision_function_is_what_predict_follows():
    scores, y = several_labels(600, [0.4, 0.1, 0.2], 0)
    groups = np.arange(600) % 2
    for own, truth in ((scores, y), (scores.elm, y.elm * 1)):
        fitted = Correction.fit(own, y=truth, groups=groups)
        margins = fitted.decision_function(own, groups=groups)
        np.testing.assert_array_equal(margins > 0, fitted.predict(own, groups=groups))


def test_later_scores_may_be_of_another_kind():
    logits, y = scored(300, [0.6, 0.3, 0.1])
    fitted, chances = Correction.fit(logits, y=y), softmax(logits, axis=1)
    assert (fitted.predict(chances, kind="probabilities") == fitted.predict(logits)).all()


def test_warnings_go_to_a_function_if_given_and_name_their_labels():
    notes, (scores, y) = [], several_labels(900, [0.4, 0, 0.2], 0)
    fitted = Correction.fit(scores, y=y, warn=notes.append)
    fitted.predict(scores.assign(ash=0.99), warn=notes.append)
    assert [note[:23] for note in notes] == ["Label 'Oak': No labeled", "Label 'ash': The classe"]


def test_later_group_columns_go_by_name(tmp_path):
    logits, y, groups, _ = grouped(1500, 2, 0)
    flags = pd.DataFrame({"female": groups == 1, "old": np.arange(1500) % 2 == 0})
    fitted = reloaded(Correction.fit(logits, y=y, groups=flags), tmp_path)
    expected = fitted.predict(logits, groups=flags)
    assert (fitted.predict(logits, groups=flags[["old", "female"]]) == expected).all()


def test_a_pickle_with_an_earlier_releases_names_loads():
    scores, y = several_labels(600, [0.4, 0.1, 0.2], 0)
    fitted = Correction.fit(100 * scores, y=y, kind="probabilities")
    stored = pickle.dumps(fitted, protocol=0)
    for name, earlier in (
        (b"shift\nRefinement", b"likelihood\nRefinement"),
        (b"Vpercentages", b"V_percentages"),
        (b"Vreference", b"V_reference"),
    ):
        assert name in stored
        stored = stored.replace(name, earlier)
    assert (
        pickle.loads(stored).adapt(100 * scores).to_json() == fitted.adapt(100 * scores).to_json()
    )


def edits(value):
    """The value with one part replaced by something of another type or size, in every way."""
    yield from ("0.5", {"a": 1}, float("nan"))
    if isinstance(value, list) and value:
        yield value[:-1]
        yield from ([edit, *value[1:]] for edit in edits(value[0]))
    if isinstance(value, dict):
        yield from (value | {key: edit} for key in value for edit in edits(value[key]))


def test_any_edit_by_hand_gets_one_clear_error_or_is_harmless(tmp_path):
    logits, y, groups, chances = grouped(900, 3, 0)
    fitted = Correction.fit(logits, y=y, groups=groups, group_scores=chances)
    expected, path, refused = fitted.predict(logits, groups=groups), tmp_path / "edited.json", []
    for edited in edits(json.loads(fitted.to_json())):
        path.write_text(json.dumps(edited))
        try:
            loaded = Correction.load(path)
        except ValueError as error:
            refused.append(str(error).removeprefix(f"{path} cannot be read: "))
        else:  # only a name may have changed
            scores = loaded.decision_function(logits, groups=Coded(groups, loaded.groups))
            assert (scores.argmax(axis=1) == expected).all()
            loaded.adapt(logits)
    assert len(refused) > 100
    assert {message.split()[0] for message in refused} == {"it", "its"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": [[0.98, 0.02]], "prior": "uniform"}, "too few rows"),
        ({"prior": "uniform", "groups": [0, 1] * 30}, "true labels too"),
        ({"y": [0, 1, 2] * 20, "group_scores": [0.5] * 60}, "true groups"),
        ({"y": [0, 1, 2] * 20, "groups": [0, 1] * 30, "group_scores": [-3, 3] * 30}, "probability"),
        (
            {"y": [0, 1, 2] * 20, "groups": [0, 1] * 30, "group_scores": [1, 0] * 30},
            "another order",
        ),
        ({"y": list("ab") * 30}, "column named after each"),
        ({"y": list("abd") * 20, "classes": list("abc")}, "none for the label 'd'"),
        ({"prior": "uniform", "classes": list("aab")}, "Each of the 3 columns"),
        ({"prior": "uniform", "offsets": [0, 1]}, "a finite number for each"),
        ({"y": np.full((60, 3), 2)}, "0 or 1"),
        ({"y": np.eye(3).repeat(20, axis=0), "prior": "uniform"}, "a rate for each"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        Correction.fit(**{"scores": scored(60, [1 / 3] * 3)[0]} | arguments)


def test_cross_validation_keeps_a_units_rows_together():
    rng = np.random.default_rng(0)
    units, y = np.arange(30).repeat(100), (np.arange(30) % 2).repeat(100)
    logits, weight = rng.normal(size=(3000, 2)), np.ones(3000)
    mixed = np.where(rng.random(3000) < 0.1, 1 - y, y)
    # Each unit is also a group, whose rates can be learned only from its own rows.
    by_row, by_unit = (
        held_out_choices(FittingRows(logits, mixed, weight, known, Coded(units, list(range(30)))))
        for known in (None, units)
    )
    assert np.mean(by_unit == mixed) < 0.55 < 0.7 < np.mean(by_row == mixed)


def test_recalibrating_finds_the_optimal_classifier():
    logits, y = scored(4000, [0.7, 0.2, 0.1])
    best = (1.5 * (logits - [3, 0, 0]) / 4 + np.log([0.7, 0.2, 0.1])).argmax(axis=1)
    assert np.mean(recalibrated_choices(FittingRows(logits, y, np.ones(4000))) == best) > 0.96


@pytest.fixture
def mail():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    spam = expit(2 * y - 1 + rng.normal(size=600))
    return pd.DataFrame({"p_ham": 1 - spam, "p_spam": spam}), np.array(["ham", "spam"])[y]


def test_later_columns_that_end_in_a_class_or_group_go_by_name(mail):
    scores, y = mail
    groups = np.array(["f", "m"])[np.arange(600) // 300]
    chances = pd.DataFrame({"p_f": 0.1 + 0.8 * (groups == "f"), "p_m": 0.1 + 0.8 * (groups == "m")})
    shifted = np.log(scores.to_numpy()) + np.outer(groups == "m", [-1, 1])
    fitted = Correction.fit(shifted, y=y, groups=groups, group_scores=chances)
    expected = fitted.predict(shifted, group_scores=chances)
    named = pd.DataFrame(shifted, columns=scores.columns)
    swapped = fitted.predict(named.iloc[:, ::-1], group_scores=chances.iloc[:, ::-1])
    assert swapped.tolist() == expected.tolist()
    assert np.mean(expected == y) > 0.8


def test_the_other_classs_score_is_refused(mail):
    scores, y = mail
    with pytest.raises(ValueError, match="'p_ham' is the score of 'ham' alone"):
        Correction.fit(scores.p_spam, y=y).predict(scores.p_ham)
    with pytest.raises(ValueError, match="2 unnamed columns"):
        Correction.fit(scores.p_ham, y=y).predict(scores.to_numpy())


@pytest.mark.parametrize("name", ["ham_score", "p_not_spam", "P(Ham)"])
def test_python_reads_a_columns_name_as_the_commands_do(mail, name):
    scores, y = mail
    ham = scores.p_ham.rename(name)
    assert Correction.fit(ham, y=y).classes == ["spam", "ham"]
    right = np.mean((ham > 0.5) == (y == "ham"))
    assert audit_predictions(y, None, scores=ham).accuracy == right
    assert audit_predictions(y, None, scores=scores.iloc[:, ::-1]).accuracy == right


def test_an_audits_line_of_python_scores_the_class_that_the_audit_did(mail):
    chance, y = mail[0].p_spam.to_numpy() ** 3, np.where(mail[1] == "spam", "Spam", "ham")
    result = audit_predictions(y, None, scores=chance)
    assert (result.positive, result.accuracy > 0.6) == ("Spam", True)
    assert "classes=['ham', 'Spam']" in result.fixes[-1].command


def test_a_group_is_the_same_however_its_values_are_typed():
    logits, y, groups, _ = grouped(1500, 2, 0)
    flags = pd.DataFrame({"site": groups, "old": np.arange(1500) % 2 == 0})
    fitted = Correction.fit(logits, y=y, groups=flags)
    expected = fitted.predict(logits, groups=flags)
    assert (fitted.predict(logits, groups=flags.astype(float)) == expected).all()


def test_one_column_of_group_scores_is_for_the_group_in_its_name():
    logits, y, groups, chances = grouped(3000, 2, 0, (0.5, 0.5))
    named = pd.DataFrame(chances, columns=["p_f", "p_m"])
    fitted = Correction.fit(logits, y=y, groups=np.take(["f", "m"], groups), group_scores=named.p_f)
    forms = named, named.p_f, named.p_m, named.p_f.to_numpy()
    first, *others = (fitted.predict(logits, group_scores=form) for form in forms)
    assert worst_group(first, y, groups) < 0.03
    assert all((each == first).all() for each in others)


def test_a_loss_may_be_infinite(mail):
    losses = -np.log(mail[0].to_numpy())
    losses[0, 1] = np.inf
    offsets = match_prior(losses, prior="uniform", kind="losses")
    assert (offsets - losses).argmax(axis=1).mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["no_show_prob", "no_car", 0, "p_yes", "yes_prob"])
def test_a_stray_word_in_a_series_name_is_not_its_class(name):
    logits, y = scored(400, [0.6, 0.4])
    chance, labels = expit(np.diff(logits)[:, 0]), y if name == 0 else np.where(y, "yes", "no")
    named, kind = pd.Series(chance, name=name), "probabilities"
    expected = Correction.fit(chance, y=labels, kind=kind).predict(chance)
    np.testing.assert_array_equal(
        Correction.fit(named, y=labels, kind=kind).predict(named), expected
    )
    assert audit_predictions(labels, None, scores=named, kind=kind).accuracy > 0.7


@pytest.mark.parametrize("name", ["p_no", "no_prob", "No_Score"])
def test_a_series_of_the_other_classs_score_is_refused(name):
    logits, y = scored(400, [0.6, 0.4])
    chance = expit(np.diff(logits)[:, 0])
    fitted = Correction.fit(chance, y=np.where(y, "yes", "no"))
    with pytest.raises(ValueError, match="is the score of 'no' alone"):
        fitted.predict(pd.Series(1 - chance, name=name))
