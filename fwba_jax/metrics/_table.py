"""The table P[group, true, predicted] of a classifier's behavior, and what follows from it."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.labels import Coded

Table = Float[np.ndarray, "*batch groups true predicted"]


def read_table(table: Table, group: int | None = None, label: int | None = None) -> dict[str, Any]:
    """Compute a class's bias, share and recall, and the accuracy, from P[group, true, predicted].

    `label` and `group` are indexes. Bias is the predicted share less the true share. With no group
    they are over all rows. With no label they are of class 1; or if there are more than two
    classes, the bias is the total variation, and there is no share or recall.
    """
    with np.errstate(invalid="ignore"):  # NaN for a group or a class with no rows
        joint = table.sum(axis=-3) if group is None else table[..., group, :, :]
        joint = joint if group is None else joint / joint.sum(axis=(-2, -1), keepdims=True)
        # Working from the errors alone keeps very small ones accurate.
        errors = joint * (1 - np.eye(joint.shape[-1]))
        bias, accuracy = errors.sum(axis=-2) - errors.sum(axis=-1), 1 - errors.sum(axis=(-2, -1))
        if label is None and joint.shape[-1] > 2:
            none = np.nan * accuracy
            return {
                "bias": total_variation(bias),
                "accuracy": accuracy,
                "share": none,
                "recall": none,
            }
        label = 1 if label is None else label
        share = joint[..., label, :].sum(axis=-1)
        recall = joint[..., label, label] / share
    return {"bias": bias.take(label, -1), "accuracy": accuracy, "share": share, "recall": recall}


def total_variation(bias: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch"]:
    """The share of predictions that must change for each class to be predicted at its true rate.

    `bias` is each class's predicted share less its true share.

    >>> float(total_variation([0.25, -0.25, 0.0]))
    0.25
    """
    return np.abs(np.asarray(bias)).sum(axis=-1) / 2


# Amplification between groups and classes, computed from counts of coded rows.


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
    """Count the training rows by group and class, leaving out those with a code of -1."""
    known = (groups >= 0) & (labels >= 0)
    if not known.any():
        raise Mistake("No training row has a group and a class that the audited rows have.")
    cells = np.ravel_multi_index((groups[known], labels[known]), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


class Joint:
    """How often each (group, class, predicted group, predicted class) occurs.

    Resampling these counts is the bootstrap, at a cost that does not grow with the rows. `links`,
    the training rows' counts by group and class, decide which pairs count as associated. With
    `units`, a code for each row, whole units are resampled.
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
        units: np.ndarray | None = None,
    ) -> None:
        self.shape, self.links = (len(groups.names), len(truth.names)), links
        check_pairs(*self.shape)
        self.predicts_groups = guessed_groups is not None
        parts = (groups, truth, guessed_groups or groups, guess)
        # Kinds of row are numbered as they first appear, so that no name affects the resamples.
        kind, kinds = pd.factorize(np.ravel_multi_index([p.codes for p in parts], self.shape * 2))
        weight = np.ones(len(kind)) if weight is None else weight
        self.counts = np.bincount(kind, weight)
        self._codes = np.unravel_index(kinds, self.shape * 2)
        if units is None:
            # Resampling each kind as equal rows of this weight gives its total the right variance.
            size = np.bincount(kind, weight**2) / self.counts
            self._draws, self._copies = sparse.diags_array(size).tocsr(), self.counts / size
        else:
            self._draws = sparse.csr_array((weight, (pd.factorize(units)[0], kind)))
            self._copies = np.ones(self._draws.shape[0])

    def metrics(self, counts: Float[np.ndarray, "draws kinds"]) -> Float[np.ndarray, "draws 3"]:
        """Compute three measures of bias amplification for each resample of the `counts`.

        They are Zhao et al.'s, attribute to task (A to T) and task to attribute (T to A), over the
        groups and classes that have rows.

        Each metric is a sign of association times a change in rate, and resampling noise moves
        both together, which would bias the bootstrap. So the signs are taken from the resample
        reflected about the data, 2 * data - resample, which cancels that.
        """
        group, label, guessed_group, guess = self._codes
        size, pairs = np.prod(self.shape), (-2, -1)

        def table(rows: np.ndarray, columns: np.ndarray, counts: np.ndarray = counts) -> Counts:
            cells = rows * self.shape[1] + columns + size * np.arange(len(counts))[:, None]
            totals = np.bincount(cells.ravel(), counts.ravel(), size * len(counts))
            return totals.reshape(-1, *self.shape)

        true, predicted = table(group, label), table(guessed_group, guess)
        links = table(group, label, 2 * self.counts - counts) if self.links is None else self.links
        in_group, in_class = _margins(true)
        present = (in_group > 0) & (in_class > 0)
        groups, classes = ((total > 0).sum(pairs, keepdims=True) for total in (in_group, in_class))
        # With no division, exact independence has a sign of exactly 0.
        link = np.sign(links * links.sum(pairs, keepdims=True) - np.multiply(*_margins(links)))
        dominant = present & (links * groups > _margins(links)[1])
        with np.errstate(invalid="ignore", divide="ignore"):
            zhao = (predicted / _margins(predicted)[1] - true / in_class) / classes
            a_to_t = link * (table(group, guess) - true) / (in_group * groups * classes)
            t_to_a = link * (table(guessed_group, label) - true) / (in_class * groups * classes)
        terms = np.where([dominant, present, present], [zhao, a_to_t, t_to_a], 0)
        defined = (np.minimum(groups, classes)[:, 0] > 1) & [[True, True, self.predicts_groups]]
        return np.where(defined, terms.sum(pairs).T, np.nan)

    def bootstrap(self, resamples: int, seed: int) -> pd.DataFrame:
        """Bootstrap each amplification metric: its `value`, and 95% interval `low` to `high`."""
        rng, rows = np.random.default_rng(seed), self._copies
        count, chances = max(1, round(rows.sum())), rows / rows.sum()
        at_once = 1 + 50_000 // max(len(rows), len(self.counts), self.shape[0] * self.shape[1])
        sizes = np.diff([*range(0, resamples, at_once), resamples])
        resampled = (rng.multinomial(count, chances, size) @ self._draws for size in sizes)
        draws = np.concatenate([self.metrics(counts) for counts in resampled])
        (value,) = self.metrics(self.counts[None])
        # An interval that left out many undefined resamples would be too narrow.
        defined = (np.isnan(draws).mean(axis=0) <= 0.025) & ~np.isnan(value)
        low, high = np.nanquantile(np.where(defined, draws, 0), [0.025, 0.975], axis=0)
        ends = np.where(defined, [np.minimum(low, value), np.maximum(high, value)], np.nan)
        return pd.DataFrame({"value": value, "low": ends[0], "high": ends[1]}, METRICS)


def _margins(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The total of each group and of each class, shaped to broadcast against the table."""
    return table.sum(axis=-1, keepdims=True), table.sum(axis=-2, keepdims=True)
