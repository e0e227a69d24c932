"""Every column comes back, groups go by their names, and messages and commands can be used."""

import datetime as dt
import json
import shlex
from decimal import Decimal
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from fwba_jax import Correction, _cli, audit_predictions
from fwba_jax.estimators import DebiasedClassifier
from tests.helpers import refusal, typed

RNG = np.random.default_rng(0)
Y = np.arange(600) % 2
CHANCE = expit(2 * Y + RNG.normal(size=600))
FIT = "--target label --scores score"
NUMBERS = count()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fwba(line):
    _cli.main(shlex.split(line.removeprefix("fwba ")))


def fields(capsys, line):
    capsys.readouterr()
    fwba(f"{line} --json")
    return json.loads(capsys.readouterr().out)


def with_scores(columns, rows):
    return pa.table({"label": Y[:rows], "score": CHANCE[:rows], **columns})


# Parquet.

VALUES = {
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(max_size=5),
    pa.large_string(): st.sampled_from(["007", "=1+1", "NA", ""]),
    pa.binary(): st.binary(max_size=4),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.duration("ms"): st.integers(-(10**9), 10**9),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("ns", "Asia/Tokyo"): st.integers(-(2**62), 2**62),
    pa.decimal128(20, 4): st.integers(-(10**19), 10**19).map(lambda n: Decimal(n).scaleb(-4)),
    pa.dictionary(pa.int32(), pa.string()): st.sampled_from("abc"),
    pa.list_(pa.int32()): st.lists(st.integers(0, 9) | st.none(), max_size=2),
    pa.map_(pa.string(), pa.int8()): st.just([("a", 1)]) | st.just([]),
    pa.struct({"a": pa.string(), "b": pa.float64()}): st.just({"a": "x", "b": None}),
    pa.null(): st.none(),
}


@st.composite
def tables(draw):
    names = st.sampled_from(
        ["a", "A", "a.b", "é 1", "0", "corrected", "*", "-x", "__index_level_0__"]
    )
    kinds = draw(st.dictionaries(names, st.sampled_from(list(VALUES)), min_size=1, max_size=5))
    cells = {
        n: draw(st.lists(VALUES[k] | st.none(), min_size=4, max_size=4)) for n, k in kinds.items()
    }
    return with_scores({name: pa.array(cells[name] * 10, kinds[name]) for name in kinds}, 40)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(tables(), st.sampled_from(["file", "parts", "partitions"]), st.booleans())
def test_any_table_comes_back_whole(table, layout, first_lacks_a_column):
    source, out = Path(f"in{next(NUMBERS)}.parquet"), f"out{next(NUMBERS)}"
    parts, last = [table[:12], table[12:]], table.column_names[-1]
    if layout != "file" and first_lacks_a_column:
        parts[0] = parts[0].drop_columns(last)
    for code, part in zip(("00501", "02134"), [table] if layout == "file" else parts, strict=False):
        names = {"file": "", "parts": f"{code}.parquet", "partitions": f"zip={code}/part-0"}
        (path := source / names[layout]).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(part, path)
    fwba(f"fix {source} {FIT} --out {out}.parquet")
    found = parquet.ParquetFile(f"{out}.parquet").read()
    for name in table.column_names:
        lacking = 12 * (layout != "file" and first_lacks_a_column and name == last)
        assert (found[name].type, found[name][:lacking].null_count) == (table[name].type, lacking)
        assert found[name][lacking:].to_pylist() == table[name][lacking:].to_pylist()
    if layout == "partitions":
        assert found["zip"].to_pylist() == ["00501"] * 12 + ["02134"] * 28
    fwba(f"fix {source} {FIT} --out {out}.csv")
    assert pd.read_csv(f"{out}.csv").shape == found.shape


def test_parts_of_unlike_types_lose_nothing_or_are_refused(capsys):
    def write(name, *columns):
        Path(name).mkdir()
        for place, column in enumerate(columns):
            parquet.write_table(with_scores({"x": [column] * 40}, 40), f"{name}/{place}.parquet")
        return f"fix {name} {FIT} --out {name}.parquet"

    fwba(write("wider", 1, 1.5))
    assert pd.read_parquet("wider.parquet").x.tolist() == [1] * 40 + [1.5] * 40
    for line in (write("text", 1, "007"), write("huge", 2**53 + 1, 1.5)):
        assert "cannot be read" in refusal(capsys, fwba, line)


