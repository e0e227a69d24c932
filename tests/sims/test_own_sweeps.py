"""A user's script: its saved runs are reused only while they are still what it would compute."""

import json
import linecache
import shutil
import sys
import textwrap
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import cauchy as jax_cauchy
from sklearn.linear_model import SGDClassifier

import sims
import theory
from figures._results import lists_an_axis
from fwba_jax import simulate
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import Descent, Rule
from sims import Sweep, grid
from sims._runner.identity import identify
from sims.asymmetry_sweep import AsymmetrySweep
from tests.helpers import refusal, run, run_script, saved_chunks

pytestmark = pytest.mark.usefixtures("_no_figures")

SCRIPT = """
    from dataclasses import dataclass

    import numpy as np
    from sklearn.linear_model import RidgeClassifier

    from fwba_jax.distributions import Sampler
    from fwba_jax.rules import Descent
    from sims import Sweep, grid, main

    FIRST_STEP, MEANS = 0.01, np.array([1.0, 2.0])

    def steps(t):
        return FIRST_STEP / (1 + t)

    def draw(rng, n):
        y = rng.random(n) < 0.5
        return rng.normal(size=(n, 2)) + np.outer(y, MEANS), y

    def subset(train, X, y):
        return train(X[:20], y[:20])

    @dataclass(frozen=True)
    class Own(Sweep):
        name = "own"

        def points(self):
            return [
                *grid(n=30, weak=16, origin=(0, 1), rule=Descent(learning_rate=steps)),
                *grid(n=30, weak=16, rule=RidgeClassifier(alpha=1.0), mitigation=("none", subset)),
                *grid(n=30, distribution=Sampler(draw, test_rows=500), rule="lbfgs"),
            ]

    main(Own)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory, _no_figures):
    run_script(SCRIPT, folder := tmp_path_factory.mktemp("own"))
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("origin=(0, 1)", "origin=(1, 2)", 4),
        ("learning_rate=steps", "learning_rate=steps, epochs=2", 3),
        ("alpha=1.0", "alpha=90.0", 3),
        ("n=30, distribution", "n=(20, 30), distribution", 5),
    ],
)
def test_resume_keeps_only_the_cells_whose_settings_are_unchanged(copy, caplog, old, new, kept):
    resumed = run_script(SCRIPT.replace(old, new), copy, "--seeds 6 --resume")
    assert f"already holds {4 * kept} runs" in caplog.text
    fresh = run_script(SCRIPT.replace(old, new), copy, "--seeds 6 --out fresh")
    pd.testing.assert_frame_equal(resumed, fresh)


def test_cells_with_a_users_code_are_computed_again_and_one_line_says_so(copy, caplog):
    saved = saved_chunks(*copy.glob("results/*"))
    run_script(SCRIPT, copy)
    assert "already holds 4 runs" in caplog.text  # those of the estimator alone
    (line,) = (line for line in caplog.messages if "--resume" in line)
    assert "'steps', 'subset', 'draw' has been edited, so 4 of 5 cells" in line
    assert all(chunk.exists() for chunk in saved)


def test_resume_computes_nothing_and_says_nothing_of_itself(copy, computed, caplog):
    summary = run_script(SCRIPT, copy, "--seeds 4 --resume")
    assert (computed, "--resume" in caplog.text) == ([], False)
    assert summary.rule.tolist()[1:3] == ["Descent(learning_rate=steps)", "RidgeClassifier()"]


def test_resume_never_goes_back_to_runs_from_before_an_edit(copy):
    edited = SCRIPT.replace("[1.0, 2.0]", "[1.0, 0.5]")
    run_script(edited, copy, "--seeds 2")  # as if it were stopped half way
    resumed = run_script(edited, copy, "--seeds 4 --resume")
    pd.testing.assert_frame_equal(resumed, run_script(edited, copy, "--seeds 4 --out fresh"))


def test_dropping_the_last_start_goes_back_to_the_one_before(copy, computed):
    run_script(SCRIPT, copy, "--seeds 2")
    (path,) = copy.glob("results/*/run.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"starts": record["starts"][:-1]}))
    computed.clear()
    run_script(SCRIPT, copy, "--seeds 4 --resume")
    assert computed == []


LOSS = """
    from jax.scipy.stats.norm import sf
    from fwba_jax.rules import Descent
    from sims import Sweep, grid, main

    class Own(Sweep):
        def points(self):
            return grid(n=100, weak=64, rule=Descent(loss={}, epochs=1, learning_rate=0.03))

    main(Own)
