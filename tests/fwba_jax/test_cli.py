import csv
import gzip
import json
import shlex
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import theory
from fwba_jax import _cli, sample
from fwba_jax._io import grid, limits, progress
from fwba_jax._io.audit_inputs import read_inputs
from fwba_jax._io.cells import from_values
from fwba_jax._io.features import features
from fwba_jax._io.options import MISSING, Columns
from fwba_jax._io.values import numeric_columns
from tests.helpers import refusal, typed

X, Y = sample(theory.synthetic(weak=1), 60)
TABLE = pd.DataFrame(X.astype(float).round(2), columns=["a", "b", "c"]).assign(
    sex=np.resize(["f", "m", "m"], 60),
    label=np.where(Y, "yes", "no"),
    guess=np.where(X[:, 0] > 0, "yes", "no"),
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
COLUMNS = "--target label --predictions guess --group sex"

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


@pytest.fixture
def audit(tmp_path, capsys, monkeypatch):
    # Drawing would take most of the time, and the tests of the audit look at the plots.
    monkeypatch.setitem(sys.modules, "figures._audit", SimpleNamespace(plot=lambda panels: b""))

    def run(content, flags, name="data.csv"):
        path = tmp_path / name
        content(path) if callable(content) else path.write_bytes(content.encode())
        _cli.main(["audit", str(path), *shlex.split(flags), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def figures(result):
    return {name: value for name, value in result.items() if name != "notes"}


def test_predictions(audit):
    result = audit(CLEAN, COLUMNS)
    assert (result["rows"], result["positive"], result["prior"]) == (60, "yes", Y.mean())
    assert result["bias"] == pytest.approx(np.mean(X[:, 0] > 0) - Y.mean())
    assert (result["t_to_a"], result["offset"]) == (None, None)
    assert audit(CLEAN, f"{COLUMNS} --positive NO")["bias"] == -result["bias"]


def training_data(path):
    """The labels and the features that `fwba audit --target label` would train on."""
    inputs = read_inputs(path, Columns(target="label"))
    found = features(inputs.table, np.full(60, True), {inputs.target}, MISSING, None)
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
    assert figures(audit(rows, "--no-header --target 4 --predictions 5 --group 3")) == expected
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


def test_a_columns_units_change_nothing(audit):
    rescaled = TABLE.assign(a=TABLE.a * 1024, b=TABLE.b / 64)
    flags = "--target label --model sgd --ignore guess"
    assert audit(rescaled.to_parquet, flags, "t.parquet") == audit(CLEAN, flags)


def test_true_is_one(audit):
    result = audit("y,p\n1,TRUE\n0,True\n0,false\n", "--target y --predictions p")
    assert (result["positive"], result["bias"]) == (1, pytest.approx(1 / 3))


def test_a_word_taken_for_a_missing_group_is_named_and_its_rows_still_count(audit):
    regions = CLEAN.replace(",f,", ",NA,")
    result = audit(regions, COLUMNS)
    assert "In 'sex', 'NA' was read as missing" in result["notes"][0]
    assert (result["rows"], result["missing"]["group"], len(result["groups"])) == (60, 20, 1)
    assert len(audit(regions, f"{COLUMNS} --missing ''")["groups"]) == 2
    assert len(audit(regions.replace(",m,", ",EU,"), COLUMNS)["groups"]) == 2


def pairs(*kinds):
    return "y,p\n" + "".join(f"{kind}\n" * 20 for kind in kinds)


@pytest.mark.parametrize(
    ("content", "flags", "classes", "accuracy", "said"),
    [
        (pairs("NA,NA", "EU,NA", "EU,EU", "AS,AS"), "", 3, 0.75, "'NA' was read as a label"),
        (pairs("NA,NA", "EU,NA", "EU,EU", "AS,AS"), "--missing NA", 2, 1, "read as missing"),
        (pairs("NA,NA", "no,NA", "no,no", "yes,yes"), "", 2, 1, "read as missing"),
        (pairs("250.1,250.10", "250.10,250.10", "4,4", "4,4"), "", 3, 0.75, "different codes"),
        (pairs("7,007", "007,007", "4,4", "4,4"), "", 3, 0.75, "different codes"),
        (pairs("a,A", "A,A", "b,b", "b,b"), "", 2, 1, "'a' and 'A'. To keep them apart"),
        (pairs("a,A", "A,A", "b,b", "b,b"), "--exact-labels", 3, 0.75, "The model predicts"),
        (pairs("a,a", "b,b") + "a,I cannot say\n", "", 2, 1, "1 of 41 predictions"),
        (pairs("1,1", "2,2", "3,3", "3,4"), "", 4, 0.75, "The model predicts"),
    ],
)
def test_what_is_assumed_of_labels_is_said_first(
    audit, tmp_path, capsys, content, flags, classes, accuracy, said
):
    flags = f"--target y --predictions p {flags}"
    result = audit(content, flags)
    assert (len(result["classes"]), result["accuracy"]) == (classes, accuracy)
    _cli.main(["audit", str(tmp_path / "data.csv"), *flags.split()])
    assert said in " ".join(capsys.readouterr().out.split("\n\n")[0].split())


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
    ("name", "content", "kind"),
    [
        ("t.arff", "", "ARFF"),
        ("t.txt", "% iris\n@RELATION iris\n", "ARFF"),
        ("a9a", "+1 3:1 11:0.5\n-1 5:1\n", "LIBSVM"),
        ("t.pkl.gz", "", "a pickle"),
    ],
)
def test_a_format_that_is_not_read_is_named(audit, capsys, name, content, kind):
    assert f"is {kind}, which is not read" in refusal(capsys, audit, content, COLUMNS, name)


def test_scores_in_each_form(audit):
    chance = 1 / (1 + np.exp(-TABLE.a))
    table = TABLE.assign(p_yes=chance, p_no=1 - chance, first=1 - chance, second=chance)
    content = table.query("a != 0").to_csv()
    expected = audit(content, "--target label --predictions guess")
    for flags in (
        "a",
        "p_no",
        "p_yes p_no",
        "first --predictions guess",
        "first second --classes no yes",
    ):
        found = audit(content, f"--target label --scores {flags}")
        assert (found["bias"], found["accuracy"]) == (expected["bias"], expected["accuracy"])
        assert found["bayes_bias"] is not None


def test_several_predictions_are_compared_in_pairs(audit, tmp_path):
    content = TABLE.assign(always="yes", right=TABLE.label).to_csv()
    result = audit(content, f"--target label --predictions right always guess --out {tmp_path}")
    assert (list(result["audits"]), len(result["pairs"])) == (["right", "always", "guess"], 3)
    first = result["pairs"][0]
    assert (first["bias_change"], -first["accuracy_change"]) == pytest.approx([1 - Y.mean()] * 2)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<h1>") == 3


def test_weights_training_rows_and_crossed_groups(audit, tmp_path):
    table = TABLE.assign(w=np.where(Y, 3, 1), old=TABLE.b > 0)
    table.assign(label=np.where(table.sex == "f", "yes", "no")).to_csv(tmp_path / "train.csv")
    result = audit(table.to_csv(), f"{COLUMNS} old --weights w --train {tmp_path}/train.csv")
    assert result["prior"] == pytest.approx(np.average(Y, weights=table.w))
    assert [each["by"] for each in result["amplification"]] == ["sex", "old", "sex & old"]
    women, men = (group["bias"] for group in result["groups"][:2])
    assert result["a_to_t"] == pytest.approx((women - men) / 2)


def test_the_gate_as_typed_with_the_file_last_on_a_console_that_lacks_its_letters(audit, tmp_path):
    rows = "1,1,猫\n" * 60 + "0,1,猫\n" * 40 + "0,0,b\n" * 60 + "1,0,b\n" * 40
    flags = "--target y --predictions p --group g"
    assert audit(f"y,p,g\n{rows}", f"--max-bias 0.35 {flags}")["significant"]
    done = typed(
        f"fwba audit --max-bias 0.05 {flags} data.csv", tmp_path, PYTHONIOENCODING="cp1252"
    )
    assert (done.returncode, "among" in done.stderr, "\\u732b" in done.stdout) == (1, True, True)


def test_only_an_audits_own_files_are_overwritten(audit, tmp_path, capsys):
    for _ in range(2):
        audit(CLEAN, f"{COLUMNS} --out {tmp_path}")
    (tmp_path / "report.html").write_text("mine")
    assert "not from an audit" in refusal(capsys, audit, CLEAN, f"{COLUMNS} --out {tmp_path}")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_numeric_labels_and_missing_values(audit):
    result = audit("y;p\n1;1,0\n0;1.0\n0.0;0\n?;1\n1;\n1;NA\n", "--target y --predictions p")
    assert (result["rows"], result["positive"], result["bias"]) == (3, 1, pytest.approx(1 / 3))
    assert result["missing"] == {"label": 1, "prediction": 2}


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
    np.testing.assert_array_equal(numeric_columns(columns, MISSING, None, separator)["x"], numbers)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (CLEAN, "--target lable", "Did you mean 'label'"),
        (CLEAN.partition("\n")[2], "--target label", "--no-header"),
        ("5,1,0\n6,0,1\n7,1,1\n", "--target 1 --predictions 0", "--no-header"),
        (CLEAN + CLEAN, COLUMNS, "header also appears"),
        (CLEAN.replace("no", "yes"), COLUMNS, "only one class"),
        (CLEAN.replace("no", "yes"), "--target label", "only one class"),
        (CLEAN, "--target label --predictions a", "probabilities"),
        (CLEAN, "--target label --predictions sex", "never has: 'f', 'm'"),
        (CLEAN, "--target label --positive maybe", "not among the labels"),
        (pairs(*["no,no"] * 9, "yes,y"), "--target y --predictions p", "never has: 'y'"),
        (CLEAN, "--target label --scores a b", "--classes"),
        (CLEAN, f"{COLUMNS} --max-bias 5", "is a share"),
        (CLEAN, "--target a", "rows of each class"),
        (CLEAN, "--target label --ignore a b c sex guess", "no features"),
        (CLEAN + "1,2,3,f,yes,yes,oops\n", COLUMNS, "line 62 has 7 cells"),
        (CLEAN + '1,2,3,"f,yes,yes\n', COLUMNS, "line 62 has a stray or unclosed quote"),
        (CLEAN + "12kg,2,3,f,yes,yes\n", "--target label", "also '12kg'"),
        ("x;y\n1,234;a\n5;b\n", "--target y", "--decimal"),
        ("y,y,p\n1,0,1\n", "--target y --predictions p", "Several columns"),
        ("y,p\n", "--target y", "no rows"),
        ("", "--target y", "empty"),
        (lambda path: path.write_bytes("y,p\né,é\n".encode("cp1252")), "--target y", "--encoding"),
        (lambda path: None, "--target y", "no file"),
    ],
)
def test_mistakes_are_named(audit, capsys, content, flags, message):
    assert message in refusal(capsys, audit, content, flags)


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
        monkeypatch.setattr(limits, f"MAX_{limit}", value)
    for reader in (
        "fwba_jax._io.grid.read_columns",
        "json.loads",
        "numpy.load",
        "scipy.io.loadmat",
    ):
        monkeypatch.setattr(reader, None)
    assert message in refusal(capsys, audit, write, "--target y --predictions p", name)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_large_file_is_read_like_a_small_one(tmp_path, clean, caplog, monkeypatch, spelling):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(grid, "_CELLS_AT_ONCE", 87)
    caplog.set_level("INFO")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(SPELLINGS[spelling].encode()))
    assert training_data(tmp_path / "t.csv.gz") == clean
    assert "Reading: 60 rows so far." in caplog.text


