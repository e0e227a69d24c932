"""How long commands take: python -m benchmarks.commands [PART ...].

The parts are sweep, help, checkpoints and experts, which run by default, and real-data, which takes
minutes and needs the data sets.
"""

import pkgutil
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fwba_jax
import theory
from benchmarks import _released
from benchmarks._measure import Usage, best_of, in_new_process
from fwba_jax._correction.pruning import expert_mask

_ROOT, _TURNS = Path(__file__).parents[1], 7
_python = partial(in_new_process, PYTHONDONTWRITEBYTECODE="")


def default_sweep(scratch: Path) -> None:
    """This source and the release take turns, cold and then warm; times are medians."""
    sources = {"now": _ROOT, "then": _released.unpack(scratch / "released")}

    def sweep(source: str, *flags: object) -> Usage:
        return _python(
            *("-P", "-m", "sims.asymmetry_sweep", "--overwrite", "--out", scratch / source, *flags),
            PYTHONPATH=str(sources[source]),
            JAX_COMPILATION_CACHE_DIR=str(scratch / f"{source}-cache"),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )

    def cold_sweep(source: str) -> Usage:
        shutil.rmtree(scratch / f"{source}-cache", ignore_errors=True)
        return sweep(source)

    for source in sources:
        sweep(source, "--dry-run")  # so that Python has compiled both sources
    _python("-c", "import matplotlib.figure")  # and matplotlib has listed the fonts
    cold = [[*map(cold_sweep, sources)] for _ in range(_TURNS)]
    now, then = _medians(cold)
    print(
        f"Default sweep, cold: {now:.1f} s and {cold[0][0].gigabytes:.2f} GB; "
        f"{then:.1f} s at {_released.COMMIT}; ratio {now / then:.2f}"
    )
    now, then = _medians([[*map(sweep, sources)] for _ in range(_TURNS)])
    print(f"Warm: {now:.1f} s; {then:.1f} s at {_released.COMMIT}; ratio {now / then:.2f}")
    ours, theirs = (pd.read_csv(scratch / source / "summary.csv") for source in sources)
    gaps = (ours.select_dtypes("number") - theirs.select_dtypes("number")).abs().max()
    predicted = gaps.index.str.startswith("predicted_")
    print(
        f"The simulated columns differ by at most {gaps[~predicted].max():.1g}, and the "
        f"predictions by {100 * gaps[predicted].max():.2f} points; "
        f"{ours['predicted_bias'].count()} cells have one, "
        f"and {theirs['predicted_bias'].count()} had."
    )
    usage = sweep("now", "--seeds", 2560)
    print(f"With ten times the seeds: {usage.seconds:.1f} s and {usage.gigabytes:.2f} GB")


def _medians(turns: list[list[Usage]]) -> np.ndarray:
    return np.median([[usage.seconds for usage in turn] for turn in turns], axis=0)


def helps() -> None:
    modules = [module.name for module in pkgutil.iter_modules([str(_ROOT / "sims")])]
    commands = ["figures", *(f"sims.{name}" for name in modules if not name.startswith("_"))]
    seconds = {name: best_of(2, partial(_python, "-m", name, "--help")) for name in commands}
    slowest = max(seconds, key=seconds.__getitem__)
    print(f"The slowest --help of {len(commands)}: {seconds[slowest]:.2f} s, {slowest}")


def real_data(scratch: Path) -> None:
    """Once each, with no compilation cached."""
    now, then = (
        _python(
            *("-P", "-m", "sims.real_data", "--out", tempfile.mkdtemp(dir=scratch)),
            PYTHONPATH=str(source),
            JAX_ENABLE_COMPILATION_CACHE="false",
        ).seconds
        for source in (_ROOT, _released.unpack(scratch / "released"))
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
        parts: dict[str, Callable[[], None]] = {
            "sweep": partial(default_sweep, Path(folder)),
            "help": helps,
            "checkpoints": checkpoints,
            "experts": experts,
            "real-data": partial(real_data, Path(folder)),
        }
        for name in sys.argv[1:] or list(parts)[:-1]:
            parts[name]()
