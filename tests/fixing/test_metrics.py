import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fwba_jax._inputs.labels import Coded
from fwba_jax.metrics import (
    bias_amplification,
    class_amplification,
    directional_bias_amplification,
    group_amplification,
)
from fwba_jax.metrics._amplification import bootstrap_amplification
from fwba_jax.metrics._table import Predictions, read_table

GROUPS = ["woman"] * 40 + ["man"] * 40
PAINTS = [1] * 30 + [0] * 10 + [1] * 10 + [0] * 30


@pytest.mark.parametrize(
    ("k", "a_to_t", "zhao"),
    [(0, -0.375, -15 / 28), (20, -0.125, -7 / 60), (30, 0, 0), (40, 0.125, 0.15)],
)
def test_the_worked_case(k, a_to_t, zhao):
    predicted = [1] * k + [0] * (40 - k) + PAINTS[40:]
    assert directional_bias_amplification(PAINTS, predicted, GROUPS) == pytest.approx(a_to_t)
    values = group_amplification(PAINTS, predicted, GROUPS, resamples=1)["value"]
    assert values.tolist() == pytest.approx([zhao, a_to_t, np.nan], nan_ok=True)


def test_what_follows_from_the_table():
    table = np.array([[[0, 10], [0, 30]], [[30, 0], [0, 10]]]) / 80  # all women are said to paint
    assert read_table(table) == {"bias": 0.125, "accuracy": 0.875, "share": 0.5, "recall": 1}
    assert read_table(table, 0, 0) == {"bias": -0.25, "accuracy": 0.75, "share": 0.25, "recall": 0}
    assert read_table(np.stack([table, table[::-1]]), 1)["bias"].tolist() == [0, 0.25]


@pytest.mark.parametrize("units", [None, np.arange(500) // 5])
def test_the_tally_agrees_with_the_whole_table(units):
    rng = np.random.default_rng(0)
    group, y, predicted = rng.integers(-1, 3, size=(3, 500))
    weight, table = rng.integers(3, size=500) / 7, np.zeros((4, 4, 4))
    np.add.at(table, (group, y, predicted), weight)  # what is missing goes to the last place
    tally = Predictions(list("abc"), y, predicted, weight, units).tally(Coded(group, list("xyz")))
    for place in np.ndindex(3, 3):
        expected = read_table(table[:3, :3, :3], *place)
        for name in ("bias", "share", "recall"):
            assert getattr(tally, name)[place] == pytest.approx(expected[name])
    assert tally.unseen == pytest.approx(table[:3, :3, 3])


def test_each_of_several_labels_is_tallied_as_two_classes():
    y, predicted = np.random.default_rng(0).integers(-1, 2, size=(2, 200, 3))
    rows = Predictions(list("abc"), y, predicted, np.ones(200))
    known = (y >= 0) & (predicted >= 0)
    bias = np.mean(predicted - y, axis=0, where=known)
    assert rows.tally().bias[0] == pytest.approx(bias)
    assert rows.tally().mean_bias() == pytest.approx(np.abs(bias).sum())
    assert rows.accuracy()[0] == pytest.approx(np.mean(predicted == y, where=known))


def test_t_to_a_is_a_to_t_with_the_roles_swapped():
    guessed = ["woman"] * 47 + ["man"] * 33
    table = group_amplification(PAINTS, PAINTS, GROUPS, guessed, resamples=1)
    assert (
        table.loc["t_to_a", "value"] == directional_bias_amplification(GROUPS, guessed, PAINTS) > 0
    )


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4), max_size=30), st.permutations(["b", "a", 7]))
def test_names_change_nothing(rows, names):
    columns = np.transpose([(0, 0, 0, 0), (1, 1, 1, 1), (2, 2, 2, 2), *rows])
    renamed = [[names[code] for code in column] for column in columns]
    pd.testing.assert_frame_equal(
        *(group_amplification(*c, resamples=5) for c in (columns, renamed))
    )
    assert bias_amplification(*columns[:2], pos_label=1) == bias_amplification(
        *renamed[:2], names[1]
    )


def test_bootstrap_intervals_cover():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        group = rng.random(600) < 0.5
        y = rng.random(600) < np.where(group, 0.7, 0.3)
        predicted = np.where(rng.random(600) < 0.3, group, y)  # moves each group's rate by 0.09
        _, low, high = group_amplification(y, predicted, group, resamples=150).loc["a_to_t"]
        covered.append((low < 0.09 < high, low < 0.13 < high))
    right, wrong = np.mean(covered, axis=0)
    assert abs(right - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 600)
    assert wrong < 0.3


@pytest.mark.parametrize("groups", [2, 50])
def test_groups_drawn_at_random_show_no_amplification(groups):
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        score = rng.normal(size=2000)
        y, group = score + rng.normal(size=2000) > 1, rng.integers(groups, size=2000)
        table = group_amplification(y, score > 1, group, resamples=100).dropna()
        assert table.eval("low <= value <= high").all()
        covered.append(table.eval("low < 0 < high"))
    assert (pd.DataFrame(covered).mean()[["zhao", "a_to_t"]] >= 0.9).all()


def test_resampling_units_ignores_how_often_a_unit_is_repeated():
    rng = np.random.default_rng(0)
    columns = [rng.integers(2, size=60) for _ in range(3)]

    def width(times, units=None):
        y, predicted, group = (column.repeat(times) for column in columns)
        rows = Predictions([0, 1], y, predicted, np.ones(len(y)), units)
        metrics = bootstrap_amplification(rows, Coded(group, [0, 1]), resamples=2000)
        return metrics.eval("high - low")["a_to_t"]

    once, by_unit, by_row = width(1), width(25, np.arange(60).repeat(25)), width(25)
    assert by_unit == pytest.approx(once, rel=0.1)
    assert by_row < once / 3


def test_what_has_no_rows_is_undefined():
    table = class_amplification(pd.Categorical(list("aab"), categories=list("abc")), list("acb"))
    assert table.loc["c"].tolist() == pytest.approx([0, 0, 1 / 3, np.nan], nan_ok=True)
    assert np.isnan(directional_bias_amplification([0, 1], [1, 1], ["one", "one"]))
    assert group_amplification(PAINTS, [0] * 80, GROUPS, resamples=5).loc["zhao"].isna().all()


def test_the_positive_class():
    assert bias_amplification(["no", "Yes"], ["Yes", "Yes"]) == 0.5
    assert bias_amplification([-1, 1], [1, 1], pos_label=-1) == -0.5
    assert bias_amplification([True, False], np.array([1.0, 1.0])) == 0.5
    assert bias_amplification([0, 0], [1, 0]) == 0.5


@pytest.mark.parametrize(
    ("y_true", "y_pred", "message"),
    [
        ([0, 1], [0.2, 0.9], "probabilities"),
        ([0, 1], [[0.2, 0.8], [0.9, 0.1]], "one label for each row"),
        (["no", "yes"], [0, 1], "never has: 0, 1"),
        ([0, 1], [0], "same number of rows"),
        ([], [], "no rows"),
        ([0, 1, None], [0, 1, 1], "1 rows have a missing value"),
        ([0, 1, 2], [0, 1, 2], "pos_label"),
        (pd.Series([0, 1]), pd.Series([0, 1], index=[1, 0]), "indexes"),
    ],
)
def test_bad_labels(y_true, y_pred, message):
    with pytest.raises(ValueError, match=message):
        bias_amplification(y_true, y_pred)
