"""Test whether SGD acts like an L2 penalty, and pruning small weights like an L1 penalty."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

import fwba_jax
import theory
from sims import Job, Sweep, grid, main
from sims._runner.experiment import Described, Point, Share

_DENSE = -1  # an extra cell, not in the results: the unpenalized model at the last epoch
_LAMS = np.geomspace(1e-2, 1e6, 25)


@dataclass(frozen=True)
class ImplicitL2(Sweep):
    """Compare unpenalized SGD with ridge regression, and weight pruning with an L1 penalty.

    The ridge fit nearest to SGD's weights is found at several epochs. The pruned model (an expert)
    keeps its largest weights, as many as the L1 fit has.
    """

    name = figure = "implicit_l2"
    default_seeds = 64
    shown = {"ridge_lam": ".4g", "ridge_bias": ".2%", "cosine": ".3f"} | dict.fromkeys(
        ("kept", "overlap"), ".1%"
    )

    n: int = 200
    """Training rows."""
    weak: int = 256
    """The number of weak (high-variance) features."""
    learning_rate: float | None = 1e-4
    """A constant step. None takes the large steps of the rule sgd, whose weights have an arbitrary
    length, and compares directions only."""
    epochs: tuple[int, ...] = (1, 2, 5, 10, 20, 50, 100, 200, 500)
    """The epochs after which to compare."""
    l1_strength: Annotated[tuple[float, ...], Share()] = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5)
    """The L1 penalties to try, as fractions of the least one that makes every weight zero. They
    are compared with SGD after its last epoch."""

    def points(self) -> list[Point]:
        common = {"n": self.n, "weak": self.weak}
        along = grid(**common, epochs=self.epochs, l1_strength=None)
        return along + grid(**common, epochs=max(self.epochs), l1_strength=self.l1_strength)

    def rule_at(self, point: Point) -> Any:
        penalty = "l1" if point["l1_strength"] else "none"
        return super().rule_at(point | {"learning_rate": self.learning_rate, "penalty": penalty})

    def jobs(self, points: Mapping[int, Point]) -> list[Job]:
        l1 = fwba_jax.mitigations.MITIGATIONS["l1"]
        # The unpenalized fits at all the epochs are checkpoints of one training run.
        data, longest = theory.synthetic(weak=self.weak), max(self.epochs)
        rule = self.rule_at({"epochs": longest, "l1_strength": None})
        cells = {_DENSE: fwba_jax.Cell(data, self.n, rule, step=longest * self.n)}
        for cell, point in points.items():
            if point["l1_strength"]:
                at_strength = replace(l1, strengths=(point["l1_strength"],))  # type: ignore[type-var]
                cells[cell] = fwba_jax.Cell(data, self.n, self.rule_at(point), at_strength)
            else:
                cells[cell] = replace(cells[_DENSE], step=point["epochs"] * self.n)
        (family,) = fwba_jax.plan(cells, weights=True)

        def made_by(cell: int) -> tuple[Any, ...]:
            return self.name, points[cell], self.rule_at(points[cell]), fwba_jax.rules.Ridge(), l1

        work = Described(partial(self._compare, family, points), made_by)
        return [Job(list(points), work, family.batch, family.memory)]

    def _compare(
        self, family: Any, points: Mapping[int, Point], seed: int, runs: range
    ) -> pd.DataFrame:
        from fwba_jax.mitigations import Task
        from fwba_jax.rules import Ridge

        data, rows = theory.synthetic(weak=self.weak), []
        for run, fits in family.run(seed, runs).groupby("run"):
            theta = {fit.cell: _parameters(fit) for fit in fits.itertuples()}
            X, y = fwba_jax.sample(data, self.n, seed=seed, run=run)
            task = Task(Ridge(), X[None], y[None])
            path = np.array([_parameters(task.train(Ridge(lam=lam, lam_b=lam))) for lam in _LAMS])
            for cell, point in points.items():
                if point["l1_strength"]:
                    measures = _against_expert(theta[cell], theta[_DENSE])
                else:
                    measures = _against_ridge(data, theta[cell], path, self.learning_rate is None)
                rows.append({"cell": cell, "run": run} | _performance(data, theta[cell]) | measures)
        return pd.DataFrame(rows)


def _parameters(model: Any) -> np.ndarray:
    return np.append(model.coef, model.intercept).astype(float)


def _performance(data: theory.Gaussians, theta: np.ndarray) -> dict[str, float]:
    return theory.performance(data, theta[:-1], theta[-1])._asdict()


def _against_ridge(
    data: theory.Gaussians, theta: np.ndarray, path: np.ndarray, direction_only: bool
) -> dict[str, float]:
    """Compare the weights `theta` with the nearest ridge fit, by bias and cosine.

    `path` has a ridge fit for each penalty strength; the nearest is interpolated between them.
    """
    if direction_only:
        theta, path = theta / np.linalg.norm(theta), path / np.linalg.norm(path, axis=1)[:, None]
    start, stride = path[:-1], np.diff(path, axis=0)
    along = np.clip(np.vecdot(theta - start, stride) / np.vecdot(stride, stride), 0, 1)
    candidates = start + along[:, None] * stride
    best = np.linalg.norm(candidates - theta, axis=1).argmin()
    nearest = candidates[best]
    return {
        "ridge_bias": _performance(data, nearest)["bias"],
        "ridge_lam": _LAMS[best] * (_LAMS[1] / _LAMS[0]) ** along[best],
        "cosine": nearest @ theta / np.linalg.norm(nearest) / np.linalg.norm(theta),
    }


def _against_expert(sparse: np.ndarray, dense: np.ndarray) -> dict[str, float]:
    """Compare the features that the L1 fit `sparse` keeps with as many of `dense`'s largest."""
    by_l1 = sparse[:-1] != 0
    by_expert = np.argsort(-np.abs(dense[:-1]))[: by_l1.sum()]
    return {"kept": by_l1.mean(), "overlap": by_l1[by_expert].mean() if by_l1.any() else np.nan}


if __name__ == "__main__":
    main(ImplicitL2)
