"""The predictions that `fwba fix` makes, and what it says of them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from fwba_jax import Correction
from tests.fixing.animal_scores import (
    LOGITS,
    NAMES,
    SCORES,
    TABLE,
    Y,
    accuracy,
    printed,
)
from tests.helpers import refusal, typed


@pytest.mark.parametrize(
    "flags",
    [
        "--prior uniform",
        "--target label",
        "--prior 0.33 0.33 0.33 --target LABEL",
        "--prior eel=33.3% Dog=33.3% cat=33.3%",
    ],
)
def test_a_class_that_was_never_predicted_gets_its_share(fix, flags, capsys):
    result = fix(TABLE, f"{SCORES} {flags}")
    assert accuracy(result) > 0.84
    np.testing.assert_allclose(result.corrected.value_counts() / 900, 1 / 3, atol=0.015)
    assert (result.code[7], result.change[7], len(result.columns)) == ("0007", "-1.50", 7)
    assert ("can check the prior" in capsys.readouterr().out) == ("target" not in flags)


def test_offsets_apply_to_a_later_file_as_typed(fix, tmp_path):
    first = fix(TABLE, f"{SCORES} --prior uniform")
    TABLE[["eel", "code", "dog", "cat"]][:5].to_parquet("later.parquet")
    done = typed("fwba fix later.parquet --offsets out.offsets.json --out later.csv", tmp_path)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv("later.csv").corrected.tolist() == first.corrected[:5].tolist()
    saved = json.loads((tmp_path / "out.offsets.json").read_text())
    assert (NAMES[(LOGITS + saved["offsets"]).argmax(axis=1)] == first.corrected).mean() > 0.995


def test_probabilities_with_zeros_and_ties_in_a_spreadsheets_form(fix):
    chances = softmax(LOGITS + np.array([0, -1, 29]), axis=1).round(2)
    table = pd.DataFrame(chances, columns=["p_cat", "p_dog", "p_eel"]).assign(label=NAMES[Y])
    assert (chances == 0).any()
    flags = "--scores p_cat p_dog p_eel --target label"
    result = fix(table, flags, sep=";", decimal=",")
    assert accuracy(result) > 0.83
    assert result.corrected.equals(fix(table, flags).corrected)


@pytest.mark.parametrize(("column", "sign"), [("score", 1), ("p_cat", -1)])
def test_one_column_with_gaps(fix, column, sign):
    table = TABLE[Y < 2].reset_index()
    table = table.assign(**{column: sign * (table.dog - table.cat)})
    table.loc[0, column], table.loc[1, "label"] = None, None
    result = fix(table, f"--scores {column} --target label")
    assert (result.corrected[0], result.corrected[1] in NAMES) == ("", True)
    assert accuracy(result) > 0.88


def test_a_suggested_prior_is_safe_to_paste_into_a_shell(fix, capsys):
    table = pd.DataFrame({"label": np.where(Y > 0, ">50K", "<=50K"), "score": -LOGITS[:, 0]})
    fix(table, "--scores score --target label --kind logits")
    assert "--prior '>50K=0.05'" in printed(capsys)


def test_text_stays_text_and_no_column_is_replaced(fix, capsys):
    result = fix(TABLE.assign(corrected="=1+1", result="-ve"), f"{SCORES} --prior uniform")
    assert (result.corrected[0], result.corrected_again[0] in NAMES) == ("'=1+1", True)
    assert "' was put before 1,800 cells of 'corrected', 'result'" in printed(capsys)


@pytest.mark.parametrize(
    ("flags", "out", "message"),
    [
        (f"{SCORES} --prior uniform", "./in.csv", "is the input"),
        (f"{SCORES} --prior uniform", "mine.csv", "not from this command"),
        (f"{SCORES} --prior uniform", "out.xlsx", "must be a .csv"),
        (SCORES, "out.csv", "--target"),
        (f"{SCORES} --prior 0.5 0.5", "out.csv", "each of the 3 classes"),
        (f"{SCORES} --prior even", "out.csv", "takes uniform"),
        ("--scores cat dog --target label", "out.csv", "for the label 'eel'"),
        ("--scores cat label --prior uniform", "out.csv", "must hold numbers"),
        ("--scores cat --target label", "out.csv", "for two classes"),
        (f"{SCORES} --prior estimate", "out.csv", "needs --offsets"),
        (f"{SCORES} --prior uniform --group code", "out.csv", "true labels too (--target)"),
        (f"{SCORES} --targets label", "out.csv", "must hold 0 and 1"),
        ("--offsets mine.csv", "out.csv", "such as NAME.offsets.json"),
        ("--scores cat dog --prior 0.1", "out.csv", "Write --prior CLASS=0.1"),
    ],
)
def test_mistakes(fix, capsys, tmp_path, flags, out, message):
    (tmp_path / "mine.csv").write_text("mine")
    assert message in refusal(capsys, fix, TABLE, flags, out)
    assert (tmp_path / "mine.csv").read_text() == "mine"
    assert list(pd.read_csv("in.csv")) == list(TABLE)


def test_offsets_for_logits_are_not_applied_to_probabilities(fix, capsys):
    fix(TABLE, f"{SCORES} --prior uniform")
    chances = pd.DataFrame(softmax(LOGITS, axis=1), columns=NAMES)
    assert "are for logits" in refusal(capsys, fix, chances, "--offsets out.offsets.json", "b.csv")


def test_offsets_for_one_classs_score_are_not_applied_to_the_others(fix, capsys):
    chance = expit(LOGITS[:, 1] - 4)
    table = pd.DataFrame({"p_spam": chance, "label": np.where(Y == 1, "spam", "ham")})
    expected = fix(table, "--scores p_spam --target label").corrected
    later = pd.DataFrame({"p_ham": 1 - chance, "score": chance})
    applying = "--offsets out.offsets.json --scores"
    assert "is the score of 'ham' alone" in refusal(
        capsys, fix, later, f"{applying} p_ham", "b.csv"
    )
    assert not list(Path().glob("b.*"))
    for flags in ("score", "p_ham score --classes ham spam"):
        assert fix(later, f"{applying} {flags}", "b.csv").corrected.equals(expected)


def test_later_columns_go_by_name_and_by_order_only_if_they_have_other_names(fix, capsys):
    table = TABLE.rename(columns={"cat": "a", "dog": "b", "eel": "c"})
    expected = fix(table, "--scores a b c --classes cat dog eel --target label").corrected
    later = TABLE.assign(C=TABLE.eel, A=TABLE.cat, B=TABLE.dog)
    later = later.assign(
        x1=TABLE.cat, x2=TABLE.dog, x3=TABLE.eel, lists=TABLE[NAMES].to_numpy().tolist()
    )
    applying = "--offsets out.offsets.json --scores"
    for names in ("c a b", "eel dog cat", "x1 x2 x3", "lists"):
        assert fix(later, f"{applying} {names}", "b.csv").corrected.equals(expected)
    assert "--classes" in refusal(capsys, fix, later, f"{applying} x*", "b.csv")


def test_scores_that_do_worse_than_chance_or_never_vary_are_refused(fix, capsys):
    table = pd.DataFrame(
        {"label": np.where(Y == 1, "fraud", "legit"), "s": expit(LOGITS[:, 1] - 4)}
    )
    flags = "--scores s --target label --kind probabilities"
    said = refusal(capsys, fix, table, flags)
    assert ("taken to score 'legit'" in said, "--positive fraud" in said) == (True, True)
    assert accuracy(fix(table, f"{flags} --positive fraud")) > 0.8
    constant = TABLE.assign(cat=0.5, dog=0.3, eel=0.2)
    for flags in ("--target label", "--prior uniform"):
        assert "tell no rows apart" in refusal(capsys, fix, constant, f"{SCORES} {flags}")


def test_a_prior_is_not_forced_on_one_row(fix, capsys):
    assert "rows" in refusal(capsys, fix, TABLE[:1], f"{SCORES} --prior uniform")


def people(n, seed, prior=(0.2, 0.5)):
    """A model that over-predicts for men and under-predicts for women."""
    rng = np.random.default_rng(seed)
    man = rng.random(n) < 0.5
    y = rng.random(n) < np.take(prior, man * 1)
    return pd.DataFrame(
        {
            "y": np.where(y, "yes", "no"),
            "score": rng.normal(size=n) + 2 * y - 2 + 2 * man,
            "sex": np.where(man, "Male", "Female"),
            "old": rng.random(n) < 0.5,
            "p_male": expit(2 * (rng.normal(size=n) + 2 * man - 1)),
        }
    )


def biases(table, by="sex", weight=1):
    error = ((table.corrected == "yes") * 1 - (table.y == "yes")) * weight
    return error.groupby([table[name] for name in by.split()]).mean().abs()


@pytest.mark.parametrize("by", ["sex", "sex old"])
def test_each_group_is_predicted_at_its_own_rate(fix, capsys, by):
    table = people(4000, 0)
    assert biases(fix(table, "--scores score --target y"), by).min() > 0.1
    assert "assumes that this file's shares" in printed(capsys)
    assert biases(fix(table, f"--scores score --target y --group {by}"), by).max() < 0.015
    said = printed(capsys)
    assert "not demographic parity" in said
    assert "may be unlawful" in said
    women = table[(table.sex == "Female") & (table.y == "yes") & (table.old | (by == "sex"))]
    assert f" {np.mean(women.score > 0):.1%} to " in said.partition("Female")[2]

    later = people(4000, 1).replace({"Male": "male"})
    later.loc[0, "sex"] = "Other"
    assert biases(fix(later, "--offsets out.offsets.json", "b.csv")[1:], by).max() < 0.05
    assert "Warning: 1 rows have a group that is missing, or was not seen" in printed(capsys)
    assert "no column 'sex'" in refusal(
        capsys, fix, later.drop(columns="sex"), "--offsets out.offsets.json", "b.csv"
    )


def test_later_groups_go_by_their_columns_names(fix):
    table = people(4000, 0).assign(man=lambda rows: rows.sex == "Male")
    expected = fix(table, "--scores score --target y --group man old").corrected
    later = fix(table, "--offsets out.offsets.json --group old man", "b.csv")
    assert later.corrected.equals(expected)


def test_groups_may_be_inferred(fix):
    fix(people(6000, 0), "--scores score --target y --group sex --group-scores p_male")
    later = people(6000, 1)
    result = fix(later.drop(columns="sex"), "--offsets out.offsets.json", "b.csv")
    assert biases(result.assign(sex=later.sex)).max() < 0.03


def test_weights_count_as_repeated_rows(fix):
    table = people(3000, 0).assign(all=1)
    weight = np.where(table.sex == "Male", 5, 1) / 3
    plain, weighted = (
        biases(
            fix(table.assign(w=weight), f"--scores score --target y {flag}"), "all", weight
        ).item()
        for flag in ("", "--weights w")
    )
    assert weighted < 0.01 < 0.05 < plain


def test_units_widen_the_interval_of_the_gain(fix, capsys):
    table, widths = people(100, 0).reset_index(), []
    for flag in ("", "--unit index"):
        fix(table.loc[table.index.repeat(25)], f"--scores score --target y --prior yes=0.1 {flag}")
        low, high = re.search(r"\((\S+) to (\S+)\) points", printed(capsys)).groups()
        widths.append(float(high) - float(low))
    assert widths[1] > 3 * widths[0]


def test_a_prior_that_moves_is_noticed_and_estimated(fix, capsys):
    fix(people(3000, 0, (0.5, 0.5)), "--scores score --target y")
    fix(people(3000, 1, (0.5, 0.5)), "--offsets out.offsets.json", "b.csv")
    assert "Warning" not in printed(capsys)
    later = people(3000, 2, (0.1, 0.1))
    stale = fix(later, "--offsets out.offsets.json", "b.csv")
    assert "shares have moved" in printed(capsys)
    adapted = fix(later.drop(columns="y"), "--offsets out.offsets.json --prior estimate", "b.csv")
    assert (
        abs(np.mean(adapted.corrected == "yes") - 0.1)
        < 0.04
        < np.mean(stale.corrected == "yes") - 0.2
    )
    assert Correction.load("b.offsets.json").prior[1] == pytest.approx(0.1, abs=0.04)
    assert "would replace" in refusal(
        capsys, fix, later, "--offsets out.offsets.json --prior estimate"
    )


def test_a_loss_of_recall_is_put_to_the_user(fix, capsys):
    table = people(3000, 0, (0.03, 0.03))
    fix(table.assign(score=table.score + 1), "--scores score --target y")
    assert "over-predicts it on purpose" in printed(capsys)


@pytest.mark.parametrize("flag", ["--scores cat dog eel", "--scores p_*"])
def test_a_new_class_or_score_column_is_named(fix, capsys, flag):
    prefix = "p_" * ("*" in flag)
    table = TABLE.rename(columns={name: prefix + name for name in NAMES})
    fix(table, f"{flag} --target label")
    later = table.assign(**{f"{prefix}fox": TABLE.cat}).replace({"eel": "fox"})
    fix(later, "--offsets out.offsets.json --target label", "b.csv")
    said = printed(capsys)
    assert "never seen the class 'fox'" in said
    assert f"'{prefix}fox' is ignored" in said


def test_offsets_for_percentages_remember_the_scale(fix, capsys):
    table = pd.DataFrame({"percent": 100 * expit(LOGITS[:, 1] - 9), "label": (Y == 1) * 1})
    table.loc[1, "percent"] = 90
    expected = fix(table, "--scores percent --target label --kind probabilities")["corrected"]
    low = table[table["percent"] < 1].head(20)
    assert set(expected[low.index]) == {"0", "1"}
    later = fix(low[["percent"]], "--offsets out.offsets.json", out="later.csv")
    assert later["corrected"].tolist() == expected[low.index].tolist()
    fitted = Correction.fit(table["percent"], y=table["label"], kind="probabilities")
    assert fitted.predict(low["percent"]).tolist() == expected[low.index].astype(int).tolist()
    with pytest.raises(ValueError, match="for percentages"):
        fitted.predict(table["percent"] / 100)
