"""Test whether a model does better than chance, and whether its labels are swapped."""

import numpy as np
import pandas as pd

from fwba_jax._audit.data import AuditData
from fwba_jax._inputs.labels import effective_rows

_SKILL_Z, _SWAP_Z, _SLIGHT = 2.4, 3.3, 0.18
_MOST_ENTRIES = 4_000_000


class Skill:
    """Tests of whether a model beats chance, and of whether its class labels are swapped."""

    def __init__(self, data: AuditData) -> None:
        self._data, self._found = data, _associations(data)

    def relabeling(self) -> np.ndarray | None:
        """If the labels are clearly swapped, the true class that each predicted one stands for."""
        data, found = self._data, self._found
        # Scores also speak for classes that are seldom predicted, unless predictions overrule them.
        overruled = data.scores is None or np.mean(data.scores.argmax(1) == data.predicted) <= 0.5
        works = bool(found) and found[0].has_skill
        for each in found[:1] if overruled and works else found:
            if (meant := each.relabeling()) is not None:
                gain = (meant[data.predicted] == data.truth) * 1 - (data.predicted == data.truth)
                # A class that is never predicted can make a working model look swapped.
                if not works or data.weight @ gain >= 0:
                    return meant
        return None

    @property
    def is_clear(self) -> bool:
        return any(
            f.correlation > max(2 * _SKILL_Z * f.error, _SLIGHT / 3) for f in self._found[-1:]
        )

    @property
    def is_absent(self) -> bool:
        """Whether the model is no better than guessing, with enough rows to rule out much skill."""
        data, found = self._data, self._found
        varied = data.scores is not None or data.shares(data.predicted).max() < 0.95
        slight = any(each.correlation + 2 * each.error < _SLIGHT for each in found[-1:])
        return varied and slight and not any(each.has_skill for each in found)


class _Association:
    """Measures whether a model beats chance, by correlating its outputs with the true classes.

    `strength` is a [row, class] array of how strongly the model favors each class.
    """

    def __init__(self, strength: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> None:
        share = weight / weight.sum()
        strength = strength - share @ strength
        spread = np.sqrt(share @ strength**2)
        self.strength = strength / np.where(spread > 1e-9, spread, np.inf)
        self.truth, self.share = truth, share
        self.prior = np.bincount(truth, share, strength.shape[1])

        # The correlation is a mean over the classes. Its standard error assumes no skill.
        self.present = np.flatnonzero(self.prior)
        variance = np.where(self.prior > 0, self.prior * (1 - self.prior), np.inf)
        terms = self.strength / np.sqrt(variance)
        terms = (terms - (terms @ self.prior)[:, None]) / len(self.present)
        self.correlation = share @ terms[np.arange(len(truth)), truth]
        self.error = np.sqrt(share**2 @ (terms**2 @ self.prior))
        self.has_skill = self.correlation > _SKILL_Z * self.error

    def relabeling(self) -> np.ndarray | None:
        sums = pd.DataFrame(self.strength * self.share[:, None]).groupby(self.truth).sum()
        means = sums.to_numpy()[:, self.present] / self.prior[self.present, None]
        places = np.arange(len(means))
        if (means.argmax(axis=0) == places).all():
            return None
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        said = linear_sum_assignment(means, maximize=True)[1]
        moved, said = self.present[said != places], self.present[said[said != places]]
        gain = variance = 0.0
        for true, other in zip(moved, said, strict=True):
            rows, gaps = self.truth == true, self.strength[:, other] - self.strength[:, true]
            own = self.share[rows]
            mean = np.average(gaps[rows], weights=own)
            # The larger of its spread in this class and in all rows: a few rows may all agree.
            spread = max(np.average((gaps[rows] - mean) ** 2, weights=own), self.share @ gaps**2)
            gain, variance = gain + mean, variance + spread / effective_rows(own)
        # The best of many relabelings gains something by chance.
        chance = np.sqrt(2 * len(moved) * np.log(len(means) / 2))
        if not gain > (_SWAP_Z + chance) * np.sqrt(variance):
            return None
        meant = np.arange(len(self.prior))
        meant[said] = moved
        return meant


def _associations(data: AuditData) -> list[_Association]:
    """Correlate the true labels with the predicted ones, and with the ranks of any scores."""
    classes, n = len(data.classes), len(data.truth)
    rows, weight = np.random.default_rng(0).permutation(n), data.weight
    if (
        data.units is not None
    ):  # one row stands for each unit, since the tests need independent ones
        rows = rows[np.sort(np.unique(data.units[rows], return_index=True)[1])]
        weight = np.bincount(data.units, weight)[data.units]
    some = rows[: max(_MOST_ENTRIES // classes, 1000)]
    rows = some if np.ptp(data.truth[some]) else rows
    if not np.ptp(data.truth[rows]):
        return []
    strengths = [(data.predicted[rows, None] == np.arange(classes)).astype(float)]
    if data.scores is not None:
        scores = data.scores[rows]
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T[..., None]
        leads = scores - np.where(scores == best, second, best)
        strengths.append(pd.DataFrame(leads).rank().to_numpy())
    return [_Association(strength, data.truth[rows], weight[rows]) for strength in strengths]