def test_sparks_far_dates_survive_and_its_old_schema_does_not():
    table = with_scores({"until": [dt.datetime(9999, 12, 31)] * 40}, 40)
    footer = {"org.apache.spark.sql.parquet.row.metadata": "{}", "owner": "risk"}
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with parquet.ParquetWriter("in.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(footer)
    fwba(f"fix in.parquet {FIT} --out out.parquet")
    assert parquet.read_table("out.parquet")["until"] == table["until"]
    assert set(parquet.read_metadata("out.parquet").metadata) == {b"owner", b"ARROW:schema"}


def test_periods_and_intervals_are_written_as_people_know_them(tmp_path):
    table = with_scores({}, 40).to_pandas()
    table["month"] = pd.PeriodIndex(["2020-01", None] * 20, freq="M")
    table.assign(band=pd.interval_range(0, 40)).to_parquet("in.parquet")
    assert typed(f"fwba fix in.parquet {FIT} --out out.csv", tmp_path).returncode == 0
    found = pd.read_csv("out.csv", keep_default_na=False)
    assert (found.month[:2].tolist(), found.band[0]) == (["2020-01", ""], "(0, 1]")


# Labels as a matrix.


@pytest.mark.parametrize("dtype", [np.float32, int, bool])
def test_one_hot_rows_are_one_class_and_other_matrices_several_labels(capsys, dtype):
    y = np.arange(600) % 3
    scores = softmax(RNG.normal(size=(600, 3)) + 2 * np.eye(3)[y] + [1, 0, 0], axis=1)
    several = np.eye(3)[y] + np.eye(3)[(y + (np.arange(600) < 99)) % 3] > 0
    arrays = {"y": y, "hot": np.eye(3, dtype=dtype)[y], "several": several.astype(dtype)}
    for name, array in (arrays | {"scores": scores}).items():
        np.save(name, array)
    hot, plain = (fields(capsys, f"audit scores.npy --target {n}.npy") for n in ("hot", "y"))
    assert hot["classes"] == plain["classes"]
    assert "as --targets" in refusal(capsys, fwba, "audit scores.npy --target several.npy")
    found = fields(capsys, "audit scores.npy --targets several.npy")
    assert [rates["rows"] for rates in found["classes"]] == several.sum(axis=0).tolist()


# Which class a score is for.


@pytest.mark.parametrize("kind", [None, "probabilities"])
def test_python_refuses_what_the_command_does(kind):
    labels = np.where(Y, "fraud", "ok")
    with pytest.raises(ValueError, match=r"worse than chance.*classes=\['ok', 'fraud'\]"):
        Correction.fit(CHANCE, y=labels, kind=kind)
    with pytest.raises(ValueError, match="tell no rows apart"):
        Correction.fit(np.full(600, 0.3), y=labels, kind=kind)


@pytest.mark.parametrize(
    ("name", "own"), [("no_v2", "yes"), ("no_show_prob", "yes"), ("p_no", "no"), ("yes_v2", "yes")]
)
def test_a_name_is_read_alike_by_the_command_and_by_python(name, own):
    table = pd.DataFrame({"label": np.where(Y, "yes", "no"), name: abs((own == "no") - CHANCE)})
    table.to_csv("in.csv", index=False)
    fwba(f"fix in.csv --target label --scores {name} --out out.csv")
    for fitted in (Correction.load("out.offsets.json"), Correction.fit(table[name], y=table.label)):
        assert fitted.classes[1] == own


# Groups.

FLAGS = pd.DataFrame({"female": np.arange(600) // 2 % 2, "old": np.arange(600) // 300})
LOGITS = 3 * Y - 1.5 + RNG.normal(size=600) + 2 * (FLAGS.female - FLAGS.old).to_numpy()


def test_groups_go_by_their_columns_names_in_python_and_in_the_estimator():
    X, fitted = LOGITS[:, None], Correction.fit(LOGITS, y=Y, groups=FLAGS)
    model = DebiasedClassifier(LogisticRegression(), cv=2).fit(X, Y, sensitive_features=FLAGS)
    for predict in (
        lambda groups: fitted.predict(LOGITS, groups=groups),
        lambda groups: model.predict(X, sensitive_features=groups),
    ):
        swapped, expected = FLAGS[["old", "female"]], predict(FLAGS)
        for same in (swapped, swapped.astype(float).assign(id=1).rename(columns=str.title)):
            np.testing.assert_array_equal(predict(same), expected)
        assert np.mean(predict(swapped.to_numpy()) == expected) < 0.8
        with pytest.raises(ValueError, match="fitted on the columns 'female', 'old'"):
            predict(swapped.rename(columns={"female": "male"}))


@pytest.mark.parametrize(
    "values",
    [
        (1.0, np.inf),
        ((1, "a"), (1, "b")),
        (b"a", b"b"),
        (pd.Timestamp("2020"), pd.Timestamp("2021")),
        (pd.Interval(0, 1), pd.Interval(1, 2)),
        (Decimal("1.5"), Decimal(2)),
        ("", "a & b"),
        (False, True),
    ],
)
@pytest.mark.parametrize("crossed", [False, True])
def test_whatever_save_writes_load_reads(values, crossed):
    groups = FLAGS.assign(female=[values[code] for code in FLAGS.female])
    groups = groups if crossed else groups.female
    (fitted := Correction.fit(LOGITS, y=Y, groups=groups)).save("offsets.json")
    found = Correction.load("offsets.json").predict(LOGITS, groups=groups)
    np.testing.assert_array_equal(found, fitted.predict(LOGITS, groups=groups))


# Messages and commands.


def test_names_that_start_with_a_dash_work_from_the_audit_to_the_fix_and_back(capsys):
    table = {"-label": np.where(Y, "+ve", "-ve"), "+ve": CHANCE, "-ve": 1 - CHANCE}
    pd.DataFrame(table).to_csv("-in.csv", index=False)
    flags = "--target=-label --scores +ve -ve --positive=-ve"
    before = fields(capsys, f"audit ./-in.csv {flags}")
    fwba(before["command"])
    assert "'-ve" in Path("fixed.csv").read_text()
    after = fields(capsys, f"audit fixed.csv {flags} --predictions corrected")
    assert (after["positive"], abs(after["bias"]) < 0.01 < -before["bias"]) == ("-ve", True)


def test_the_flag_that_an_error_names_can_be_pasted(capsys):
    pd.DataFrame({"label": np.where(Y, "-a b", "ok"), "score": CHANCE}).to_csv("in.csv")
    line, flag = f"fix in.csv {FIT} --out out.csv", "'--positive=-a b'"
    assert flag in refusal(capsys, fwba, line)
    fwba(f"{line} {flag}")


def test_the_audit_reads_what_fix_made_of_a_file_with_no_header(capsys):
    pd.DataFrame({"label": Y, "score": CHANCE}).to_csv("in.csv", index=False, header=False)
    fwba("fix in.csv --no-header --target 0 --scores 1 --out out.csv")
    assert fields(capsys, "audit out.csv --target 0 --predictions corrected")["rows"] == 600


@pytest.mark.parametrize(
    "flags",
    [
        "--target text --scores score",
        "--target label --predictions text",
        "--target two --scores score",
        f"{FIT} --group two",
        f"{FIT} --group text",
    ],
)
def test_long_cells_make_no_long_message(capsys, flags):
    texts = [f"{row} " * 2000 for row in range(600)]
    table = with_scores({"text": texts, "two": np.where(Y, "a" * 9000, "b" * 9000)}, 600)
    parquet.write_table(table, "in.parquet")
    with pytest.raises(SystemExit):
        fwba(f"audit in.parquet {flags} --max-bias 0")
    out, error = capsys.readouterr()
    assert (len(out) < 9000, len(error) < 1600) == (True, True)


def test_a_thousand_classes_get_enough_digits():
    y = np.arange(40_000) % 1000
    text = str(audit_predictions(y, np.where(np.arange(40_000) % 4000 == 1, 0, y)))
    assert ["0", "40", "0.10%", "0.12%", "+0.03"] in [
        line.split()[:5] for line in text.splitlines()
    ]


def test_a_delta_table_is_read_only_if_it_keeps_no_deleted_rows(capsys):
    Path("table/_delta_log").mkdir(parents=True)
    parquet.write_table(with_scores({}, 600), "table/part-0.parquet")
    Path("table/_delta_log/000.json").write_text('{"add": {"path": "part-0.parquet"}}')
    assert fields(capsys, f"audit table {FIT}")["rows"] == 600
    Path("table/_delta_log/001.json").write_text('{"remove": {"path": "part-0.parquet"}}')
    assert "Delta table" in refusal(capsys, fwba, f"audit table {FIT}")


def test_an_empty_column_of_groups_is_named():
    y = np.arange(100) % 2
    with pytest.raises(ValueError, match="No row has a group"):
        Correction.fit(y + np.linspace(-1, 1, 100), y=y, groups=[None] * 100)
