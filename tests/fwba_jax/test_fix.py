import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from fwba_jax import _cli
from tests.helpers import refusal, typed

RNG = np.random.default_rng(0)
Y = np.arange(900) % 3
LOGITS = RNG.normal(size=(900, 3)) + 2 * np.eye(3)[Y] + [0, 3, -30]
NAMES = np.array(["cat", "dog", "eel"])
TABLE = pd.DataFrame(LOGITS.round(4), columns=NAMES).assign(
    label=NAMES[Y], code=[f"{n:04}" for n in range(900)], change="-1.50"
)
SCORES = "--scores cat dog eel"


@pytest.fixture
def fix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, flags, out="out.csv", **saving):
        table.to_csv("in.csv", index=False, **saving)
        _cli.main(["fix", "in.csv", *shlex.split(flags), "--out", out])
        return pd.read_csv(out, dtype=str, keep_default_na=False, sep=saving.get("sep", ","))

    return run


def accuracy(table):
    return (table.corrected == table.label).mean()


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
    assert ("your claim" in capsys.readouterr().out) == ("target" not in flags)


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


def test_text_stays_text_and_no_column_is_replaced(fix):
    result = fix(TABLE.assign(corrected="=1+1"), f"{SCORES} --prior uniform")
    assert (result.corrected[0], result.corrected_again[0] in NAMES) == ("'=1+1", True)


@pytest.mark.parametrize(
    ("flags", "out", "message"),
    [
        (f"{SCORES} --prior uniform", "./in.csv", "is the input"),
        (f"{SCORES} --prior uniform", "mine.csv", "not from fwba fix"),
        (f"{SCORES} --prior uniform", "out.xlsx", "must be a .csv"),
        (SCORES, "out.csv", "--target"),
        (f"{SCORES} --prior 0.5 0.5", "out.csv", "each of the 3 classes"),
        (f"{SCORES} --prior even", "out.csv", "takes uniform"),
        ("--scores cat dog --target label", "out.csv", "for the label 'eel'"),
        ("--scores cat label --prior uniform", "out.csv", "must hold numbers"),
        ("--scores cat --target label", "out.csv", "for two classes"),
        ("--offsets mine.csv", "out.csv", "mine.csv cannot be read"),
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
