"""The engine beside a scikit-learn loop: python -m benchmarks.engine."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import jax
import numpy as np
from joblib import cpu_count

import fwba_jax
import theory
from benchmarks import _peer, _released
from benchmarks._measure import in_new_process, timed

COUNTS = range(64, 1025, 64)
ROUNDS = 3
_WORKLOADS = """
import timeit, fwba_jax, theory
many, one = [theory.synthetic(weak=w) for w in range(64, 1025, 64)], theory.synthetic(weak=10**5)
for data, n, seeds in (many, 100, 4096), (many, 1000, 256), (one, 100, 8192):
    print(min(timeit.repeat(lambda: fwba_jax.simulate(data, n, seeds=seeds), number=1, repeat=4)))
"""


def engine(n: int, counts: Sequence[int], seeds: int) -> np.ndarray:
    runs = fwba_jax.simulate([theory.synthetic(weak=weak) for weak in counts], n, seeds=seeds)
    return runs[["bias", "accuracy"]].to_numpy().reshape(len(counts), seeds, 2).swapaxes(0, 1)


def compare(name: str, n: int, counts: Sequence[int], seeds: int, peer_seeds: int) -> None:
    """The two take turns, so that a busy moment of the machine does not fall on only one."""
    first, ours = timed(lambda: engine(n, counts, seeds))
    _peer.sweep(n, counts, cpu_count())  # starts its processes
    our_times, peer_times = [], []
    for _ in range(ROUNDS):
        our_times.append(timed(lambda: engine(n, counts, seeds))[0])
        seconds, theirs = timed(lambda: _peer.sweep(n, counts, peer_seeds))
        peer_times.append(seconds * seeds / peer_seeds)
    ratios = np.divide(peer_times, our_times)
    error = np.sqrt(ours.var(axis=0) / seeds + theirs.var(axis=0) / peer_seeds)
    gap = np.abs(ours.mean(axis=0) - theirs.mean(axis=0))
    ours_took, share = median(our_times), f" (from {peer_seeds} seeds)" * (peer_seeds < seeds)
    print(
        f"{name}: engine {ours_took:.2f} s, and {first - ours_took:.1f} s to compile; "
        f"scikit-learn {median(peer_times):.1f} s{share}; "
        f"ratio {median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f}).\n"
        f"   Largest of {gap.size} gaps in mean bias and accuracy: {100 * gap.max():.2f} points, "
        f"{(gap / error).max():.1f} standard errors.",
        flush=True,
    )


def against_the_last_release() -> None:
    """Time the three workloads on this source and on the release's, in turns."""
    with tempfile.TemporaryDirectory() as folder:
        sources = Path(__file__).parents[1], _released.unpack(Path(folder))
        times = [
            [
                in_new_process("-P", "-c", _WORKLOADS, PYTHONPATH=str(s)).output.split()
                for s in sources
            ]
            for _ in range(ROUNDS)
        ]
    now, then = np.array(times, float).swapaxes(0, 1)
    for name, ratios in zip("ABC", (then / now).T, strict=True):
        print(
            f"{name} is {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"times as fast as at {_released.COMMIT}."
        )


def main() -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {cpu_count()} cores")
    compare("A", 100, COUNTS, 4096, 4096)
    compare("B", 1000, COUNTS, 256, 256)
    compare("C", 100, [100_000], 8192, 64)
    runs = [partial(engine, 100, [weak], 8192) for weak in (10**5, 10**7)]
    narrow, wide = np.median([[timed(run)[0] for run in runs] for _ in range(9)], axis=0)
    print(f"C with 10,000,000 weak features takes {wide / narrow:.2f} times as long.")
    against_the_last_release()


if __name__ == "__main__":
    main()
