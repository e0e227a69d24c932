import numpy as np

import theory
from fwba_jax.distributions import Correlated, Rectified
from fwba_jax.rules import Descent
from sims import Sweep, grid, main

MEANS = np.array([[0, 0], [1, 0.5], [0, 1], [1, 1.5]])
GROUPS = theory.Mixture(
    [0.3, 0.2, 0.1, 0.4], [2, 6], MEANS, np.ones((4, 2)), labels=[0, 1, 0, 1], groups=[*"aabb"]
)
THREE = theory.Mixture([0.5, 0.3, 0.2], [2, 6], MEANS[:3], np.ones((3, 2)))
COVARYING = Correlated(theory.synthetic(weak=2), covariance=0.5 + 0.5 * np.eye(4))


class Mixtures(Sweep):
    name = "mixtures"

    def points(self):
        data = GROUPS, THREE, Rectified(THREE), COVARYING
        return grid(distribution=data, n=40, rule=("lbfgs", Descent(learning_rate=0.01)))


if __name__ == "__main__":
    main(Mixtures)
