"""Scores as other tools write them, through both commands."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.special import expit, log_softmax, softmax

from fwba_jax import Correction, _cli, audit_predictions
from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.class_names import class_in_name
from tests.helpers import refusal

RNG = np.random.default_rng(1)
WORDS = np.array(["billing", "other", "refund", "shipping"])
Y = np.arange(400) % 4
LOGITS = (RNG.normal(size=(400, 4)) + 2 * np.eye(4)[Y] + [1.5, 0, 0, 0]).round(4)
CHANCES = softmax(LOGITS, axis=1)
RANKED = [[(str(WORDS[c]), float(row[c])) for c in np.argsort(-row)] for row in CHANCES]
PAIRS = [[{"label": label, "score": score} for label, score in row] for row in RANKED]
LABELS = pd.DataFrame({"label": WORDS[Y]})
ALL = "--scores billing other refund shipping"

IS_ONE = np.arange(400) % 2
CHANCE = expit(RNG.normal(size=400) * 1.5 + 3 * IS_ONE - 0.3)
BINARY = pd.DataFrame({"label": IS_ONE})


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audit(capsys):
    def run(line):
        capsys.readouterr()
        _cli.main(["audit", *shlex.split(line), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def fix(line, out="out.parquet"):
    _cli.main(["fix", *shlex.split(line), "--out", out])
    return parquet.read_table(out)


def corrected(line):
    return np.array(fix(line)["corrected"].to_pylist())


def save(table, name="t.csv"):
    if name.endswith(".jsonl"):
        table.to_json(name, orient="records", lines=True, double_precision=15)
    else:
        table.to_parquet(name) if name.endswith(".parquet") else table.to_csv(name, index=False)
    return name


def by_class(values, names=WORDS):
    return LABELS.join(pd.DataFrame(values, columns=names))


def cells(output, name):
    return lambda: (
        f"{save(LABELS.assign(output=list(output)), name)} --target label --scores output"
    )


def as_a_map():
    output = pa.array(RANKED, pa.map_(pa.string(), pa.float64()))
    parquet.write_table(pa.table({"label": WORDS[Y], "output": output}), "t.parquet")
    return "t.parquet --target label --scores output"


def as_two_arrays():
    np.save("logits.npy", LOGITS.astype(np.float32))
    np.save("labels.npy", WORDS[Y])
    return f"logits.npy --target labels.npy --classes {' '.join(WORDS)}"


def as_an_array_beside_labels():
    np.save("logits.npy", LOGITS)
    return f"{save(LABELS)} --target label --scores logits.npy --classes {' '.join(WORDS)}"


def as_an_archive():
    np.savez("t.npz", logits=LOGITS, label=WORDS[Y])
    return f"t.npz --target label --scores logits --classes {' '.join(WORDS)}"


def as_lists(output, name):
    return lambda: f"{cells(output, name)()} --classes {' '.join(WORDS)}"


def as_columns(values, flags, names=WORDS):
    return lambda: f"{save(by_class(values, names))} --target label {flags}"


FORMS = {
    "pairs": cells(PAIRS, "t.jsonl"),
    "pairs in Parquet": cells(PAIRS, "t.parquet"),
    "pairs as pandas writes them to a CSV": cells(PAIRS, "t.csv"),
    "pairs that pandas read from Parquet first": cells(map(np.array, PAIRS), "t.csv"),
    "pairs as JSON in a CSV": cells(map(json.dumps, PAIRS), "t.csv"),
    "pairs in a batch of one": cells([[row] for row in PAIRS], "t.jsonl"),
    "pairs with other keys": cells(
        [[{"prob": p, "label": c} for c, p in r] for r in RANKED], "t.jsonl"
    ),
    "labels in another case": cells(
        [str(PAIRS[0]).replace("other", "Other"), *map(str, PAIRS[1:])], "t.csv"
    ),
    "tuples": cells(RANKED, "t.csv"),
    "a dict": cells(map(dict, RANKED), "t.jsonl"),
    "a zero-shot pipeline's": cells(
        [{"sequence": "hi", "labels": [*dict(r)], "scores": [*dict(r).values()]} for r in RANKED],
        "t.jsonl",
    ),
    "a map": as_a_map,
    "lists": as_lists(LOGITS.tolist(), "t.jsonl"),
    "lists in Parquet": as_lists(LOGITS.tolist(), "t.parquet"),
    "lists as NumPy prints them": as_lists(LOGITS, "t.csv"),
    "lists of NumPy's numbers": as_lists(map(list, LOGITS), "t.csv"),
    "two .npy files": as_two_arrays,
    "an .npy file beside the labels": as_an_array_beside_labels,
    "a matrix in an .npz": as_an_archive,
    "a pattern": as_columns(CHANCES[:, ::-1], "--scores 'P(*)'", [f"p({w})" for w in WORDS[::-1]]),
    "every other column": as_columns(LOGITS, "--scores '*'"),
    "losses": as_columns(-log_softmax(LOGITS, axis=1), f"{ALL} --kind losses"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_what_plain_logits_do(audit, form):
    line = FORMS[form]()
    result, said = audit(line), LOGITS.argmax(axis=1)
    assert result["positive"] == "billing"
    assert (result["bias"], result["accuracy"]) == pytest.approx(
        (np.mean(said == 0) - 0.25, np.mean(said == Y))
    )
    expected = WORDS[Correction.fit(LOGITS, y=Y).predict(LOGITS)]
    assert np.mean(corrected(line) == expected) > 0.99


def test_columns_named_as_their_labels_keep_a_patterns_fixed_part(audit):
    names = [f"topic-{word}" for word in WORDS]
    table = by_class(LOGITS, names).assign(label=np.take(names, Y))
    result = audit(f"{save(table)} --target label --scores topic-*")
    assert result["accuracy"] == np.mean(LOGITS.argmax(axis=1) == Y)


def test_the_only_column_of_an_array_scores_class_one(audit):
    np.save("sigmoid.npy", CHANCE[:, None])
    np.save("y.npy", IS_ONE)
    assert audit("sigmoid.npy --target y.npy")["accuracy"] == np.mean((CHANCE > 0.5) == IS_ONE)
    first = corrected("sigmoid.npy --prior 0=0.5 1=0.5")
    assert np.mean(first.astype(int) == IS_ONE) > 0.8
    np.save("later.npy", CHANCE)
    later = fix("later.npy --offsets out.offsets.json", "later.parquet")
    assert later["corrected"].to_pylist() == first.tolist()


def test_python_takes_a_pipelines_output_too():
    assert audit_predictions(WORDS[Y], None, scores=PAIRS).accuracy == np.mean(
        LOGITS.argmax(1) == Y
    )
    fitted = Correction.fit(pd.Series(PAIRS), y=WORDS[Y])
    assert np.mean(fitted.predict(PAIRS) == WORDS[Y]) > np.mean(LOGITS.argmax(1) == Y) + 0.05


def test_a_patterns_fixed_part_is_not_in_the_classes_names():
    save(by_class(CHANCES, [f"p_{word}" for word in WORDS]))
    assert set(corrected("t.csv --scores p_* --prior uniform")) == set(WORDS)
    np.save("t.npy", LOGITS)
    assert np.mean(corrected("t.npy --prior uniform") == Y) > 0.75


def top_two(values):
    return np.where(values >= np.sort(values)[:, [-2]], values, np.nan)


@pytest.mark.parametrize(
    "write",
    [
        as_columns(top_two(log_softmax(LOGITS, axis=1)), ALL),
        cells([r[:2] for r in PAIRS], "t.jsonl"),
    ],
)
def test_a_class_outside_the_top_few_is_unlikely_and_not_missing(audit, write):
    line, accuracy = write(), np.mean(LOGITS.argmax(axis=1) == Y)
    assert (audit(line)["rows"], audit(line)["accuracy"]) == (400, accuracy)
    assert np.mean(corrected(line) == WORDS[Y]) > accuracy + 0.05


def test_only_the_top_label_of_many(audit, capsys):
    best = pd.DataFrame([row[0] for row in PAIRS]).rename(columns={"label": "pred"})
    columns = f"{save(LABELS.join(best))} --target label --scores score --predictions pred"
    for line in (columns, cells([row[0] for row in PAIRS], "t.jsonl")()):
        assert audit(line)["accuracy"] == np.mean(best.pred == WORDS[Y])
        first = corrected(line)
        assert "top_k=None" in capsys.readouterr().out
        later = fix(f"{line.split()[0]} --offsets out.offsets.json", "later.parquet")
        assert later["corrected"].to_pylist() == first.tolist()


TOP_LABEL = BINARY.assign(pred=(CHANCE > 0.5) * 1, score=np.maximum(CHANCE, 1 - CHANCE))


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        (TOP_LABEL, "--predictions pred"),
        (TOP_LABEL.assign(score=1 - CHANCE), "--predictions pred"),
        (BINARY.assign(score=np.where(CHANCE > 0.97, 1.00001, CHANCE)), ""),
        (BINARY.assign(score=np.log(CHANCE)), "--kind log-probabilities"),
    ],
)
def test_one_column_in_each_form(audit, table, flags):
    line = f"{save(table)} --target label --scores score {flags}"
    assert audit(line)["bias"] == pytest.approx(np.mean(CHANCE > 0.5) - 0.5)
    first = corrected(line)
    assert np.mean(first == Correction.fit(CHANCE, y=IS_ONE).predict(CHANCE)) > 0.99
    later = fix(f"{save(table[:3], 'few.csv')} --offsets out.offsets.json", "later.parquet")
    assert later["corrected"].to_pylist() == first[:3].tolist()


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (TOP_LABEL, "--scores score", "--predictions"),
        (BINARY.assign(score=np.log(CHANCE)), "--scores score", "--kind"),
        (by_class(-log_softmax(LOGITS, axis=1)), ALL, "--kind"),
        (
            BINARY.assign(score=np.where(np.arange(400) == 16, -1, CHANCE)),
            "--scores score",
            "row 17",
        ),
        (BINARY.assign(score=[*CHANCE[1:], CHANCE.sum()]), "--scores score", "row 400"),
        (pd.DataFrame({"label": [*IS_ONE, "Total"], "s": [*CHANCE, 200]}), "--scores s", "row 401"),
        (by_class(LOGITS).assign(label=None), ALL, "has no labels"),
        (
            LABELS.assign(s=[str(r[:2]).replace("other", "misc") for r in PAIRS]),
            "--scores s",
            "'misc'",
        ),
        (LABELS.assign(s=LOGITS.tolist()), "--scores s", "--classes"),
        (
            LABELS.assign(s=[*LOGITS[1:].tolist(), [1, 2]]),
            "--scores s",
            "Row 400 of the column 's' has 2",
        ),
        (
            LABELS.assign(s=[*PAIRS[1:], "[0.1 ... 0.2]"]),
            "--scores s",
            "Row 400 of the column 's' must",
        ),
        (by_class(LOGITS), "--scores p_*", "No column matches 'p_*'"),
        (by_class(LOGITS), "--scores absent.npy", "no file absent.npy"),
    ],
)
@pytest.mark.parametrize("command", ["audit", "fix --out out.csv"])
def test_scores_in_doubt_are_refused(capsys, table, flags, message, command):
    name, *out = command.split()
    assert message in refusal(
        capsys, _cli.main, [name, save(table), "--target", "label", *flags.split(), *out]
    )
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


HAS = RNG.random((600, 3)) < [0.3, 0.2, 0.1]
SEVERAL = pd.DataFrame(HAS * 1, columns=["is_bug", "is_bill", "is_back"]).join(
    pd.DataFrame(
        expit(RNG.normal(size=(600, 3)) + 3 * HAS - 3.5), columns=["p_bug", "p_bill", "p_back"]
    )
)


def test_several_labels_a_row(audit, capsys):
    flags = ["fix", save(SEVERAL), "--scores", "p_*", "--prior", "uniform", "--out", "o.csv"]
    assert "--targets" in refusal(capsys, _cli.main, flags)
    line = "t.csv --targets is_bug is_bill is_back --scores p_back p_bug p_bill"
    biases = {rates["label"]: rates["bias"] for rates in audit(line)["classes"]}
    expected = (SEVERAL.filter(like="p_") > 0.5).mean().to_numpy() - HAS.mean(axis=0)
    assert biases == pytest.approx(dict(zip(("bug", "bill", "back"), expected, strict=True)))
    first = fix(line).to_pandas().filter(like="corrected")
    assert list(first) == ["corrected_bug", "corrected_bill", "corrected_back"]
    np.testing.assert_allclose(first.mean(), HAS.mean(axis=0), atol=0.015)
    assert "Macro F1 goes from" in " ".join(capsys.readouterr().out.split())
    save(SEVERAL.iloc[:, ::-1], "later.csv")
    for flags in ("", "--targets is_*"):
        later = fix(f"later.csv --offsets out.offsets.json {flags}", "later.parquet")
        assert later.to_pandas()[list(first)].equals(first)


def test_a_row_that_lacks_one_labels_score_gets_no_prediction(capsys):
    save(SEVERAL.assign(p_bug=SEVERAL.p_bug.mask(SEVERAL.index == 4)))
    for flags in ("--targets is_* --scores p_*", "--offsets out.offsets.json"):
        found = fix(f"t.csv {flags}").to_pandas().filter(like="corrected")
        assert found.isna().sum(axis=1).tolist() == [0, 0, 0, 0, 3] + [0] * 595
        assert "Rows that lack a score get no prediction: 1." in capsys.readouterr().out


def test_an_archives_arrays_are_features_when_the_labels_are_in_another_file(audit):
    np.savez("t.npz", a=CHANCE, b=LOGITS[:, 0])
    np.save("y.npy", IS_ONE)
    assert audit("t.npz --target y.npy")["accuracy"] > 0.8


def test_rows_of_one_patient_are_not_separate_evidence(audit):
    label, pred = np.repeat([0, 1, 0, 1], [13, 17, 7, 3]), np.repeat([0, 1, 1, 0], [13, 17, 7, 3])
    table = pd.DataFrame({"patient": range(40), "label": label, "pred": pred})
    line = f"{save(table.loc[table.index.repeat(30)])} --target label --predictions pred"
    assert (audit(line)["significant"], audit(f"{line} --unit patient")["significant"]) == (
        True,
        False,
    )


def test_na_beside_words_gets_no_verdict_where_it_matters(capsys):
    rows = ["NA,NA"] * 20 + ["NA,Asia"] * 60 + ["Asia,Asia"] * 100 + ["Europe,Europe"] * 100
    Path("t.csv").write_text("\n".join(["y,p", *rows]))
    with pytest.raises(SystemExit, match="1"):
        _cli.main(shlex.split("audit t.csv --target y --predictions p --max-bias 0.05"))
    assert "No bias that" not in capsys.readouterr().out


def test_a_class_with_a_score_column_is_not_missing(audit):
    names = np.array(["Asia", "Europe", "NA", "Oceania"])
    line = f"{save(by_class(LOGITS, names).assign(label=names[Y]))} --target label --scores *"
    assert (audit(line)["rows"], set(corrected(line))) == (400, set(names))


def test_the_command_that_an_audit_recommends_runs(capsys):
    table = by_class(-LOGITS).assign(w=1 + Y % 2)
    table.to_csv("t.csv", sep=":", index=False)
    _cli.main(
        shlex.split(f"audit t.csv --target label {ALL} --kind losses --weights w --separator :")
    )
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "fwba fix t.csv" in line)
    _cli.main(shlex.split(line[line.index("fix t.csv") :]))
    fixed = pd.read_csv("fixed.csv")
    shares = fixed.groupby("corrected").w.sum() / fixed.w.sum()
    np.testing.assert_allclose(shares, [1 / 6, 1 / 3] * 2, atol=0.03)  # what chance leaves


def test_the_recommended_command_names_npy_files_by_their_paths(audit):
    group = np.arange(400) // 200
    arrays = {"y": IS_ONE, "p": CHANCE ** (6 - 5.7 * group), "w": 1 + Y, "u": np.arange(400) // 2}
    Path("other").mkdir()
    for name, array in (arrays | {"g": group, "other/w": Y // 2}).items():
        np.save(name, array)
    flags = "--target y.npy --scores p.npy --weights w.npy --unit u.npy --group g.npy other/w.npy"
    line = audit(f"{save(BINARY)} {flags}")["fixes"][-1]["command"]
    assert flags in line
    _cli.main(shlex.split(line)[1:])
    assert pd.read_csv("fixed.csv").corrected[:200].mean() == pytest.approx(0.5, abs=0.1)


def test_every_cell_counts_in_telling_percentages(audit, capsys):
    cells = [""] * 20 + ["0"] + [f"{chance:.2%}" for chance in CHANCE[21:]]
    line = "--target label --scores p --kind probabilities"
    right = np.append(IS_ONE[20] == 0, (CHANCE[21:] > 0.5) == IS_ONE[21:])
    assert audit(f"{save(BINARY.assign(p=cells))} {line}")["accuracy"] == right.mean()
    mixed = save(BINARY.assign(p=[*cells[:-1], "0.9"]))
    assert "row 400 has '0.9'" in refusal(capsys, audit, f"{mixed} {line}")


@pytest.mark.parametrize(
    ("names", "classes", "own"),
    [
        ("p_spam P(spam) spam_score spam_v2 spam_vs_ham p_not_ham", ["ham", "spam"], "spam"),
        ("p_not_spam non-spam_score", ["ham", "spam"], "ham"),
        ("p_not_spam not_spam_score", ["not_spam", "spam"], "not_spam"),
        ("0 p0 0_prob P(y=0) proba_0.0 xgb_class_0 prob0_fold_1 p_false", [0, 1], 0),
        ("prob1 xgb_1 fold0_p1", [0, 1], 1),
        ("fold0_prob score_v0 score_v1.0 seed_0 model1_score score_0.5", [0, 1], None),
        ("p_-1", [-1, 1], -1),
        ("p_e", ["e", "p"], "e"),
    ],
)
def test_the_class_in_a_lone_columns_name(names, classes, own):
    assert {class_in_name(name, classes) for name in names.split()} == {own}


def test_a_name_that_holds_both_classes_is_refused():
    assert class_in_name("xgb_0", [0, 1]) == 0
    with pytest.raises(Mistake, match="--classes"):
        class_in_name("a_b_score", ["a", "b"])