"""
DRAW = """
    import numpy as np
    from fwba_jax.distributions import Sampler
    from sims import Sweep, grid, main
    {}

    class Own(Sweep):
        def points(self):
            return grid(n=60, distribution=Sampler(draw, test_rows=2000), rule="naive-bayes")

    main(Own)
"""
APART = """
    def draw(rng, n):
        y = rng.random(n) < 0.5
        return rng.normal(size=(n, 2)) + {} * y[:, None], y
"""


@pytest.mark.parametrize("loss", ["sf", "lambda margin: sf(margin)"])
def test_a_librarys_function_of_the_same_name_gives_new_runs_and_a_new_prediction(tmp_path, loss):
    normal = run_script(LOSS.format(loss), tmp_path, "--seeds 4 --slow-theory").iloc[0]
    edited = LOSS.format(loss).replace("norm", "cauchy")
    cauchy = run_script(edited, tmp_path, "--seeds 4 --slow-theory").iloc[0]
    rule = Descent(loss=jax_cauchy.sf, epochs=1, learning_rate=0.03)
    data = theory.synthetic(weak=64)
    assert cauchy.bias == pytest.approx(simulate(data, 100, rule=rule, seeds=4).bias.mean())
    assert cauchy.predicted_bias == pytest.approx(rule.predict(data, 100).bias)
    assert min(abs(cauchy[name] - normal[name]) for name in ("bias", "predicted_bias")) > 1e-3


def test_upgrading_what_a_users_installed_package_imports_gives_the_new_result(
    tmp_path, monkeypatch
):
    (installed := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (installed / "lab.py").write_text("import gap\n" + textwrap.dedent(APART.format("gap.SIZE")))
    accuracies = []
    for size in (0, 9):
        (installed / "gap.py").write_text(f"SIZE = {size}")
        for module in ("lab", "gap"):
            sys.modules.pop(module, None)
        accuracies.append(run_script(DRAW.format("from lab import draw"), tmp_path).accuracy[0])
    assert accuracies == pytest.approx([0.5, 1], abs=0.05)


def test_a_file_that_is_read_in_any_way_gives_the_new_result(tmp_path):
    script = DRAW.format("import linecache" + APART.format("float(linecache.getline('gap', 1))"))
    accuracies = []
    for size in (0, 9):
        (tmp_path / "gap").write_text(f"{size}\n")
        linecache.clearcache()
        accuracies.append(run_script(script, tmp_path).accuracy[0])
    assert accuracies == pytest.approx([0.5, 1], abs=0.05)


def test_a_script_may_use_numpys_global_generator(tmp_path):
    script = DRAW.format("from numpy.random import choice" + APART.format("choice([9])"))
    assert run_script(script, tmp_path).accuracy[0] == pytest.approx(1, abs=0.01)


def test_an_experiment_of_the_users_own_jobs(tmp_path, caplog):
    script = """
        import pandas as pd
        from sims import Experiment, Job, grid, main

        class Own(Experiment):
            size: tuple[int, ...] = (1,)

            def points(self):
                return grid(size=self.size)

            def jobs(self, points):
                return [Job([cell], self.work, 4) for cell in points]

            def work(self, seed, runs):
                return pd.DataFrame({"run": runs, "bias": 0.25, "accuracy": 0.5})

        main(Own)
    """
    assert run_script(script, tmp_path).bias[0] == 0.25
    edited = script.replace("0.25", "0.125")
    assert run_script(edited, tmp_path).bias[0] == 0.125
    assert "already holds" not in caplog.text
    assert (
        run_script(edited, tmp_path, "--seeds 4 --size 0 1 --resume").bias.tolist() == [0.125] * 2
    )
    assert "already holds 4 runs" in caplog.text


def test_chunks_of_another_folder_are_not_used(tmp_path):
    flags = "--n 30 --weak 16"
    expected = run(AsymmetrySweep, f"{flags} --seeds 8", tmp_path / "whole")
    run(AsymmetrySweep, f"{flags} --seeds 2", tmp_path / "own")
    for number, other in enumerate(["--origin 2", "--seed 1"]):
        run(AsymmetrySweep, f"{flags} {other} --seeds 8", tmp_path / str(number))
        shutil.copy(*saved_chunks(tmp_path / str(number)), tmp_path / "own/chunks")
    pd.testing.assert_frame_equal(
        run(AsymmetrySweep, f"{flags} --seeds 8", tmp_path / "own"), expected
    )


def test_a_new_version_of_a_method_is_run_again(tmp_path, monkeypatch, caplog):
    flags = "--n 30 --weak 16 --mitigation none parity --seeds 2"
    run(AsymmetrySweep, flags, tmp_path)
    monkeypatch.setattr(type(MITIGATIONS["parity"]), "version", 99, raising=False)
    run(AsymmetrySweep, flags, tmp_path)
    assert "holds 2 runs that were made with other settings, code or versions" in caplog.text


@pytest.mark.parametrize("flag", ["tuple[int, ...] = ()", "float = 0.5"])
def test_a_new_flag_does_not_orphan_a_folder(copy, computed, flag):
    run_script(
        SCRIPT.replace('name = "own"', f'name = "own"\n        extra: {flag}'),
        copy,
        "--seeds 4 --resume",
    )
    assert (len(list(copy.glob("results/*"))), computed) == (1, [])


def test_only_a_list_of_an_axis_values_extends_a_folder(tmp_path, monkeypatch):
    class Own(Sweep):
        sizes: tuple[int, ...] = (30,)
        layers: tuple[int, ...] = (8,)

        def points(self):
            return grid(n=self.sizes, weak=16, prior=sum(self.layers) / 20)

    monkeypatch.chdir(tmp_path)
    for flags, folders in [("", 1), ("--sizes 20 30", 1), ("--sizes 20 30 --layers 8 4", 2)]:
        sims.main(Own, f"{flags} --seeds 2".split())
        assert len([*tmp_path.glob("results/*")]) == folders


def sweep_of(points, **members):
    members |= {"name": "own", "points": lambda self: points}
    return dataclass(frozen=True)(type("Own", (Sweep,), members | {"__module__": __name__}))


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (grid(n=30, orgin=(0, 1)), "Did you mean 'origin'"),
        (grid(n=30, learning_rat=0.1), "Did you mean 'learning_rate'"),
        (grid(n=30, Weak=16), "Did you mean 'weak'"),
        (grid(n=30, shift=(0, 1)), "'shift' changes nothing"),
        (grid(n=30, rule="lbfgs", epochs=(1, 5)), "'epochs' changes nothing"),
        (grid(n=30, rule=SGDClassifier(), alpha=10.0), "not applied to a scikit-learn"),
        ({"n": 30}, "list of dicts"),
        (grid(rows=30), "needs the axis 'n'"),
        ([], "has no points"),
    ],
)
def test_an_axis_that_changes_nothing_is_refused(capsys, points, message):
    assert message in refusal(capsys, sims.main, sweep_of(points), ["--dry-run"])


def test_a_method_that_calls_super_does_not_excuse_an_axis(capsys):
    class Own(Sweep):
        def points(self):
            return grid(n=30, size=(8, 64))

        def remarks(self, summary):
            size = 1
            return super().remarks(summary) * size

    assert "'size' changes nothing" in refusal(capsys, sims.main, Own, ["--dry-run"])


def test_our_digests_of_the_data_do_not_vouch_for_a_users_file(tmp_path, monkeypatch):
    (tmp_path / "shifted.py").write_text(
        "import dataclasses, numpy\n"
        "def fix(train, X, y):\n"
        "    return dataclasses.replace(train(X, y), intercept=numpy.load('by.npy'))\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--dataset breast-cancer --n 30 --rule naive-bayes --mitigation shifted:fix --seeds 2"
    for by in (-1e9, 1e9):
        np.save("by.npy", by)
        assert np.sign(run(AsymmetrySweep, flags, tmp_path / "out").bias[0]) == np.sign(by)


def test_an_axis_that_the_users_data_ignores_is_refused(capsys):
    kind = sweep_of(
        grid(n=30, prior=(0.3, 0.7)), distribution=lambda self, point: theory.synthetic()
    )
    assert "'prior' changes nothing" in refusal(capsys, sims.main, kind, ["--dry-run"])


def test_axes_that_the_user_reads_and_labels_are_accepted(capsys):
    def rule_at(self, point):
        return Descent(learning_rate=lambda t: point["step"] / (1 + t))

    points = [
        {"n": 30, "distribution": str(w), "weak": w, "step": f / 4} for w in (4, 8) for f in (1, 2)
    ]
    sims.main(sweep_of(points, rule_at=rule_at), ["--dry-run"])
    assert "4 cells" in capsys.readouterr().out


def test_an_axis_that_only_the_users_annotate_reads_is_accepted(capsys):
    def annotate(self, summary, runs):
        return summary.eval("over = bias > level")

    sims.main(sweep_of(grid(n=30, level=(0.1, 0.2)), annotate=annotate), ["--dry-run"])
    assert "2 cells" in capsys.readouterr().out


def test_an_axis_that_chooses_between_functions_is_accepted(capsys):
    def rule_at(self, point):
        steep = point.get("kind") == "steep"
        return Descent(learning_rate=(lambda t: 1 / (1 + t)) if steep else (lambda t: 0.1 + 0 * t))

    sims.main(sweep_of(grid(n=30, kind=("flat", "steep")), rule_at=rule_at), ["--dry-run"])
    assert "2 cells" in capsys.readouterr().out


def test_a_users_refusal_is_a_message_and_a_fault_keeps_its_traceback(capsys, monkeypatch):
    def refuse(*_, **__):
        raise ValueError("--size must be even.")

    kind = sweep_of(grid(n=30))
    with monkeypatch.context() as patch:
        patch.setattr(kind, "points", refuse)
        assert refusal(capsys, sims.main, kind, []) == "error: --size must be even.\n"
    monkeypatch.setattr("fwba_jax.plan", refuse)
    for each in (kind, AsymmetrySweep):
        with pytest.raises(ValueError, match="even"):
            sims.main(each, ["--dry-run"])


def test_a_digest_tells_apart_what_resume_must_not_confuse(monkeypatch):
    def rule(default):
        @dataclass(frozen=True)
        class Own(Rule):
            lean: float = field(default=default, compare=default < 2)

        return Own()

    assert len({identify(rule(default)).digest for default in range(4)}) == 4
    lambdas = [lambda m: m + 1, lambda m: m + 2, lambda m: m - 1, lambda m: m + 1]
    first, *others, same = (identify(each).digest for each in lambdas)
    assert (first == same, first in others) == (True, False)

    script, digests = {"__name__": "__main__"}, set()
    exec("def draw(): pass", script)
    for name in ("one.py", "two.py"):
        monkeypatch.setattr(sys, "argv", [name])
        digests.add(identify(script["draw"]).digest)
    assert len(digests) == 2


WEIGHTED = """
    import numpy as np
    from sklearn.linear_model import RidgeClassifier
    from fwba_jax.distributions import Resampled
    from sims import Sweep, grid, main

    X = np.random.default_rng(0).normal(size=(400, 2))

    class Own(Sweep):
        def points(self):
            data = Resampled(X, np.repeat({}, 200))
            return grid(n=50, distribution=data, rule=RidgeClassifier(class_weight=dict(b=9)))

    main(Own)
