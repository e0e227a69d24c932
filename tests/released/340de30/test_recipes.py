"""Each experiment still looks for its runs under the names that commit 340de30 gave them.

`digests.json` has the start of each cell's digest, with the default flags and all the data sets. It
is null for a cell whose runs that release tied to its own source. Never regenerate it.
"""

import json
from pathlib import Path

import pytest

from sims._runner import run as runner
from sims._runner.experiment import Options
from sims.paper import _SETTINGS, _class_of

RELEASED = json.loads(Path(__file__).with_name("digests.json").read_text())
NEED_DATA = {
    *("claims", "kitchen", "mechanisms", "learning_curve", "real_data", "deep_experts"),
    *("class_priors", "prior_matching", "protected_attribute"),
}


class Planned(Exception):
    """Carries the cells' recipes out of a run, before any work is done."""


@pytest.mark.usefixtures("_released_versions")
@pytest.mark.parametrize("name", RELEASED)
def test_an_experiments_cells_keep_their_digests(name, request, monkeypatch):
    def stop(experiment, options, grid, recipes):
        raise Planned(recipes)

    if name in NEED_DATA:
        monkeypatch.setenv("FWBA_DATA", str(request.getfixturevalue("data_dir")))
    monkeypatch.setattr(runner, "open_folder", stop)
    with pytest.raises(Planned) as planned:
        runner.run(_class_of(name)(**_SETTINGS.get(name, {})), Options())
    recipes = planned.value.args[0].values()
    assert all(recipe.seen for recipe in recipes)
    # An experiment may have gained cells since.
    assert {*RELEASED[name]} - {None} <= {recipe.digest(0, "")[:8] for recipe in recipes}
