"""The flags of `fwba audit`, what it assumes of labels, and the files that it writes."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from sklearn.linear_model import LogisticRegression

import fwba_jax
import theory
from fwba_jax import _cli, sample
from tests.fixing.small_table import CLEAN, COLUMNS, TABLE, X, Y
from tests.helpers import refusal, typed


def test_predictions(audit):
    result = audit(CLEAN, COLUMNS)
    assert (result["rows"], result["positive"], result["prior"]) == (60, "yes", Y.mean())
    assert result["bias"] == pytest.approx(np.mean(X[:, 0] > 0) - Y.mean())
    assert (result["t_to_a"], result["offset"]) == (None, None)
    assert audit(CLEAN, f"{COLUMNS} --positive NO")["bias"] == -result["bias"]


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
        (pairs('"1,000","5,000"', '"5,000","5,000"', "1,1", "1,1"), "", 3, 0.75, "as written"),
        (pairs('"1,000",1', '"0,000",0'), "", 2, 1, "Read as one label"),
        (pairs('"1,000",1', '"5,000",5'), "--decimal ,", 2, 1, "Read as one label"),
        (pairs("1.000,1.000", "5.000,5.000"), "", 2, 1, "'1.000' was read as 1."),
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
    assert "not from this command" in refusal(capsys, audit, CLEAN, f"{COLUMNS} --out {tmp_path}")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_numeric_labels_and_missing_values(audit):
    result = audit("y;p\n1;1,0\n0;1.0\n0.0;0\n?;1\n1;\n1;NA\n", "--target y --predictions p")
    assert (result["rows"], result["positive"], result["bias"]) == (3, 1, pytest.approx(1 / 3))
    assert result["missing"] == {"label": 1, "prediction": 2}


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
        (pairs("a,a", "b,b", "a,tie"), "--target y --predictions p", "--missing tie"),
        (CLEAN, "--target label --scores a b", "--classes"),
        ("y,p\n0,0\n1,1\n", "--targets y --predictions p", "For one, use --target"),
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


@pytest.mark.parametrize(
    ("flags", "gate"),
    [("--max-bias 0.9", "It passes --max-bias 0.9"), ("--max-bias 0", "It fails --max-bias 0:")],
)
def test_the_report_opens_with_its_file_model_and_gate(audit, tmp_path, flags, gate):
    rows = "y,<b>p\n" + "no,yes\n" * 30 + "no,no\n" * 30 + "yes,yes\n" * 60
    with contextlib.suppress(SystemExit):
        audit(rows, f"--target y --predictions <b>p --out {tmp_path} {flags}", "<i>may.csv")
    top = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<h1>")[0]
    assert "of <strong>&lt;i&gt;may.csv</strong>" in top
    assert "the column &#39;&lt;b&gt;p&#39;" in top
    assert gate in top
    assert str(tmp_path) not in top  # a report gets passed on, and need not tell where it was made


def test_an_audit_says_what_it_audited(audit):
    assert audit(CLEAN, "--target label --scores a --kind logits")["model"] == "the scores 'a'"
    assert "five epochs of SGD" in audit(CLEAN, "--target label --model sgd")["model"]
    report = fwba_jax.audit(LogisticRegression().fit(X, Y), X, Y).to_html()
    assert "the output of LogisticRegression" in report.partition("<h1>")[0]


def test_help_imports_nothing_slow(tmp_path):
    for name in ("audit", "fix"):
        done = typed(f"fwba {name} --help", tmp_path, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert ("--targets" in done.stdout, "numpy" in imported) == (True, True)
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


@pytest.mark.parametrize("flags", ["", "--group g --unit u"])
def test_the_saved_coefficients_match_the_weighted_prior(audit, tmp_path, flags):
    row = np.arange(3000)
    y, weight = row % 2, 3 - row % 2
    x = np.random.default_rng(0).normal(size=3000) + y
    content = pd.DataFrame({"x": x, "y": y, "w": weight, "g": row % 3, "u": row // 4}).to_csv()
    result = audit(content, f"--target y --weights w --ignore g u {flags} --out {tmp_path}")
    intercept, slope = pd.read_csv(tmp_path / "coefficients.csv").coefficient
    assert result["recommendation"] == "match-prior"
    assert np.average(intercept + slope * x > 0, weights=weight) == pytest.approx(0.4, abs=0.01)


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
