from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from figures import _typeset as typeset
from fwba_jax.datasets import Dataset, load
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES
from sims.real_data import RealData, Splits, chance_abs_bias, held_out_rows
from tests.helpers import refusal, run

EVERY_METHOD = dict(enumerate((RULES["sgd"], each) for each in MITIGATIONS.values()))


def test_changing_the_test_rows_changes_no_model():
    data = load("breast-cancer")

    def models_after_changing(rows):
        changed = replace(data, X=np.where(rows[:, None], 1e3 - data.X, data.X))
        models, _ = Splits("data", changed, EVERY_METHOD).fit(0, range(1))
        return [np.append(model.coef, model.intercept) for model in models.values()]

    test = held_out_rows(data.y, None, 0, 0)
    first_training_row = np.arange(len(test)) == np.argmin(test)
    original = models_after_changing(test & False)
    assert all(map(np.array_equal, original, models_after_changing(test)))
    assert not any(map(np.array_equal, original, models_after_changing(first_training_row)))


def test_splits_are_stratified_and_keep_groups_whole():
    y, groups = np.arange(120) < 80, np.arange(120) // 5
    by_row, by_group = held_out_rows(y, None, 0, 0), held_out_rows(y, groups, 0, 0)
    assert [(np.sum(test & y), np.sum(test & ~y)) for test in (by_row, by_group)] == [(20, 10)] * 2
    assert not set(groups[by_group]) & set(groups[~by_group])
    assert not np.array_equal(by_row, held_out_rows(y, None, 0, 1))


@pytest.mark.parametrize("errors", [0, 1, 2, 7, 40])
def test_the_floor(errors):
    expected = stats.binom(errors, 0.5).expect(lambda k: np.abs(2 * k - errors)) / 50
    assert chance_abs_bias(np.arange(50) < errors) == pytest.approx(expected)


def test_sparse_and_dense_data_give_the_same_rows():
    data, methods = load("breast-cancer"), {0: (RULES["sgd"], MITIGATIONS["none"])}
    tables = [
        Splits("data", d, methods)(0, range(3))
        for d in (data, Dataset(sparse.csr_array(data.X), data.y))
    ]
    pd.testing.assert_frame_equal(*tables)


def test_a_missing_set_is_a_row_unless_it_was_named(tmp_path, capsys):
    summary = run(RealData, "--mitigation none --seeds 2", tmp_path).set_index("dataset")
    assert summary.seeds[summary.seeds > 0].index.tolist() == ["synthetic", "breast-cancer"]
    assert "--download" in summary.note["glioma"]
    assert (summary.reported_bias["glioma"], summary.prior["breast-cancer"]) == (
        0.174,
        pytest.approx(357 / 569),
    )
    assert all(
        "GLI" in (tmp_path / name).read_text(encoding="utf-8") for name in ("table.md", "table.tex")
    )
    assert "GLI_85.mat" in refusal(capsys, run, RealData, "--datasets glioma", tmp_path / "named")


@pytest.mark.usefixtures("_no_figures")
def test_changed_data_is_not_mixed_with_old_results(tmp_path, capsys):
    flags = f"--datasets {tmp_path}/own.npz --mitigation none --rule naive-bayes --seeds 2"
    np.savez(tmp_path / "own.npz", X=np.eye(8), Y=np.arange(8) % 2)
    run(RealData, flags, tmp_path / "out")
    np.savez(tmp_path / "own.npz", X=2 * np.eye(8), Y=np.arange(8) % 2)
    assert "own.npz has changed" in refusal(capsys, run, RealData, flags, tmp_path / "out")


@pytest.mark.usefixtures("_no_figures")
def test_debiased_beats_experts_on_real_data(data_dir, tmp_path):
    flags = (
        f"--datasets arcene colon --mitigation experts debiased --seeds 12 --data-dir {data_dir}"
    )
    means = run(RealData, flags, tmp_path).groupby("mitigation")[["abs_bias", "accuracy"]].mean()
    assert means.abs_bias["debiased"] < 0.8 * means.abs_bias["experts"]
    assert means.accuracy["debiased"] > means.accuracy["experts"] + 0.03


def test_names_stay_text_in_tables():
    table = pd.DataFrame({"set": [r"a|b<i>\input{x}_50%"], "bias %": ["1 ± 2"]})
    assert r"| a\|b\<i\>\\input{x}\_50% | 1 ± 2 |" in typeset.markdown(table)
    assert r"\textbackslash{}input\{x\}\_50\% & 1 $\pm$ 2 \\" in typeset.latex(table)


@pytest.mark.usefixtures("_no_figures")
def test_the_papers_figures_stand_only_beside_its_own_rule(tmp_path):
    flags = "--datasets synthetic --mitigation none --rule sgd lbfgs --seeds 2"
    assert run(RealData, flags, tmp_path).reported_bias.isna().tolist() == [False, True]