"""


def test_renaming_the_classes_under_a_class_weight_gives_new_runs(tmp_path):
    last, first = (run_script(WEIGHTED.format([*two]), tmp_path).bias[0] for two in ("ab", "bc"))
    assert last > 0.3 > -0.3 > first


def test_a_number_is_not_the_list_of_an_axis_of_nearly_its_name():
    grid = pd.DataFrame({"step": [1, 2]})
    assert (lists_an_axis("steps", [1, 2], grid), lists_an_axis("steps", 5, grid)) == (True, False)


def test_folders_whose_jobs_return_no_cell_column_are_joined(tmp_path):
    script = """
        import pandas as pd
        from sims import Experiment, Job, grid, main

        class Own(Experiment):
            def points(self):
                return grid(n=(5, 50))

            def jobs(self, points):
                return [Job([cell], self.work) for cell in points]

            def work(self, seed, runs):
                return pd.DataFrame({"run": runs, "bias": seed / 2, "accuracy": 0.5})

        main(Own)
    """
    for seed in (0, 1):
        run_script(script, tmp_path, f"--seeds 2 --seed {seed} --out {seed} --resume")
    summary = sims.load(tmp_path / "0", tmp_path / "1").summary
    assert summary[["n", "seeds", "bias"]].to_numpy().tolist() == [[5, 4, 0.25], [50, 4, 0.25]]
