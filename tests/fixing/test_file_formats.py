"""Each format and layout of a file gives the same table, or is refused with the cause."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import io

from fwba_jax._io import delimited, files
from fwba_jax._io.cells import from_values
from fwba_jax._io.features import encode_features
from fwba_jax._io.inputs import read_inputs
from fwba_jax._io.options import ColumnFlags, Layout
from fwba_jax._io.spellings import parse_numbers
from tests.fixing.small_table import CLEAN, COLUMNS, TABLE, figures
from tests.helpers import refusal

SPELLINGS = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "a byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "a title": "Loans, by branch\nlabel\n\n" + CLEAN,
    "a padded title": "Loans,,,,,\n,,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "label spellings": CLEAN.replace("yes", "Yes ", 9)
    .replace("no", "NO", 5)
    .replace("label", "Label"),
    "a period and full-width letters": CLEAN.replace("yes", "yes.", 3).replace(
        ",no", ",\uff4e\uff4f", 3
    ),
    "columns that never vary": TABLE.assign(remark="seen", year=2024, blank="").to_csv(index=False),
    "a row counter": TABLE.to_csv(),
    "an identifier": TABLE.assign(customer=[f"C{number}" for number in range(60)]).to_csv(
        index=False
    ),
}


def training_data(path):
    """The labels and the features that `fwba audit --target label` would train on."""
    inputs = read_inputs(path, ColumnFlags(target="label"), "features")
    found = encode_features(inputs.table, np.full(60, True), inputs.chosen["target"], Layout())
    return inputs.y.tolist(), found.X.tolist(), found.names


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    labels, rows, names = found = training_data(tmp_path / "clean.csv")
    assert (labels, rows[0][:3], len(names)) == (list(TABLE.label), list(TABLE.iloc[0, :3]), 7)
    return found


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them(tmp_path, clean, spelling):
    (tmp_path / "t.csv").write_bytes(SPELLINGS[spelling].encode())
    assert training_data(tmp_path / "t.csv") == clean


def test_a_title_with_predictions_and_no_header(audit):
    expected, rows = figures(audit(CLEAN, COLUMNS)), CLEAN.partition("\n")[2]
    assert figures(audit(SPELLINGS["a title"], COLUMNS)) == expected
    by_position = figures(audit(rows, "--no-header --target 4 --predictions 5 --group 3"))
    assert by_position == expected | {"model": "the column '5'"}
    assert figures(audit(rows, f"--names a b c sex label guess {COLUMNS}")) == expected


def test_other_formats(audit, tmp_path, clean):
    writers = {
        "data.parquet": TABLE.to_parquet,
        "data.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
        "data.npz": lambda path: np.savez(path, **{name: TABLE[name].tolist() for name in TABLE}),
        "data.mat": lambda path: io.savemat(path, {name: TABLE[name].to_numpy() for name in TABLE}),
    }
    expected = figures(audit(CLEAN, COLUMNS))
    for name, write in writers.items():
        assert figures(audit(write, COLUMNS, name)) == expected, name
        assert training_data(tmp_path / name) == clean, name


def test_an_accent_is_the_same_however_it_is_encoded(audit):
    composed = CLEAN.replace("yes", "s\u00ed").replace("label", "d\u00e9cision")
    mixed = composed.replace("\u00ed", "i\u0301", 3).replace("\u00e9", "e\u0301")
    flags = "--target d\u00e9cision --predictions guess"
    assert audit(mixed, flags) == audit(composed, flags)


def as_r_writes(path):
    TABLE.to_csv(path, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC)


def in_parts(path):
    TABLE.to_parquet(path, partition_cols=["sex"])
    (path / "_SUCCESS").touch()
    for hidden in ("_temporary/0/sex=f", ".staging", "sex=f/.ipynb_checkpoints"):
        (path / hidden).mkdir(parents=True)
        TABLE[:9].drop(columns="sex").to_parquet(path / hidden / "part.parquet")


@pytest.mark.parametrize(
    ("name", "write", "flags"),
    [
        ("t.csv.gz", lambda path: TABLE.to_csv(path, index=False), ""),
        ("t.jsonl", lambda path: TABLE.to_json(path, orient="records", lines=True), ""),
        ("t.jsonl.gz", lambda path: TABLE.to_json(path, orient="records", lines=True), ""),
        ("t.json", lambda path: TABLE.to_json(path, orient="records", indent=1), ""),
        ("parts", in_parts, ""),
        ("t.txt", as_r_writes, ""),
        ("t.csv", TABLE.assign(**{"tags|x": "a|b"}).to_csv(index=False), ""),
        ("t.csv", TABLE.assign(a=["x" * 140_000] + [""] * 59).to_csv(index=False), ""),
        (
            "t.tsv",
            CLEAN.replace(",", "\t").replace("\n", '\n"Hi" ', 3).replace("\n0", '\n"0', 1),
            "",
        ),
        ("t.txt", CLEAN.replace(",", ":"), "--separator :"),
        ("t.csv", TABLE.join(pd.DataFrame(np.full((60, 7129), 0.12345678901234567))).to_csv(), ""),
    ],
    ids=range(11),
)
def test_more_forms_of_a_predictions_file(audit, name, write, flags):
    found, expected = audit(write, f"{COLUMNS} {flags}", name), audit(CLEAN, COLUMNS, "clean.csv")
    assert [found[k] for k in ("bias", "groups", "a_to_t")] == [
        pytest.approx(expected["bias"]),
        expected["groups"],
        pytest.approx(expected["a_to_t"]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.arff", "% iris\n@RELATION iris\n@DATA\n1,2,a\n3,4,b\n", "no column 'label'"),
        ("a9a", "+1 3:1 11:0.5\n-1 5:1\n", "no column 'label'"),
        ("t.pkl.gz", TABLE.to_pickle, "only Parquet, xlsx"),
        ("t.feather", TABLE.to_feather, "only Parquet, xlsx"),
    ],
)
def test_a_format_that_is_not_read_is_refused(audit, capsys, name, content, message):
    assert message in refusal(capsys, audit, content, COLUMNS, name)


@pytest.mark.parametrize(
    ("cells", "others", "separator", "numbers"),
    [
        (["1,234.5", "-2", "?"], [], ",", [1234.5, -2, np.nan]),
        (["1.234,5", "2e3", "3 €"], [], ";", [1234.5, 2000, 3]),
        (["1.234", "987", "5"], ["0,5"], ";", [1234, 987, 5]),
        (["1.234", "987", "5"], ["0.5"], ";", [1.234, 987, 5]),
        (["1.234", "987", "5"], [], ",", [1.234, 987, 5]),
    ],
)
def test_numbers(cells, others, separator, numbers):
    columns = {"x": from_values(cells), "other": from_values(others or ["1"])}
    np.testing.assert_array_equal(parse_numbers(columns, Layout(), separator)["x"], numbers)


def gzipped(text):
    return lambda path: path.write_bytes(gzip.compress(text.encode()))


ZEROS = {"y": np.zeros(30_000, np.int8), "p": np.zeros(30_000, np.int8)}
WIDE = {"y": [0, 1], "p": [0, 1]}


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("t.csv.gz", gzipped("y,p\n" + "0,1\n" * 9_000), "more than 10,000 cells"),
        ("t.csv.gz", gzipped("y,p\n" + "\n" * 20_000), "more than 10,000 cells"),
        ("t.csv.gz", gzipped("y,p\n" + f"0,{'1' * 999}\n" * 9_000), "unpacks to more"),
        ("t.csv.gz", gzipped("y,p\n0," + "1" * 3_000_000), "a line of more"),
        ("t.jsonl.gz", gzipped('{"y":0,"p":1}\n' * 9_000), "more than 10,000 cells"),
        ("t.parquet", pd.DataFrame(ZEROS).to_parquet, "more than 20,000 cells"),
        ("t.parquet", pd.DataFrame({"y": [0], "p": [ZEROS["p"]]}).to_parquet, "20,000 cells"),
        ("t.parquet", pd.DataFrame({"y": 0, "p": ["x" * 9_000] * 900}).to_parquet, "unpacks to"),
        (
            "t.parquet",
            pd.DataFrame({"y": 0, "p": [[{"a": "x" * 9_000}]] * 900}).to_parquet,
            "unpacks",
        ),
        ("t.npz", lambda path: np.savez_compressed(path, **ZEROS), "more than 20,000 cells"),
        ("t.npz", lambda path: np.savez_compressed(path, **WIDE, X=np.zeros(10**6)), "unpacks to"),
        ("t.mat", lambda path: io.savemat(path, ZEROS, do_compression=True), "20,000 cells"),
        (
            "t.mat",
            lambda path: io.savemat(path, WIDE | {"X": np.zeros(10**6)}, do_compression=True),
            "unpacks to",
        ),
        ("t.xlsx", TABLE.to_excel, "unpacks to"),
    ],
)
def test_a_file_past_the_limits_is_refused_before_it_is_unpacked(
    audit, capsys, monkeypatch, name, write, message
):
    small = {
        "CELLS": 10_000,
        "FILE_BYTES": 5 << 20,
        "ARRAY_BYTES": 5 << 20,
        "SHEET_BYTES": 999,
        "LINE_BYTES": 1 << 20,
    }
    for limit, value in small.items():
        monkeypatch.setattr(files, f"MAX_{limit}", value)
    for reader in (
        "fwba_jax._io.delimited._read_columns",
        "fwba_jax._io.delimited._read_with_arrow",
        "json.loads",
        "numpy.load",
        "scipy.io.loadmat",
    ):
        monkeypatch.setattr(reader, None)
    assert message in refusal(capsys, audit, write, "--target y --predictions p", name)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_large_file_is_read_like_a_small_one(tmp_path, clean, monkeypatch, spelling):
    monkeypatch.setattr(delimited, "_CELLS_AT_ONCE", 87)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(SPELLINGS[spelling].encode()))
    assert training_data(tmp_path / "t.csv.gz") == clean


def test_quotes_that_swallow_rows_of_a_large_file_are_named(audit, capsys, monkeypatch):
    monkeypatch.setattr(delimited, "_CELLS_AT_ONCE", 87)
    content = CLEAN.replace(",f,", ',"f,', 2)
    assert "line 2 has a stray" in refusal(capsys, audit, content, COLUMNS)
