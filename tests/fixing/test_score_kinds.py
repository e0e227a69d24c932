import numpy as np
import pytest
from scipy.special import softmax

from fwba_jax._inputs.checks import Caution
from fwba_jax._inputs.score_kinds import read_scores
from fwba_jax._inputs.scores import as_logits

RNG = np.random.default_rng(0)
Y = np.arange(400) % 4
LOGITS = RNG.normal(size=(400, 4)) + 2 * np.eye(4)[Y] + [1.5, 0, 0, 0]
CHANCES, BEST = softmax(LOGITS, axis=1), LOGITS.argmax(axis=1)
ONE, IS_FIRST = CHANCES[:, :1], (Y == 0).astype(int)
SAID = (ONE[:, 0] > 0.5).astype(int)


def with_row(values, row, value):
    values = values.copy()
    values[row] = value
    return values


def chosen(values, kind=None, **labels):
    reading = read_scores(values, kind, **labels)
    return reading.kind, as_logits(reading.values, reading.kind).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("values", "labels", "kind"),
    [
        (LOGITS, {}, "logits"),
        (1e-6 * LOGITS, {}, "logits"),
        (LOGITS + 20, {"truth": Y}, "logits"),
        (CHANCES, {}, "probabilities"),
        (100 * CHANCES, {}, "probabilities"),
        (CHANCES / 3, {"truth": Y}, "probabilities"),
        (np.log(CHANCES), {}, "log-probabilities"),
    ],
)
def test_a_column_for_each_class_is_guessed(values, labels, kind):
    assert chosen(values, **labels) == (kind, BEST.tolist())


@pytest.mark.parametrize(
    ("values", "given", "kind"),
    [
        (ONE, {}, "probabilities"),
        (np.where(ONE > 0.9, 1.00001, ONE), {}, "probabilities"),
        (np.log(ONE / (1 - ONE)), {}, "logits"),
        (100 * ONE, {"predicted": SAID}, "probabilities"),
        (100 * ONE, {"kind": "probabilities"}, "probabilities"),
        (np.log(ONE), {"predicted": SAID}, "log-probabilities"),
        (np.log(ONE), {"kind": "log-probabilities"}, "log-probabilities"),
        (-np.log(ONE), {"kind": "losses"}, "losses"),
        (np.maximum(ONE, 1 - ONE), {"predicted": SAID}, "probabilities"),
    ],
)
def test_one_column_gives_the_models_own_predictions(values, given, kind):
    assert chosen(values, truth=IS_FIRST, **given) == (kind, SAID.tolist())


@pytest.mark.parametrize(
    ("values", "given", "message"),
    [
        (np.maximum(ONE, 1 - ONE), {"truth": IS_FIRST}, "never under 0.5.*--predictions"),
        (with_row(ONE, 6, -1), {}, "row 7 holds -1"),
        (with_row(ONE, slice(4, None, 3), -999), {}, "row 5 holds -999"),
        (with_row(ONE, 399, ONE.sum()), {}, "row 400 holds"),
        (with_row(CHANCES, 399, CHANCES.sum(axis=0)), {"truth": Y}, "row 400 holds"),
        (with_row(CHANCES, slice(4, None, 3), 999), {"truth": Y}, "row 5 holds 999"),
        (with_row(CHANCES / 3, 399, CHANCES.sum(axis=0)), {"truth": Y}, "row 400 holds"),
        (with_row(100 * CHANCES, 2, -1), {}, "row 3 holds -1, -1"),
        (np.log(ONE), {"truth": IS_FIRST}, "one sign.*--kind"),
        (-np.log(CHANCES), {}, "may be losses.*--kind"),
        (np.where(np.eye(4)[BEST], LOGITS + 9, np.nan), {}, "may be losses"),  # not percentages
        (1 / CHANCES, {"truth": Y}, "may be losses"),
        (-LOGITS, {"truth": Y}, "worse than chance.*--kind"),
        (1 - ONE, {"truth": IS_FIRST}, "worse than chance"),
        (CHANCES, {"predicted": np.roll(BEST, 7)}, "disagree with the predictions"),
        (RNG.random((400, 3)), {}, "not to 1.*--targets"),
        (LOGITS, {"kind": "probabilities"}, "taken for probabilities"),
        (CHANCES, {"kind": "log-probabilities"}, "taken for log-probabilities"),
        (CHANCES, {"kind": "probability"}, "Did you mean 'probabilities'"),
    ],
)
def test_doubt_is_refused(values, given, message):
    with pytest.raises(ValueError, match=message):
        read_scores(values, **given)


def test_a_row_of_zeros_does_not_hide_percentages():
    zeroed = with_row(CHANCES, 2, 0)
    np.testing.assert_allclose(read_scores(100 * zeroed).values, zeroed)


def test_a_given_kind_turns_doubt_into_a_caution():
    (note,) = read_scores(-LOGITS, "logits", truth=Y).notes
    assert isinstance(note, Caution)
    assert chosen(-LOGITS, "losses", truth=Y) == ("losses", BEST.tolist())


def test_neither_bias_nor_a_moved_threshold_nor_uselessness_is_doubt():
    moved = (LOGITS - [3, 0, 1, 0]).argmax(axis=1)
    assert not read_scores(LOGITS + np.array([50, 0, 0, 0]), truth=Y).notes
    assert not read_scores(CHANCES, truth=Y, predicted=moved).notes
    assert not read_scores(ONE, predicted=(ONE[:, 0] > 0.9).astype(int)).notes
    for seed in range(20):
        assert not read_scores(np.random.default_rng(seed).normal(size=(400, 4)), truth=Y).notes


@pytest.mark.parametrize("values", [np.log(CHANCES), CHANCES, LOGITS])
def test_blanks_beside_the_top_two_are_smaller_than_both(values):
    second = np.sort(values, axis=1)[:, -2:-1]
    filled = read_scores(np.where(values >= second, values, np.nan), truth=Y).values
    np.testing.assert_array_equal(filled >= second, values >= second)
    assert np.isfinite(filled).all()


@pytest.mark.parametrize("values", [CHANCES, LOGITS])
def test_an_odd_blank_stays_missing(values):
    assert np.isnan(read_scores(with_row(values, (3, BEST[3]), np.nan)).values).sum() == 1
