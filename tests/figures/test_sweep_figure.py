import subprocess
import sys
from itertools import product

import pandas as pd
import pytest

from figures import _style, _sweep


def drawn(**axes):
    summary = pd.DataFrame(product(*axes.values()), columns=list(axes))
    measures = {"bias": 0.1, "bias_se": 0.01, "accuracy": 0.8, "accuracy_se": float("nan")}
    theory = {
        "bayes_bias": 0.0,
        "bayes_accuracy": 0.9,
        "predicted_bias": 0.11,
        "predicted_accuracy": 0.8,
    }
    table = summary.assign(seeds=1, **measures, **theory)
    return _style.render(lambda: _sweep.draw(table), "png")[0]


@pytest.mark.parametrize(
    ("axes", "panels", "across"),
    [
        ({"n": [100], "weak": [5]}, 2, "systematic bias (% points)"),
        ({"n": [100], "rule": ["sgd", r"$\oops{$"]}, 2, "systematic bias (% points)"),
        ({"n": [100, 200], "weak": range(5)}, 2, "weak features"),
        ({"n": [1, 2, 3], "weak": range(4), "strong": range(9)}, 6, "strong features"),
    ],
)
def test_the_layout_follows_the_grid(axes, panels, across):
    figure = drawn(**axes)
    assert (len(figure.axes), figure.axes[0].get_xlabel()) == (panels, across)


def test_every_named_series_has_a_key_and_a_color_of_its_own():
    rules = [f"rule {number}" for number in range(14)]
    keys = drawn(weak=range(3), rule=rules).legends[0].legend_handles[:14]
    assert [key.get_label() for key in keys] == rules
    assert len({key.get_color() for key in keys}) == 14


def test_the_prediction_is_drawn():
    lines = drawn(weak=range(3)).axes[0].lines
    assert sorted(line.get_ydata()[0] for line in lines) == pytest.approx([0, 10, 11])


def test_the_command_names_a_wrong_folder(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "figures", tmp_path], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "run.json" in done.stderr) == (2, True)


def test_a_log_axis_with_nothing_to_show_is_drawn():
    def draw():
        figure, ((ax,),) = _style.panels("Every run diverged", 1, 1)
        ax.plot([1], [float("nan")])
        ax.set(xlim=(-1, 1), ylim=(-1, 1), xscale="log", yscale="log")
        return figure

    assert _style.render(draw, "png")[1][0].startswith(b"\x89PNG")
