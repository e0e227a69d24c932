import pandas as pd
import pytest

from sims._vision import convnet
from sims.prior_matching import PriorMatching


def test_zero_shot_takes_numbered_classes_only_if_they_are_about_equal(tmp_path):
    def jobs(case, labels):
        table = pd.DataFrame({0: 0.1, 1: 0.2, 2: 0.3, "label": labels})
        table.to_csv(tmp_path / "scores" / "news_zero_shot.csv", index=False)
        experiment = PriorMatching(cases=(case,), data_dir=tmp_path)
        return experiment.jobs(dict(enumerate(experiment.points())))

    (tmp_path / "scores").mkdir()
    assert jobs("zero-shot", [0, 1, 2] * 20 + [0] * 5)
    assert jobs("zero-shot-shifted", [0, 0, 0, 0, 1, 2] * 20)
    with pytest.raises(ValueError, match="80 rows of '0' and 20 of '1'"):
        jobs("zero-shot", [0, 0, 0, 0, 1, 2] * 20)


def test_a_new_network_version_outdates_saved_runs(monkeypatch):
    before = PriorMatching()._network_identity()
    monkeypatch.setattr(convnet, "VERSION", convnet.VERSION + 1)
    assert PriorMatching()._network_identity() != before
