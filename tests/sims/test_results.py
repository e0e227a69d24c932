"""Loading results folders, and drawing them as a paper needs."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import figures
import fwba_jax
import sims
import theory
from sims.asymmetry_sweep import AsymmetrySweep
from sims.real_data import RealData
from tests.helpers import run, run_script, typed

pytestmark = pytest.mark.usefixtures("_no_figures")

OWN = """
    from sims import Sweep, grid, main

    class Own(Sweep):
        sizes: tuple[int, ...] = (20,)

        def points(self):
            return grid(n=self.sizes, weak=4)

        def rule_at(self, point):
            return {!r}

    main(Own)
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory, _no_figures):
    root = tmp_path_factory.mktemp("results")
    flags = {
        "first": "--n 20 40 --weak 4 8 16 --seeds 3",
        "more": "--n 40 --weak 16 32 --seeds 5",
        "reseeded": "--n 40 --weak 16 --seeds 2 --seed 1",
    }
    for name, own in flags.items():
        run(AsymmetrySweep, f"{own} --rule lbfgs", root / name)
    return [root / name for name in flags]


def test_one_folder_is_as_it_was_written(folders):
    summary, runs = sims.load(str(folders[0]))
    pd.testing.assert_frame_equal(summary, pd.read_csv(folders[0] / "summary.csv"))
    assert len(runs) == 18


def test_shared_runs_count_once(folders):
    summary, runs = sims.load(*folders, folders[0])
    assert summary.seeds.tolist() == [3, 3, 3, 3, 3, 7, 5]
    shared = runs.query("n == 40 and weak == 16")
    assert shared.groupby("seed").run.apply(list).tolist() == [[0, 1, 2, 3, 4], [0, 1]]
    assert (summary.bias[5], summary.bias_se[5]) == pytest.approx(shared.bias.agg(["mean", "sem"]))
    assert summary.bayes_accuracy.notna().all()


def test_the_first_releases_folders_load_too(folders):
    old = Path(__file__).with_name("format_1")
    assert len(sims.load(old, old, folders[0]).runs) == len(sims.load(old).runs) + 18


def test_flags_that_are_no_axes_and_edited_code(tmp_path):
    run_script(OWN.format("lbfgs"), tmp_path, "--seeds 2 --out a")
    run_script(OWN.format("lbfgs"), tmp_path, "--seeds 2 --sizes 20 30 --out b")
    run_script(OWN.format("svm"), tmp_path, "--seeds 2 --out edited")
    assert sims.load(tmp_path / "a", tmp_path / "b").summary.seeds.tolist() == [2, 2]
    with pytest.raises(ValueError, match="other code"):
        sims.load(tmp_path / "a", tmp_path / "edited")


SHIFTED = """
    from dataclasses import replace
    from sims import Sweep, grid, main

    def shifted(train, X, y):
        return replace(train(X, y), intercept={})

    class Own(Sweep):
        def points(self):
            return grid(n=20, weak=4, rule="naive-bayes", mitigation=shifted)

    main(Own)
"""


def as_an_earlier_release_wrote(folder):
    record = json.loads((folder / "run.json").read_text())
    del record["recipes"]
    (folder / "run.json").write_text(json.dumps(record))


def test_a_users_code_is_pooled_only_if_they_vouch_for_it(tmp_path, caplog):
    a, b, edited = (tmp_path / name for name in ("a", "b", "edited"))
    commands = [(a, 0, -9.0), (b, 1, -9.0), (edited, 0, 9.0)]
    for folder, seed, shift in commands:
        run_script(SHIFTED.format(shift), tmp_path, f"--seeds 2 --seed {seed} --out {folder}")
    assert sims.load(a, b).summary.seeds.tolist() == [2, 2]
    assert "again with --resume" in caplog.text
    for folder, seed, shift in commands[:2]:
        flags = f"--seeds 2 --seed {seed} --out {folder} --resume"
        run_script(SHIFTED.format(shift), tmp_path, flags)
    assert sims.load(a, b).summary.seeds.tolist() == [4]
    apart = sims.load(a, edited).summary
    assert (apart.folder.tolist(), (apart.bias > 0).tolist()) == ([str(a), str(edited)], [0, 1])


def test_a_folder_that_does_not_record_its_code_is_kept_apart(folders, tmp_path):
    copy = shutil.copytree(folders[2], tmp_path / "copy")
    as_an_earlier_release_wrote(copy)
    assert sims.load(folders[1], copy).summary.seeds.tolist() == [5, 5, 2]


