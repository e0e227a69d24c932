"""A figure or table must name all that differs between its rows, and be as unsure as they are."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import figures
from figures import _style, _sweep
from figures._redraw import FIGURES
from figures._typeset import typeset


def summary_of(*settings, weak=(16, 64)):
    rows = [{"weak": count, **setting} for setting in settings for count in weak]
    return pd.DataFrame(rows).assign(seeds=8, failed=0, bias=-0.1, bias_se=0.01)


def test_settings_that_change_together_are_named_together():
    summary = summary_of({"n": 100, "rule": "sgd"}, {"n": 300, "rule": "lbfgs"})
    keys = figures.redraw(summary, x="weak").legends[0].texts
    assert [key.get_text() for key in keys] == ["n = 100, sgd", "n = 300, lbfgs"]
    assert "| 300 | lbfgs | 16 |" in typeset(summary, "md", "weak", None, None, None, {})
    assert "| sgd, n = 100 | lbfgs, n = 300 |" in typeset(
        summary, "md", None, None, "rule", None, {}
    )


SETTING = st.fixed_dictionaries({axis: st.sampled_from([f"{axis}1", f"{axis}2"]) for axis in "abc"})


@settings(max_examples=25)
@given(st.lists(SETTING, min_size=2, max_size=4, unique_by=str), st.sampled_from([None, "a", "c"]))
def test_no_value_that_varies_goes_unnamed(chosen, series):
    summary = summary_of(*chosen)
    figure = _sweep.draw(summary, x="weak", series=series)
    texts = [ax.get_title() for ax in figure.axes] + [t.get_text() for t in figure.legends[0].texts]
    table = typeset(summary, "md", "weak", None, series, None, {})
    for axis in "abc":
        for value in summary[axis].unique() if summary[axis].nunique() > 1 else ():
            assert value in " ".join(texts)
            assert value in table


def test_a_tables_numbers_ascend_and_have_true_minus_signs():
    summary = summary_of({"n": 100}, weak=(64, 256, 16))
    rows = typeset(summary, "tex", None, None, None, None, {}).splitlines()[5:8]
    assert rows == [rf"{weak} & $-$10.00 $\pm$ 1.00 \\" for weak in (16, 64, 256)]


def test_an_interval_of_few_runs_is_students():
    table = pd.DataFrame({"seeds": [1, 2, 9, 10**6], "failed": [0, 0, 1, 0], "bias_se": 1.0})
    _, half = _style.interval(table.assign(bias=0.0), "bias", unit=1)
    assert half.tolist() == pytest.approx([0, 12.706, 2.365, 1.96], abs=1e-3)


def test_a_label_that_names_nothing_gets_a_warning(caplog):
    summary = summary_of({"rule": "sgd"}, {"rule": "svm"})
    figures.redraw(summary, labels={"sgdd": "SGD", "svm": "SVM", "weak": "noise", 16: "few"})
    assert caplog.messages == ["warning: no column or value is called 'sgdd'."]


def test_data_sets_whose_long_paths_begin_alike_each_get_a_curve():
    paths = [f"{'folder/' * 7}{name}.npz" for name in "ab"]
    common = {"n": 30, "prior": 0.5, "rule": "sgd", "mitigation": "none"}
    summary = summary_of(*({"dataset": path, **common} for path in paths)).assign(bias_sd=0.1)
    keys = FIGURES["learning_curve"](summary).legends[0].texts
    assert [key.get_text() for key in keys] == paths


def test_a_table_whose_only_axis_gives_the_columns_has_one_row():
    lines = typeset(summary_of({}), "md", None, None, "weak", None, {}).splitlines()
    assert lines[0:3:2] == ["| weak = 16 | weak = 64 |", "| -10.00 ± 1.00 | -10.00 ± 1.00 |"]


def test_many_classes_are_drawn_though_every_run_diverged():
    common = {"prior": "uniform", "n": 30, "rule": "sgd", "mitigation": "none", "label": 0}
    blank = dict.fromkeys(["bias", "share", "predicted_bias", "bayes_bias"], float("nan"))
    assert len(FIGURES["many_classes"](summary_of(common).assign(**blank)).axes) == 1
