import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.special import expit, softmax

from fwba_jax import Correction, _cli
from fwba_jax._correction.table import outputs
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


def command(line):
    _cli.main(["fix", *shlex.split(line)])


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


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


def test_text_stays_text_and_no_column_is_replaced(fix, capsys):
    result = fix(TABLE.assign(corrected="=1+1", result="-ve"), f"{SCORES} --prior uniform")
    assert (result.corrected[0], result.corrected_again[0] in NAMES) == ("'=1+1", True)
    assert "' was put before 1,800 cells of 'corrected', 'result'" in printed(capsys)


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
        (f"{SCORES} --prior estimate", "out.csv", "needs --offsets"),
        (f"{SCORES} --prior uniform --group code", "out.csv", "--group needs --target"),
        (f"{SCORES} --targets label", "out.csv", "must hold 0 and 1"),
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


def test_a_prior_is_not_forced_on_one_row(fix, capsys):
    assert "rows" in refusal(capsys, fix, TABLE[:1], f"{SCORES} --prior uniform")


FIT = f"{SCORES} --prior uniform"


def test_offsets_beside_a_users_file_do_not_make_it_ours(fix, capsys):
    fix(TABLE, FIT)
    mine = TABLE.assign(corrected=TABLE.label).to_csv(index=False)
    Path("data.csv").write_text(mine)
    command(f"data.csv {FIT} --out data.parquet")
    for source in ("in.csv", "data.parquet"):
        assert "not from fwba fix" in refusal(capsys, command, f"{source} {FIT} --out data.csv")
    assert Path("data.csv").read_text() == mine
    assert not list(Path().glob("*.unfinished"))


@pytest.mark.parametrize("name", ["out.csv", "out.offsets.json"])
def test_an_output_that_was_edited_is_kept(fix, capsys, name):
    fix(TABLE, FIT)
    edited = Path(name).read_text().replace("cat", "cow")
    Path(name).write_text(edited)
    assert f"{name} exists" in refusal(capsys, fix, TABLE, FIT)
    assert Path(name).read_text() == edited


def test_offsets_saved_from_python_are_applied_and_never_replaced(fix, capsys):
    fitted = Correction.fit(TABLE[NAMES], y=TABLE.label)
    fitted.save("out.offsets.json")
    saved = Path("out.offsets.json").read_bytes()
    assert "out.offsets.json exists" in refusal(capsys, fix, TABLE, FIT)
    for rows in (TABLE, TABLE[300:]):
        found = fix(rows, "--offsets out.offsets.json").corrected
        assert found.tolist() == fitted.predict(rows[NAMES]).tolist()
    assert Path("out.offsets.json").read_bytes() == saved


def test_its_own_outputs_are_replaced_in_any_order(fix):
    fix(TABLE, FIT)
    command(f"in.csv {SCORES} --prior 0.5 0.3 0.2 --out out.parquet")
    assert len(fix(TABLE[:600], "--offsets out.offsets.json")) == 600
    command(f"in.csv {FIT} --out out.parquet")
    assert len(fix(TABLE, FIT)) == 900
    Path("out.offsets.json").unlink()
    assert len(fix(TABLE, FIT)) == 900


@pytest.mark.parametrize("offsets_written", [False, True])
def test_a_run_that_was_killed_can_be_run_again(fix, offsets_written):
    def die(path, content, write=outputs.write_atomically):
        if offsets_written:
            write(path, content)
        raise SystemExit

    fix(TABLE, FIT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "write_atomically", die)
        with pytest.raises(SystemExit):
            fix(TABLE[:600], FIT)
    assert (len(pd.read_csv("out.csv")), len(fix(TABLE[:300], FIT))) == (900, 300)


def test_an_earlier_releases_output_is_known_by_its_predictions(fix, capsys):
    released = Path(__file__).parents[1] / "released/ad95c48"
    line = f"{released}/inputs/many.csv --scores ash elm oak --prior uniform --out many.csv"
    shutil.copy(released / "fixes/many.offsets.json", ".")
    old = pd.read_csv(released / "fixes/many.csv")
    for mine in (old.assign(corrected=old.label), old.assign(remark="mine")):
        mine.to_csv("many.csv", index=False)
        assert "not from fwba fix" in refusal(capsys, command, line)
    shutil.copy(released / "fixes/many.csv", ".")
    command(line)
    assert not pd.read_csv("many.csv").corrected.equals(old.corrected)


