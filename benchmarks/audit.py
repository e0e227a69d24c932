"""How the audit scales with the rows and the classes: python -m benchmarks.audit."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import SGDClassifier

import fwba_jax
from benchmarks._measure import in_new_process, timed

FEATURES, NONZERO = 50_000, 100
_COMMAND = "from fwba_jax._cli import main; main()"


def predictions(rows: int, scratch: Path) -> None:
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.4
    guess = y ^ (rng.random(rows) < 0.2)
    table = pd.DataFrame({"y": y, "guess": guess}).map({False: "no", True: "yes"}.get)
    table["group"] = rng.choice(list("abcde"), rows)
    table.to_csv(scratch / "rows.csv", index=False)
    seconds, _ = timed(lambda: fwba_jax.audit_predictions(table.y, table.guess, groups=table.group))
    flags = ("--target", "y", "--predictions", "guess", "--group", "group")
    whole = in_new_process("-c", _COMMAND, "audit", scratch / "rows.csv", *flags)
    print(f"{rows:,} predictions: {seconds:.2f} s in Python, {whole.seconds:.1f} s as a command")


def scores(rows: int, classes: int, scratch: Path) -> None:
    """A biased model's logits, as a CSV file for two classes and as Parquet for more."""
    rng = np.random.default_rng(0)
    y, logits = rng.integers(classes, size=rows), rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), y] += np.log(classes) / 3 + 1.2
    logits += np.linspace(0, 1.4, classes, dtype=np.float32)
    table = pd.DataFrame(2 * logits).add_prefix("p_").assign(y=y)
    path = scratch / ("scores.csv" if classes == 2 else "scores.parquet")
    (table.to_csv if classes == 2 else table.to_parquet)(path, index=False)
    used = in_new_process("-c", _COMMAND, "audit", path, "--target", "y", "--scores", "p_*")
    print(f"{rows:,} rows of {classes:,} scores: {used.seconds:.1f} s, {used.gigabytes:.2f} GB")


def starting_up(scratch: Path) -> None:
    (scratch / "few.csv").write_text("y,guess\n" + "0,0\n0,1\n1,1\n1,1\n" * 100)
    flags = "audit", scratch / "few.csv", "--target", "y", "--predictions", "guess"
    ratios = [
        in_new_process("-c", _COMMAND, *flags).seconds
        / in_new_process("-c", "import pandas, scipy.special").seconds
        for _ in range(7)
    ]
    print(f"400 predictions take {np.median(ratios):.2f} times importing pandas and scipy.special")


def word_counts(rows: int, seed: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Each row has a word from each of 100 blocks; class 1 leans to the first half of a block."""
    rng, block = np.random.default_rng(seed), FEATURES // NONZERO
    y = rng.random(rows) < 0.5
    place = rng.random((rows, NONZERO), np.float32) ** np.where(y, 1.25, 1).astype("f4")[:, None]
    columns = (place * (block - 1)).astype(np.int32) + block * np.arange(NONZERO, dtype=np.int32)
    starts = np.arange(0, columns.size + 1, NONZERO, dtype=np.int32)
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (rows, FEATURES)), y


def sparse_model(rows: int) -> None:
    train, held_out = word_counts(rows, 0), word_counts(rows, 1)
    model = SGDClassifier(loss="log_loss", max_iter=5, tol=None, random_state=0).fit(*train)
    print(f"{timed(lambda: fwba_jax.audit(model, *held_out, train=train))[0]:.1f} s", end="")


if __name__ == "__main__":
    if sys.argv[1:]:  # in a process of its own, so that its peak memory is its own
        sparse_model(int(sys.argv[1]))
    else:
        for rows in (10_000, 100_000):
            usage = in_new_process("-m", "benchmarks.audit", rows)
            print(f"{rows:,} sparse rows, with all fixes: {usage.output}, {usage.gigabytes:.2f} GB")
        with tempfile.TemporaryDirectory() as folder:
            starting_up(Path(folder))
            for rows in (100_000, 1_000_000):
                predictions(rows, Path(folder))
            for rows, classes in ((100_000, 2), (50_000, 100), (50_000, 1000)):
                scores(rows, classes, Path(folder))
