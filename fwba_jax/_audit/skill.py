"""Whether the predictions have anything to do with the labels, and with the right ones."""

import numpy as np
import pandas as pd

from fwba_jax._audit.case import Case
from fwba_jax._audit.intervals import effective_rows

_SKILL_Z, _SWAP_Z, _SLIGHT = 2.4, 3.3, 0.18
_MOST_ENTRIES = 4_000_000


def relabeling(case: Case) -> np.ndarray | None:
    """The true class that each predicted one stands for, if that is clearly not always itself."""
    by_labels, *by_scores = _views(case)
    # Scores also speak for classes that are seldom predicted, unless the predictions overrule them.
    follows = case.scores is not None and np.mean(case.scores.argmax(axis=1) == case.guess) > 0.5
    for view in [by_labels, *(by_scores if follows or not by_labels.has_skill else ())]:
        if (meant := view.relabeling()) is not None:
            return meant
    return None


def has_clear_skill(case: Case) -> bool:
    view = _views(case)[-1]
    return bool(view.correlation > max(2 * _SKILL_Z * view.error, _SLIGHT / 3))


def lacks_skill(case: Case) -> bool:
    """Nothing shows any skill, and there are rows enough to rule out all but a slight one."""
    views = _views(case)
    varied = case.scores is not None or case.shares(case.guess).max() < 0.95
    slight = views[-1].correlation + 2 * views[-1].error < _SLIGHT
    return varied and slight and not any(view.has_skill for view in views)


class _View:
    """How strongly each row is put in each class, in standard deviations, against its label."""

    def __init__(self, strength: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> None:
        share = weight / weight.sum()
        strength = strength - share @ strength
        spread = np.sqrt(share @ strength**2)
        self.strength = strength / np.where(spread > 1e-9, spread, np.inf)
        self.truth, self.share = truth, share
        self.prior = np.bincount(truth, share, strength.shape[1])

        # The mean over classes of the correlation with being in it; and its error, were it none.
        self.present = np.flatnonzero(self.prior)
        terms = self.strength / np.sqrt(
            np.where(self.prior > 0, self.prior * (1 - self.prior), np.inf)
        )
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


def _views(case: Case) -> list[_View]:
    """The predicted labels; and the ranks of the scores, if there are any."""
    classes, n = len(case.classes), len(case.truth)
    rows = np.random.default_rng(0).permutation(n)[: max(_MOST_ENTRIES // classes, 1000)]
    if len(np.unique(case.truth[rows])) < 2:
        rows = np.arange(n)
    strengths = [(case.guess[rows, None] == np.arange(classes)).astype(float)]
    if case.scores is not None:
        scores = case.scores[rows]
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T[..., None]
        leads = scores - np.where(scores == best, second, best)
        strengths.append(pd.DataFrame(leads).rank().to_numpy())
    return [_View(strength, case.truth[rows], case.weight[rows]) for strength in strengths]
