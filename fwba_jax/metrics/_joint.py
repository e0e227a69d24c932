"""Amplification between groups and classes, computed from counts of coded rows."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Coded

MAX_PAIRS = 100_000
METRICS = ("zhao", "a_to_t", "t_to_a")
Counts = Int[np.ndarray, "groups classes"]


def check_pairs(groups: int, classes: int) -> None:
    if groups * classes > MAX_PAIRS:
        raise Mistake(
            f"There are {groups:,} groups and {classes:,} classes; the limit is "
            f"{MAX_PAIRS:,} pairs. Is the group an identifier or a measurement?"
        )


def training_counts(groups: np.ndarray, labels: np.ndarray, shape: tuple[int, int]) -> Counts:
    """From the training rows' codes, in which -1 is a group or class that is not audited."""
    known = (groups >= 0) & (labels >= 0)
    if not known.any():
        raise Mistake("No training row has a group and a class that the audited rows have.")
    cells = np.ravel_multi_index((groups[known], labels[known]), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


class Joint:
    """How often each (group, class, predicted group, predicted class) occurs.

    Resampling these counts is the bootstrap, at a cost that does not grow with the rows. `links`
    are the training rows' counts, which then say which group goes with which class.
    """

    def __init__(
        self,
        truth: Coded,
        guess: Coded,
        groups: Coded,
        guessed_groups: Coded | None = None,
        *,
        weight: np.ndarray | None = None,
        links: Counts | None = None,
    ) -> None:
        self.shape, self.links = (len(groups.names), len(truth.names)), links
        check_pairs(*self.shape)
        self.predicts_groups = guessed_groups is not None
        parts = (groups, truth, guessed_groups or groups, guess)
        # Kinds of row are numbered as they first appear, so that no name affects the resamples.
        kind, kinds = pd.factorize(np.ravel_multi_index([p.codes for p in parts], self.shape * 2))
        weight = np.ones(len(kind)) if weight is None else weight
        self.counts, self._codes = (
            np.bincount(kind, weight),
            np.unravel_index(kinds, self.shape * 2),
        )
        # Each kind is resampled as so many equal rows of this weight, which has its variance.
        self._unit = np.bincount(kind, weight**2) / self.counts

    def metrics(self, counts: np.ndarray) -> tuple[float, float, float]:
        """Zhao et al.'s metric, A to T and T to A, over the groups and classes that have rows.

        Each metric is a direction times a change, and chance moves the two together: a group with
        too many of a class looks both linked to it and under-predicted. So a resample takes its
        directions from its mirror image about the data, which cancels that.
        """
        group, label, guessed_group, guess = self._codes

        def table(rows: np.ndarray, columns: np.ndarray, counts: np.ndarray = counts) -> Counts:
            cells = np.bincount(rows * self.shape[1] + columns, counts, np.prod(self.shape))
            return cells.reshape(self.shape)

        true = table(group, label)
        in_group, in_class = true.sum(axis=1, keepdims=True), true.sum(axis=0, keepdims=True)
        present = (in_group > 0) & (in_class > 0)
        groups, classes = np.count_nonzero(in_group), np.count_nonzero(in_class)
        if groups < 2 or classes < 2:
            return np.nan, np.nan, np.nan
        links = table(group, label, 2 * self.counts - counts) if self.links is None else self.links
        # With no division, exact independence has a sign of exactly 0.
        link = np.sign(links * links.sum() - np.outer(links.sum(axis=1), links.sum(axis=0)))
        dominant = present & (links * groups > links.sum(axis=0))
        predicted = table(guessed_group, guess)
        with np.errstate(invalid="ignore", divide="ignore"):
            drift = predicted / predicted.sum(axis=0, keepdims=True) - true / in_class
            a_to_t = link * (table(group, guess) - true) / in_group
            t_to_a = link * (table(guessed_group, label) - true) / in_class
        return (
            float(drift[dominant].sum() / classes),
            float(a_to_t[present].mean()),
            float(t_to_a[present].mean()) if self.predicts_groups else np.nan,
        )

    def bootstrap(self, resamples: int, seed: int) -> pd.DataFrame:
        rng, rows = np.random.default_rng(seed), self.counts / self._unit
        count, chances = max(1, round(rows.sum())), rows / rows.sum()
        draws = pd.DataFrame(
            [self.metrics(self._unit * rng.multinomial(count, chances)) for _ in range(resamples)],
            columns=METRICS,
        )
        value = pd.Series(self.metrics(self.counts), METRICS)
        # An interval that left out many undefined resamples would be too narrow.
        defined = (draws.isna().mean() <= 0.025) & value.notna()
        low, high = draws.quantile(0.025).clip(upper=value), draws.quantile(0.975).clip(lower=value)
        return pd.DataFrame(
            {"value": value, "low": low.where(defined), "high": high.where(defined)}
        )