def test_a_cell_is_pooled_whether_or_not_it_was_reduced(tmp_path):
    run(AsymmetrySweep, "--n 20 --weak 2000 --rule lbfgs --seeds 2", tmp_path / "a")
    flags = "--n 20 --weak 2000 --rule lbfgs naive-bayes --seeds 2 --seed 1"
    run(AsymmetrySweep, flags, tmp_path / "b")
    summary, runs = sims.load(tmp_path / "a", tmp_path / "b")
    assert runs.query("rule == 'lbfgs'").path.nunique() == 2
    assert summary.seeds.tolist() == [4, 2]


def test_no_curve_loses_a_point_to_the_same_cell_under_another_name(tmp_path):
    """sgd with its own batch size is sgd with a batch size of 1."""
    common = "--n 20 --weak 4 8 --seeds 2"
    run(AsymmetrySweep, f"{common} --rule sgd naive-bayes", rules := tmp_path / "rules")
    run(AsymmetrySweep, f"{common} --batch-size 1", batches := tmp_path / "batches")
    for order in [(rules, batches), (batches, rules)]:
        results = sims.load(*order)
        curves = results.summary.groupby(["rule", "batch_size"], dropna=False).weak
        assert curves.apply(list).tolist() == [[4, 8]] * 3
        lines = [line for ax in figures.redraw(results, y="abs_bias").axes for line in ax.lines]
        assert [list(line.get_xdata()) for line in lines if len(line.get_xdata())] == [[4, 8]] * 3


def test_two_experiments_are_joined_and_kept_apart(folders, tmp_path):
    run_script(OWN.format("svm"), tmp_path, "--seeds 2 --out own")
    summary = sims.load(folders[0], tmp_path / "own").summary
    assert summary.query("n == 20 and weak == 4").experiment.tolist() == ["asymmetry_sweep", "own"]


def test_joined_folders_have_the_spread_of_their_pooled_runs(folders):
    summary, runs = sims.load(*folders)
    assert summary.bias_sd.tolist() == pytest.approx(runs.groupby("cell").bias.std().tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 3}, "newer format"), ({"seeds": None}, "unfinished")],
)
def test_what_cannot_be_joined(folders, tmp_path, change, message):
    record = shutil.copytree(folders[1], tmp_path / "copy") / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        sims.load(folders[0], record.parent)


def test_a_figure_to_order(folders, tmp_path):
    figure = figures.redraw(
        folders[0], x="n", series="weak", log=True, title="$1 $2", out=tmp_path / "a.png"
    )
    ax = figure.axes[0]
    assert (ax.get_xlabel(), ax.get_xscale()) == ("training rows n", "log")
    assert figure.get_suptitle() == "$1 $2"
    assert [t.get_text() for t in figure.legends[0].texts][:2] == ["weak = 4", "weak = 8"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"x": "rows"}, "no axis 'rows'. The choices are n, weak"),
        ({"x": "n", "series": "n"}, "cannot both"),
        ({"x": "rule", "log": True}, "needs numbers"),
        ({"out": "figure.docx"}, "must end in"),
        ({"y": "rule"}, "no measured column 'rule'. The choices are seeds, failed, bias, abs"),
        ({"x": "weak", "labels": {20: "a", 40.0: "a"}}, "would have one label"),
    ],
)
def test_a_figure_that_cannot_be(folders, choice, message):
    with pytest.raises(ValueError, match=message):
        figures.redraw(folders[0], **choice)


def test_any_measure_of_joined_folders_under_the_users_labels(folders):
    summary = sims.load(*folders).summary.eval("errors = 1000 * (1 - accuracy)")
    labels = {"weak": "noise", "n": "rows", "errors": "errors in 1,000"}
    figure = figures.redraw(summary, y=["errors", "abs_bias"], labels=labels)
    (errors, abs_bias), own = figure.axes, summary.query("n == 40")
    assert (errors.get_xlabel(), errors.get_ylabel()) == ("noise", "errors in 1,000")
    assert errors.lines[1].get_ydata() == pytest.approx(own.errors.to_numpy())
    assert abs_bias.lines[1].get_ydata() == pytest.approx(100 * own.abs_bias.to_numpy())
    assert [text.get_text() for text in figure.legends[0].texts] == ["rows = 20", "rows = 40"]


