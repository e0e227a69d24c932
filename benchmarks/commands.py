"""The main command, checkpoints and the experts search: python -m benchmarks.commands."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fwba_jax
import theory
from benchmarks import _released
from benchmarks._measure import Usage, best_of, in_new_process
from fwba_jax._correction.linear_experts import expert_mask


def default_sweep(scratch: Path) -> None:
    """Ours and the first release's take turns, three times."""
    sources = {"now": Path(__file__).parents[1], "then": _released.unpack(scratch / "released")}

    def sweep(source: str, turn: int, seeds: int = 256) -> Usage:
        # Only the compilations start cold: the fonts that matplotlib has found stay where they are.
        return in_new_process(
            *(
                "-P",
                "-m",
                "sims.asymmetry_sweep",
                "--seeds",
                seeds,
                "--out",
                tempfile.mkdtemp(dir=scratch),
            ),
            PYTHONPATH=str(sources[source]),
            JAX_COMPILATION_CACHE_DIR=str(scratch / f"{source}-{turn}"),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )

    for name in ("cold", "compilations cached"):
        usages = [[sweep(source, turn)[:2] for source in sources] for turn in range(3)]
        (now, memory), (then, _) = np.median(usages, axis=0)
        print(
            f"Default sweep, {name}: {now:.1f} s and {memory:.2f} GB; {then:.1f} s at "
            f"{_released.COMMIT}, which draws no theory; ratio {now / then:.2f}"
        )
    usage = sweep("now", 0, 2560)
    print(f"With ten times the seeds: {usage.seconds:.1f} s and {usage.gigabytes:.2f} GB")


def real_data(scratch: Path) -> None:
    """Once each, with no compilation cached. It takes minutes, and needs the data sets."""
    now, then = (
        in_new_process(
            *("-P", "-m", "sims.real_data", "--out", tempfile.mkdtemp(dir=scratch)),
            PYTHONPATH=str(source),
            JAX_ENABLE_COMPILATION_CACHE="false",
        ).seconds
        for source in (Path(__file__).parents[1], scratch / "released")
    )
    print(f"sims.real_data: {now:.0f} s, {then / now:.1f} times as fast as at {_released.COMMIT}")


def checkpoints() -> None:
    for n, weak, seeds in ((100, 256, 8192), (100, 64, 8192), (500, 256, 1024), (1000, 1000, 256)):
        run = partial(fwba_jax.simulate, theory.synthetic(weak=weak), n, seeds=seeds)
        steps = np.linspace(n // 10, 5 * n, 50).astype(int)
        none, fifty = (best_of(4, partial(run, save_at=each)) for each in (None, steps))
        print(f"50 checkpoints at n = {n}, {weak} weak features: {fifty / none:.2f} times none")


def experts() -> None:
    rng = np.random.default_rng(0)
    X, y, coef = rng.random((200, 20_000)), rng.random(200) < 0.5, rng.normal(size=(1, 20_000))
    seconds = best_of(3, lambda: expert_mask(coef, np.zeros(1), X, y))
    print(f"Experts on 200 rows of 20,000 features: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        default_sweep(Path(folder))
        real_data(Path(folder))
    checkpoints()
    experts()
