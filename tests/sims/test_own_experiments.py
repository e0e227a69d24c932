"""A user's `Experiment`, whose jobs the runner knows nothing about."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pytest
import sklearn

from sims import Experiment, Job, grid, load
from tests.helpers import refusal, run

pytestmark = pytest.mark.usefixtures("_no_figures")


def rows(size, seed, runs):
    return [{"run": run, "size": size, "bias": 0, "accuracy": 1, "loss": size / 4} for run in runs]


def own(**members):
    class Own(Experiment):
        size: tuple[int, ...] = (2,)

        def points(self):
            return grid(size=self.size)

        def jobs(self, points):
            return [Job([cell], partial(rows, point["size"])) for cell, point in points.items()]

    return type("Own", (dataclass(frozen=True)(Own),), members | {"__module__": __name__})


def test_plain_rows_and_a_list_of_columns_will_do(tmp_path, capsys, caplog):
    run(own(shown=["loss"]), "--seeds 3", tmp_path)
    assert "0.5 ± 0" in capsys.readouterr().out
    summary = run(own(), "--seeds 3 --size 1 2 --resume", tmp_path)
    assert summary.loss.tolist() == [0.25, 0.5]
    assert "already holds 3 runs" in caplog.text


def test_a_count_is_averaged_like_any_other_measure(tmp_path):
    def counted(seed, runs):
        return [{"run": run, "bias": 0, "accuracy": 1, "kept": 2 * run} for run in runs]

    summary = run(own(jobs=lambda self, points: [Job([0], counted)]), "--seeds 3", tmp_path)
    assert summary.kept.tolist() == [2]
    assert list(load(tmp_path).summary) == list(summary)


def test_a_grid_keeps_one_feature_and_all_of_them_apart():
    values = [point["max_features"] for point in grid(max_features=[1, 1.0, 1])]
    assert list(map(repr, values)) == ["1", "1.0"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"shown": "loss"}, "shown must be a list"),
        ({"shown": {"loss": "percent"}}, "format for 'loss'"),
        ({"points": lambda self: grid(run=(1, 2))}, "rename that axis"),
        ({"jobs": lambda self, points: None}, "must return a list of Job(cells, work)"),
        ({"jobs": lambda self, points: [Job(rows, [0])]}, "must return a list of Job(cells, work)"),
        ({"jobs": lambda self, points: [Job(0, rows)]}, "got the cells 0"),
        ({"jobs": lambda self, points: [Job([points[0]], rows)]}, "list of keys of `points`"),
        ({"jobs": lambda self, points: [Job([0], rows, 0)]}, "runs per call"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, capsys, members, message):
    assert message in refusal(capsys, run, own(**members), "", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: None, "must return a data frame"),
        (lambda table: table.drop(columns="bias"), "bias is not among"),
        (lambda table: table.assign(run=[0, 1]), "each run in the range("),
        (lambda table: table.assign(cell=7), "got the cells [7, 7]"),
        (lambda table: pd.concat([table, table]), "one row for each"),
        (lambda table: table.assign(accuracy="high"), "must be a number"),
        (lambda table: table.assign(size=[1.0, 2.0]), "both an axis and a measure"),
    ],
)
def test_a_jobs_first_rows_are_checked_before_the_rest(tmp_path, capsys, spoil, message):
    calls = []

    def work(seed, runs):
        calls.append(runs)
        return spoil(pd.DataFrame(rows(2, seed, runs)))

    kind = own(jobs=lambda self, points: [Job([0], work, 2)])
    assert message in refusal(capsys, run, kind, "--seeds 2000", tmp_path)
    assert len(calls) < 500


def test_jobs_get_the_callers_scikit_learn_settings(tmp_path):
    def work(seed, runs):
        return rows(sklearn.get_config()["working_memory"], seed, runs)

    with sklearn.config_context(working_memory=44):
        kind = own(jobs=lambda self, points: [Job([0], work)])
        assert run(kind, "--seeds 2", tmp_path).loss[0] == 11


def test_an_axis_named_seed_is_not_lost_in_loading(tmp_path):
    run(own(points=lambda self: grid(size=2, seed=[5, 6])), "--seeds 2", tmp_path)
    runs = load(tmp_path).runs
    assert (runs.seed_axis.tolist(), runs.seed.tolist()) == ([5, 5, 6, 6], [0] * 4)


def test_a_file_sets_choices_and_pairs_and_inputs_may_be_dates(tmp_path, capsys):
    @dataclass(frozen=True)
    class Dated(own()):
        mode: Literal["a", "b"] = "a"
        pair: tuple[int, str] = (0, "")

        def points(self):
            return grid(size=self.pair[0], mode=self.mode + self.pair[1])

        def inputs(self):
            return {"days": np.array(["2020-01-01"], "datetime64[D]")}

    (config := tmp_path / "own.toml").write_text('mode = "b"\npair = [3, "c"]')
    summary = run(Dated, f"--seeds 2 --config {config}", tmp_path / "out")
    assert summary[["size", "mode"]].to_numpy().tolist() == [[3, "bc"]]
    config.write_text('mode = "c"')
    assert "mode = 'c' is not allowed" in refusal(
        capsys, run, Dated, f"--config {config}", tmp_path
    )
