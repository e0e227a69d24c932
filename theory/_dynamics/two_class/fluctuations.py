"""Run-to-run fluctuations of the two classes' mean margins.

They matter when both classes are far from the origin or the intercept learns fast. They are taken
to be normal, follow a weight's linear equations, and add to the variance of every row's score.
"""

from typing import NamedTuple

import numpy as np

from theory._distribution import SIGNS, Floats
from theory._dynamics.two_class.weights import Kinds


class Outcome(NamedTuple):
    covariance: Floats
    step: Floats  # the matrices `kept` and `gain` of a weight's outcome, side by side
    axes: Floats  # with `added`, the covariance that the slice's own noise leaves, before `gain`
    added: Floats


class Fluctuations:
    """Tracks how the two classes' mean margins vary between training runs, as a covariance.

    It is advanced as `Weights` is. An axis over time holds both classes, at index 2t + y.
    """

    def __init__(self, kinds: Kinds, intercept_rate: float, moments: int) -> None:
        cells, self._overlaps = len(kinds.counts), kinds.overlaps
        # How far a unit step on a row of each class moves each class's mean margin.
        self.lever = kinds.overlaps.sum(axis=1) + intercept_rate * np.outer(SIGNS, SIGNS)
        self._shares = np.einsum("ckyy->ck", kinds.overlaps)
        self._shares = self._shares / (np.einsum("cyy->c", self.lever)[:, None] + 1e-300)
        self._response, self._noise = np.zeros((2, cells, 2 * moments, 2 * moments))
        self._scatter = np.zeros((cells, 2, 2 * moments))

    def of_scores(self, now: int) -> tuple[Floats, Floats]:
        shape, upto = (len(self.lever), 2, -1, 2), slice(2 * now + 2)
        response = self._response[:, 2 * now : 2 * now + 2, upto].reshape(shape)
        covariance = np.einsum("cyty->cyt", self._scatter[..., upto].reshape(shape))
        return covariance, np.einsum("cytz,czy->cyt", response, self.lever)

    def begin(
        self, now: int, curvature: Floats, memory: Floats, pushes: Floats, noise: Floats
    ) -> None:
        """Record an interval of SGD steps' gradient noise, to update the margins' covariance.

        `pushes[t, c, y, z]` is its covariance with interval t, for distribution c and classes y, z.
        """
        self._now, here, upto = now, slice(2 * now, 2 * now + 2), slice(2 * now + 2)
        shape = (len(self.lever), 2, -1)
        line = self._as_margins(pushes, np.moveaxis(noise, -1, 0)).transpose(1, 2, 0, 3)
        self._noise[:, here, upto] = line.reshape(shape)
        self._noise[:, upto, here] = line.reshape(shape).mT
        drag = self.lever[:, :, None] * curvature.mT[:, None]
        drag += np.eye(2)[:, None] * (self._shares[:, None] @ memory)[..., None]
        recoil = -drag.reshape(shape) @ self._response[:, upto, upto]
        recoil[..., here] = np.eye(2)
        self._past = np.concatenate([self._response[:, here, upto], recoil], axis=1)
        self._moments = self._past @ self._noise[:, upto, upto] @ self._past.mT

    def outcome(self, curvature: Floats, decay: Floats, pushes: Floats, noise: Floats) -> Outcome:
        """The mean margins' covariance between runs at the end of the present interval of steps."""
        root = np.maximum(curvature, 0)
        root = np.sqrt(root + 1e-8 * root.sum(axis=-1, keepdims=True) + 1e-100)[..., None]
        # One distribution's overflow must not make LAPACK fail for those solved beside it.
        rates, axes = np.linalg.eigh(np.nan_to_num(root * self.lever * root.mT, posinf=0, neginf=0))
        rates = np.maximum(rates + np.vecdot(decay, self._shares)[..., None], 1e-12)[..., None, :]
        out, into = axes / root, (axes * root).mT
        gain, both = -np.expm1(-rates) / rates, rates + rates.mT
        added = into @ self._as_margins(pushes, noise) @ into.mT * (-np.expm1(-both) / both)
        step = np.concatenate([out * np.exp(-rates) @ into, out * gain @ into], axis=-1)
        covariance = step @ self._moments @ step.mT + out @ added @ out.mT
        return Outcome(covariance, step, out / gain, added)

    def end(self, outcome: Outcome) -> None:
        stop = 2 * self._now + 2
        here, upto = slice(stop - 2, stop), slice(stop)
        following = slice(stop, stop + 2)
        covariance, step, axes, added = (part[0] for part in outcome)
        self._noise[:, here, here] = axes @ added @ axes.mT
        self._response[:, following, upto] = after = step @ self._past
        spread = after @ self._noise[:, upto, upto]
        self._scatter[..., upto] = spread @ self._response[:, upto, upto].mT
        self._scatter[..., following] = covariance

    def _as_margins(self, pushes: Floats, noise: Floats) -> Floats:
        """Convert the covariances of gradient noise into the covariance of the mean margins."""
        return self.lever @ pushes @ self.lever + np.einsum("ick,ckyz->icyz", noise, self._overlaps)