def test_quotes_that_swallow_rows_of_a_large_file_are_named(audit, capsys, monkeypatch):
    monkeypatch.setattr(grid, "_CELLS_AT_ONCE", 87)
    content = CLEAN.replace(",f,", ',"f,', 2)
    assert "line 2 has a stray" in refusal(capsys, audit, content, COLUMNS)


def test_help_imports_nothing_slow(tmp_path):
    for name in ("audit", "fix"):
        done = typed(f"fwba {name} --help", tmp_path, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert ("--targets" in done.stdout, "tyro" in imported) == (True, True)
        assert imported.isdisjoint({"pandas", "pyarrow", "scipy", "jax"})


def test_the_saved_coefficients_are_the_fixed_model(audit, tmp_path):
    data = theory.synthetic()
    rows, labels = sample(data, 120)
    positive = int(labels[0])  # the model's own class 1 is the one that appears second
    result = audit(
        lambda path: np.savez(path, X=rows, Y=labels * 1),
        f"--target y --positive {positive} --out {tmp_path}/out",
        "data.npz",
    )
    assert (result["cause"], result["recommendation"]) == ("offset", "debiased")
    assert json.loads((tmp_path / "out/audit.json").read_text()) == result
    intercept, *coef = pd.read_csv(tmp_path / "out/coefficients.csv").coefficient * (
        2 * positive - 1
    )
    assert theory.performance(data, coef, intercept) == pytest.approx((0, 1), abs=0.03)


def test_coefficients_of_an_earlier_audit_are_kept_and_pointed_out(audit, tmp_path, caplog):
    (tmp_path / "coefficients.csv").write_text("earlier")
    audit(CLEAN, f"{COLUMNS} --out {tmp_path}")
    assert (tmp_path / "coefficients.csv").read_text() == "earlier"
    assert "coefficients.csv is from an earlier audit" in caplog.text


def test_a_sparse_matrix_and_many_classes(audit):
    rows = sparse.csc_array(np.eye(3)[np.arange(30) % 3])
    result = audit(
        lambda path: io.savemat(path, {"X": rows, "Y": np.arange(30) % 3}), "--target Y", "data.mat"
    )
    assert (len(result["classes"]), result["accuracy"]) == (3, 1)


def test_names_stay_text_in_a_spreadsheet(audit, tmp_path):
    content = CLEAN.replace("a,b,c", "=1+1,@b,-c").replace("yes", "+yes").replace("no", "+no")
    positive = "+no" if Y[0] else "+yes"
    audit(content, f"--target label --model sgd --positive {positive} --out {tmp_path}")
    saved = pd.read_csv(tmp_path / "coefficients.csv")
    assert [*saved.feature[1:4], saved["class"][0]] == ["'=1+1", "'@b", "'-c", f"'{positive}"]
    assert (saved.coefficient[1] > 0) == (positive == "+yes")
