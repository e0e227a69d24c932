"""A user's script: its saved runs are reused only while they are still what it would compute."""

import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDClassifier

import sims
import theory
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import Descent
from sims import Sweep, grid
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
                *grid(n=30, weak=16, rule=RidgeClassifier(alpha=1.0), mitigation=subset),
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
        ("origin=(0, 1)", "origin=(1, 2)", 3),
        ("learning_rate=steps", "learning_rate=steps, epochs=2", 2),
        ("0.01,", "0.1,", 2),
        ("(1 + t)", "(2 + t)", 2),
        ("alpha=1.0", "alpha=90.0", 3),
        ("X[:20], y[:20]", "X[:25], y[:25]", 3),
        ("[1.0, 2.0]", "[1.0, 0.5]", 3),
    ],
)
def test_an_edit_gives_the_new_result_and_keeps_the_other_cells(copy, caplog, old, new, kept):
    resumed = run_script(SCRIPT.replace(old, new), copy, "--seeds 6")
    assert f"already holds {4 * kept} runs" in caplog.text
    fresh = run_script(SCRIPT.replace(old, new), copy, "--seeds 6 --out fresh")
    pd.testing.assert_frame_equal(resumed, fresh)


LOSS = """
    import jax, jax.numpy as jnp
    from fwba_jax.rules import Descent
    from sims import Sweep, grid, main

    @jax.custom_vjp
    def loss(margin):
        return jnp.logaddexp(0, -margin)

    loss.defvjp(lambda margin: (loss(margin), margin), lambda m, g: (-g * jax.nn.sigmoid(-m),))

    class Own(Sweep):
        def points(self):
            return grid(n=30, weak=16, rule=Descent(loss=loss, epochs=1, learning_rate=0.01))

    main(Own)
"""
WRAPPED = """
    import functools
    from dataclasses import replace
    from sims import Sweep, grid, main

    def shift(train, X, y, by):
        return replace(train(X, y), intercept=by)

    fix = functools.update_wrapper(functools.partial(shift, by=-1e9), shift)

    class Own(Sweep):
        def points(self):
            return grid(n=30, weak=16, rule="lbfgs", mitigation=fix)

    main(Own)
"""
ORDERED = """
    import pandas as pd
    from fwba_jax.distributions import Sampler
    from sims import Sweep, grid, main

    LABELS = pd.Series(pd.Categorical(["a", "b", "b", "b"], categories=["a", "b"]))

    def draw(rng, n):
        return rng.normal(size=(n, 2)), rng.choice(LABELS.cat.codes, n)

    class Own(Sweep):
        def points(self):
            return grid(n=30, distribution=Sampler(draw, test_rows=500), rule="lbfgs")

    main(Own)
"""


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [(LOSS, "-g *", "g *"), (WRAPPED, "-1e9", "1e9"), (ORDERED, '["a", "b"]', '["b", "a"]')],
    ids=["a backward function", "a wrapper", "the order of categories"],
)
def test_a_hidden_edit_gives_the_new_result(tmp_path, caplog, script, old, new):
    before = run_script(script, tmp_path)
    run_script(script, tmp_path)
    assert "already holds 4 runs" in caplog.text
    resumed = run_script(script.replace(old, new), tmp_path)
    assert abs(resumed.bias[0] - before.bias[0]) > 0.01
    assert caplog.text.count("already holds") == 1


def test_adding_a_point_keeps_the_runs_of_the_others(copy, caplog):
    run_script(SCRIPT.replace("grid(n=30, distribution", "grid(n=(20, 30), distribution"), copy)
    assert "already holds 16 runs" in caplog.text


def test_undoing_an_edit_brings_its_runs_back(copy, computed):
    before = run_script(SCRIPT, copy)
    run_script(SCRIPT.replace("0.01,", "0.1,"), copy)
    computed.clear()
    pd.testing.assert_frame_equal(run_script(SCRIPT, copy), before)
    assert computed == []


def test_comments_and_layout_are_no_edit(copy, computed):
    commented = SCRIPT.replace("def steps(t):", "\n    def steps(t):  # falling\n")
    summary = run_script(commented, copy)
    assert computed == []
    assert summary.rule.tolist()[1:] == [
        "Descent(learning_rate=steps)",
        "RidgeClassifier()",
        "lbfgs",
    ]


def test_code_that_reads_a_file_is_never_reused(tmp_path, caplog):
    script = SCRIPT.replace("np.outer(y, MEANS)", "np.outer(y, np.load('means.npy'))")
    accuracies = []
    for means in ([0, 0], [9, 9]):
        np.save(tmp_path / "means.npy", means)
        accuracies.append(run_script(script, tmp_path).accuracy.iloc[-1])
    assert accuracies == pytest.approx([0.5, 1], abs=0.05)
    assert "draw may read files" in caplog.text


def test_an_experiment_of_the_users_own_jobs(tmp_path, caplog):
    script = """
        from dataclasses import dataclass
        import pandas as pd
        from sims import Experiment, Job, grid, main

        @dataclass(frozen=True)
        class Own(Experiment):
            name = "own"

            def points(self):
                return grid(size=1)

            def jobs(self, points):
                return [Job([0], self.work, 4)]

            def work(self, seed, runs):
                return pd.DataFrame({"cell": 0, "run": runs, "bias": 0.25, "accuracy": 0.5})

        main(Own)
    """
    assert [run_script(script, tmp_path).bias[0] for _ in range(2)] == [0.25, 0.25]
    assert caplog.text.count("already holds 4 runs") == 1
    assert run_script(script.replace("0.25", "0.125"), tmp_path).bias[0] == 0.125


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
    assert "holds 2 runs of other points, code or versions" in caplog.text


@pytest.mark.parametrize("flag", ["tuple[int, ...] = ()", "float = 0.5"])
def test_a_new_flag_does_not_orphan_a_folder(copy, computed, flag):
    run_script(SCRIPT.replace('name = "own"', f'name = "own"\n        extra: {flag}'), copy)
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


def test_a_users_refusal_is_a_message_and_a_fault_keeps_its_traceback(capsys, monkeypatch):
    def points(self):
        raise ValueError("--size must be even.")

    def stumble(self):
        return np.ones(2) + np.ones(3)

    kind = sweep_of(grid(n=30))
    monkeypatch.setattr(kind, "points", points)
    assert refusal(capsys, sims.main, kind, []) == "error: --size must be even.\n"
    monkeypatch.setattr(kind, "points", stumble)
    with pytest.raises(ValueError, match="broadcast"):
        sims.main(kind, [])
    monkeypatch.setattr("fwba_jax.plan", lambda *_, **__: points(None))
    with pytest.raises(ValueError, match="even"):
        sims.main(AsymmetrySweep, ["--dry-run"])
