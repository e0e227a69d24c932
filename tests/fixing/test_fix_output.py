"""Which files `fwba fix` may replace, and how a user's columns come back in them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fwba_jax import Correction
from fwba_jax._cli import fix_outputs
from tests.fixing.animal_scores import (
    NAMES,
    SCORES,
    TABLE,
    Y,
    command,
)
from tests.helpers import refusal

FIT = f"{SCORES} --prior uniform"


def test_offsets_beside_a_users_file_do_not_make_it_ours(fix, capsys):
    fix(TABLE, FIT)
    mine = TABLE.assign(corrected=TABLE.label).to_csv(index=False)
    Path("data.csv").write_text(mine)
    command(f"data.csv {FIT} --out data.parquet")
    for source in ("in.csv", "data.parquet"):
        assert "not from this command" in refusal(capsys, command, f"{source} {FIT} --out data.csv")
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
    for rows, out in [(TABLE, "out.csv")] * 2 + [(TABLE, "b.csv"), (TABLE[300:], "b.csv")]:
        found = fix(rows, "--offsets out.offsets.json", out).corrected
        assert found.tolist() == fitted.predict(rows[NAMES]).tolist()
    assert Path("out.offsets.json").read_bytes() == saved
    Path("out.csv").write_text("mine")
    assert "out.csv exists" in refusal(capsys, fix, TABLE, "--offsets out.offsets.json")
    assert (Path("out.csv").read_text(), list(Path().glob("*.unfinished"))) == ("mine", [])


def test_its_own_outputs_are_replaced_in_any_order(fix):
    fix(TABLE, FIT)
    command(f"in.csv {SCORES} --prior 0.5 0.3 0.2 --out out.parquet")
    assert len(fix(TABLE[:600], "--offsets out.offsets.json")) == 600
    command(f"in.csv {FIT} --out out.parquet")
    assert len(fix(TABLE, FIT)) == 900


@pytest.mark.parametrize("offsets_written", [False, True])
def test_a_run_that_was_killed_can_be_run_again(fix, offsets_written):
    def die(path, content, write=fix_outputs.write_atomically):
        if offsets_written:
            write(path, content)
        raise SystemExit

    fix(TABLE, FIT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fix_outputs, "write_atomically", die)
        with pytest.raises(SystemExit):
            fix(TABLE[:600], FIT)
    assert (len(pd.read_csv("out.csv")), len(fix(TABLE[:300], FIT))) == (900, 300)


@pytest.mark.parametrize("name", ["many.csv", "many.offsets.json"])
def test_an_output_with_no_checksum_is_never_replaced(fix, capsys, name):
    released = Path(__file__).parents[1] / "released/ad95c48"
    shutil.copy(released / "fixes" / name, ".")
    line = f"{released}/inputs/many.csv --scores ash elm oak --prior uniform --out many.csv"
    assert f"{name} exists, and is not from this command" in refusal(capsys, command, line)
    assert Path(name).read_bytes() == (released / "fixes" / name).read_bytes()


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


def test_scores_with_a_percent_sign_keep_it_in_parquet(fix):
    cells = [f"{chance:.1%}" for chance in np.linspace(0, 1, 100)]
    pd.DataFrame({"p": cells}).to_csv("t.csv", index=False)
    command("t.csv --scores p --prior uniform --out out.parquet")
    assert parquet.read_table("out.parquet")["p"].to_pylist() == cells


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


def test_a_folder_keeps_its_partition_values_and_every_parts_columns(fix, capsys):
    parts = {
        "zip=02134": TABLE[:450].assign(size=1),
        "zip=a%2Fb": TABLE[450:800].assign(size=1.5, note="late"),
        "zip=__HIVE_DEFAULT_PARTITION__": TABLE[800:].assign(size=2),
    }
    for name, part in parts.items():
        Path("parts", name).mkdir(parents=True)
        part.to_parquet(f"parts/{name}/0.parquet", index=False)
    command(f"parts {FIT} --out out.parquet")
    rows = parquet.read_table("out.parquet").to_pylist()
    assert {(row["zip"], row["size"], row["note"]) for row in rows} == {
        ("02134", 1, None),
        ("a/b", 1.5, "late"),
        (None, 2, None),
    }
    TABLE.assign(size="large").to_parquet("parts/1.parquet", index=False)
    assert "size" in refusal(capsys, command, f"parts {FIT} --out out.parquet")


def test_pandas_reads_what_came_from_its_own_partitions(fix):
    table = TABLE.assign(year=pd.array(2020 + Y, "Int64"), count=pd.array([1, None] * 450))
    table.to_parquet("parts", partition_cols=["year"])
    command(f"parts {FIT} --out out.parquet")
    found = pd.read_parquet("out.parquet")
    assert (set(found.year), found["count"].dtype) == ({"2020", "2021", "2022"}, "Int64")


def test_json_keeps_its_values(fix):
    extras = [{"id": 2**60 + 1, "tags": ["a"], "meta": {"a": 1}}, {"tags": [], "meta": {"b": "x"}}]
    rows = [row | extras[n % 2] for n, row in enumerate(TABLE.to_dict("records"))]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command(f"t.jsonl {FIT} --out out.parquet")
    found = parquet.read_table("out.parquet").slice(0, 2).to_pydict()
    assert (found["id"], found["tags"]) == ([2**60 + 1, None], [["a"], []])
    assert list(map(json.loads, found["meta"])) == [{"a": 1}, {"b": "x"}]
