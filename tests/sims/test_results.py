"""Loading results folders, and drawing them as a paper needs."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import figures
import sims
from sims.asymmetry_sweep import AsymmetrySweep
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


@pytest.mark.parametrize(
    ("change", "message"),
    [({"experiment": "other"}, "differ in their experiment"), ({"seeds": None}, "unfinished")],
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
    ],
)
def test_a_figure_that_cannot_be(folders, choice, message):
    with pytest.raises(ValueError, match=message):
        figures.redraw(folders[0], **choice)


def test_the_command_writes_svg_and_leaves_the_folder(folders, tmp_path):
    done = typed(f"python -m figures {folders[0]} --x weak --log --title T --out a.svg", tmp_path)
    assert done.stdout == "Wrote a.svg.\n"
    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert not (folders[0] / "figure.png").exists()
