"""Test whether a model does better than chance, and whether its labels are swapped."""

import numpy as np
import pandas as pd

from fwba_jax._audit.data import AuditData
from fwba_jax._inputs.weights import effective_rows

_SKILL_Z, _SWAP_Z, _SLIGHT = 2.4, 3.3, 0.18
_MOST_ENTRIES = 4_000_000


def relabeling(data: AuditData) -> np.ndarray | None:
    """If the labels are clearly swapped, the true class that each predicted class stands for."""
    by_labels, *by_scores = _associations(data)
    # Scores also speak for classes that are seldom predicted, unless the predictions overrule them.
    follows = data.scores is not None and np.mean(data.scores.argmax(1) == data.predicted) > 0.5
    for each in [by_labels, *(by_scores if follows or not by_labels.has_skill else ())]:
        if (meant := each.relabeling()) is not None:
            return meant
    return None


def has_clear_skill(data: AuditData) -> bool:
    found = _associations(data)[-1]
    return bool(found.correlation > max(2 * _SKILL_Z * found.error, _SLIGHT / 3))


def lacks_skill(data: AuditData) -> bool:
    """Whether the model shows no skill, on rows enough to rule out all but a slight one."""
    found = _associations(data)
    varied = data.scores is not None or data.shares(data.predicted).max() < 0.95
    slight = found[-1].correlation + 2 * found[-1].error < _SLIGHT
    return varied and slight and not any(each.has_skill for each in found)


class _Association:
    """The correlation between the true labels and `strength`, a model's vote by row and class."""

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
    """The true labels' association with the predicted ones, and with the ranks of any scores."""
    classes, n = len(data.classes), len(data.truth)
    rows = np.random.default_rng(0).permutation(n)[: max(_MOST_ENTRIES // classes, 1000)]
    if len(np.unique(data.truth[rows])) < 2:
        rows = np.arange(n)
    strengths = [(data.predicted[rows, None] == np.arange(classes)).astype(float)]
    if data.scores is not None:
        scores = data.scores[rows]
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T[..., None]
        leads = scores - np.where(scores == best, second, best)
        strengths.append(pd.DataFrame(leads).rank().to_numpy())
    return [_Association(strength, data.truth[rows], data.weight[rows]) for strength in strengths]
