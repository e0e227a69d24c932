"""What commands keep on disk between runs."""

import pandas as pd
import pytest

import fwba_jax
import theory
from fwba_jax.rules import Descent
from sims._runner import compilation


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation, "_folder", lambda: tmp_path)
    return tmp_path


@pytest.fixture
def predictions_made(folder, monkeypatch):
    """A function that asks for a rule's prediction, and says whether it had to be computed."""
    table, calls = pd.DataFrame({"bias": [1 / 3]}), []
    monkeypatch.setattr(fwba_jax, "predict", lambda cells, slow: calls.append(cells) or table)

    def made(rule):
        calls.clear()
        cells = [fwba_jax.Cell(theory.synthetic(), 100, rule)]
        pd.testing.assert_frame_equal(compilation.cached_predictions(cells, slow=False), table)
        return len(calls)

    return made


def test_a_prediction_is_reused_unless_it_is_damaged_or_stale(
    predictions_made, folder, monkeypatch
):
    assert [*map(predictions_made, ["sgd", "sgd", "lbfgs"])] == [1, 0, 1]
    for file in folder.glob("predictions/*"):
        file.write_bytes(file.read_bytes()[:-9])
    assert [*map(predictions_made, ["sgd", "sgd"])] == [1, 0]
    monkeypatch.setattr(compilation, "source_digest", lambda: "edited")
    assert predictions_made("sgd") == 1


def test_a_prediction_for_a_users_code_is_never_kept(predictions_made):
    rule = Descent(loss=lambda margin: -margin)
    assert [*map(predictions_made, [rule, rule])] == [1, 1]