@pytest.mark.parametrize(
    "edit",
    [{"offsets": [0, "1", 2]}, {"classes": ["cat", "cat", "eel"]}, {"prior": [1]}, {"command": 3}],
)
def test_edited_offsets_get_one_error_before_anything_is_written(fix, capsys, edit):
    fix(TABLE, FIT)
    Path("mine.json").write_text(
        json.dumps(json.loads(Path("out.offsets.json").read_text()) | edit)
    )
    assert f'its "{next(iter(edit))}" must' in refusal(
        capsys, fix, TABLE, "--offsets mine.json", "b.csv"
    )
    assert not list(Path().glob("b.*"))


TEXTS = ["a\rb", 'say "hi", twice', "two\r\nlines", " padded ", "é;ü", ""]


def test_a_csv_comes_back_as_it_went_in(fix):
    table = TABLE.assign(text=np.resize(TEXTS, 900))[::-1]
    table.to_csv("t.csv", lineterminator="\r\n")
    command(f"t.csv {FIT} --out out.csv")
    before, after = (
        pd.read_csv(f, header=None, dtype=str, na_filter=False) for f in ("t.csv", "out.csv")
    )
    pd.testing.assert_frame_equal(after.iloc[:, :-1], before)


def test_numbers_in_a_csv_become_numbers_in_parquet_but_codes_do_not(fix):
    more = {
        "count": ["3", "", "-4"],
        "size": ["1.50", "NA", "2e3"],
        "flag": ["True", "False", ""],
        "icd": ["250.1", "250.10", "4"],
        "long": ["1" * 20, "2", "3"],
        "phone": ["+4412", "+13", "+2"],
    }
    TABLE.assign(**{name: cells * 300 for name, cells in more.items()}).to_csv("t.csv", index=False)
    command(f"t.csv {FIT} --out out.parquet")
    found = parquet.read_table("out.parquet").slice(0, 3).to_pydict()
    typed = {"count": [3, None, -4], "size": [1.5, None, 2000], "flag": [True, False, None]}
    assert {name: found[name] for name in more} == more | typed
    assert (found["cat"], found["code"][0]) == (TABLE.cat[:3].tolist(), "0000")


def test_parquet_keeps_its_index_and_every_type(fix):
    frame = TABLE.assign(
        day=pd.Timestamp("2024-01-02", tz="UTC"), kind=pd.Categorical(NAMES[Y]), whole=2.0
    )
    for index in (np.arange(900)[::-1] * 2, pd.RangeIndex(100, 1000)):
        table = pa.table(frame.set_axis(index))
        table = table.append_column(
            "long", pa.array([list(range(1200))] + [[n] for n in range(899)])
        )
        table = table.append_column(
            "map", pa.array([[("k", 1)], None] * 450, pa.map_(pa.string(), pa.int8()))
        )
        parquet.write_table(table, "t.parquet")
        for out in ("out.parquet", "out.csv"):
            command(f"t.parquet {FIT} --out {out}")
        assert parquet.read_table("out.parquet").drop_columns("corrected") == parquet.read_table(
            "t.parquet"
        )
        text = pd.read_csv("out.csv", index_col=0)
        assert text.index.tolist() == pd.read_parquet("out.parquet").index.tolist() == list(index)
        first = text.iloc[0]
        assert (json.loads(first.long), first["map"], text.whole.dtype) == (
            [*range(1200)],
            '{"k": 1}',
            float,
        )


def test_json_keeps_its_values(fix):
    extras = [{"id": 2**60 + 1, "tags": ["a"], "meta": {"a": 1}}, {"tags": [], "meta": {"b": "x"}}]
    rows = [row | extras[n % 2] for n, row in enumerate(TABLE.to_dict("records"))]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command(f"t.jsonl {FIT} --out out.parquet")
    found = parquet.read_table("out.parquet").slice(0, 2).to_pydict()
    assert (found["id"], found["tags"]) == ([2**60 + 1, None], [["a"], []])
    assert list(map(json.loads, found["meta"])) == [{"a": 1}, {"b": "x"}]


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
    later = table.assign(**{f"{prefix}fox": TABLE.cat, "row": range(900)}).replace({"eel": "fox"})
    fix(later, "--offsets out.offsets.json --target label", "b.csv")
    said = printed(capsys)
    assert "never seen the class 'fox'" in said
    assert f"never seen '{prefix}fox', which is ignored" in said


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