def test_a_table_drops_no_row_that_it_cannot_tell_from_another(folders, tmp_path):
    both = pd.concat(sims.load(f).summary.assign(source=f.name) for f in folders[1:])
    with pytest.raises(ValueError, match="tells some rows apart"):
        figures.redraw(both, out=tmp_path / "a.md")
    figures.redraw(both, y="bias", series="source", out=tmp_path / "a.md")
    assert (tmp_path / "a.md").read_text().count("±") == 3 + 1


def test_runs_are_summarized_for_a_table(folders, tmp_path):
    summary, runs = sims.load(folders[0])
    figures.redraw(runs, out=tmp_path / "a.md")
    lines, first = (tmp_path / "a.md").read_text().splitlines(), summary.iloc[0]
    assert lines[0] == "| n | weak | systematic bias (% points) | accuracy (%) |"
    assert lines[2].startswith(f"| 20 | 4 | {100 * first.bias:.2f} ± {100 * first.bias_se:.2f} | ")
    assert lines[8:10] == ["", "Means over 3 runs. ± is one standard error."]


def test_the_command_writes_a_figure_and_a_table_and_leaves_the_folders(folders, tmp_path):
    flags = "--y accuracy --series n --labels 'weak=50% & a_b' 20=few --out a.svg --out a.tex"
    done = typed(f"python -m figures {folders[0]} {folders[1]} {flags}", tmp_path)
    assert done.stdout == "Wrote a.svg and a.tex.\n"
    assert "<svg" in (tmp_path / "a.svg").read_text()
    lines, last = (
        (tmp_path / "a.tex").read_text().splitlines(),
        sims.load(folders[1]).summary.loc[1],
    )
    assert lines[0] == "% Means over 3–5 runs, of accuracy (%). ± is one standard error."
    assert lines[1] == r"\begin{tabular}{lrr}"
    assert lines[3] == r"50\% \& a\_b & few & n = 40 \\"
    assert lines[8] == rf"32 &  & {100 * last.accuracy:.2f} $\pm$ {100 * last.accuracy_se:.2f} \\"
    assert not (folders[0] / "figure.png").exists()


def test_any_two_stored_folders_join_or_are_refused_with_the_reason():
    stored = [path.parent for path in Path(__file__).parents[1].glob("released/**/run.json")]
    assert len({path.name.partition("-")[0] for path in stored}) > 10
    for pair in zip(stored, stored[1:] + stored[:1], strict=True):
        counts = [len(sims.load(folder).runs) for folder in pair]
        assert max(counts) <= len(sims.load(*pair).runs) <= sum(counts)


def test_two_folders_of_real_data(tmp_path):
    for name, flags in {"a": "--mitigation none", "b": "--mitigation none parity --seed 1"}.items():
        run(RealData, f"--datasets breast-cancer --seeds 2 {flags}", tmp_path / name)
    assert sims.load(tmp_path / "a", tmp_path / "b").summary.seeds.tolist() == [4, 2]


def test_text_stays_text(tmp_path):
    class Codes(sims.Sweep):
        def points(self):
            pairs = {"007": "+ve", "7": "=x"}.items()
            return [{"n": 20, "rule": "naive-bayes", "code": c, "sign": s} for c, s in pairs]

    for seed in (0, 1):
        sims.main(Codes, f"--seeds 2 --seed {seed} --out {tmp_path / str(seed)}".split())
    for results in (tmp_path / "0", sims.load(tmp_path / "0"), sims.load(*tmp_path.glob("?"))):
        figures.redraw(results, y="bias", out=tmp_path / "a.md")
        assert "| 007 | +ve |" in (tmp_path / "a.md").read_text()
    assert sims.load(tmp_path / "0").summary.code.tolist() == ["007", "7"]


def test_a_column_that_the_user_added_is_an_axis_if_it_tells_runs_apart(tmp_path):
    runs = pd.concat(
        fwba_jax.simulate(theory.synthetic(weak=weak), n=20, rule="naive-bayes", seeds=4)
        .eval("errors = 1 - accuracy")
        .assign(weak=weak)
        for weak in (16, 1000)
    )
    (line, *_) = figures.redraw(runs, y="errors").axes[0].lines
    assert line.get_xdata().tolist() == [16, 1000]
    assert line.get_ydata() == pytest.approx(runs.groupby("weak").errors.mean().to_numpy())
