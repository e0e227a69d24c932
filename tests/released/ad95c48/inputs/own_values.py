import theory
from fwba_jax.distributions import Correlated, LabelNoise, Poisson
from fwba_jax.rules import Descent, Ridge
from sims import Sweep, grid, main


class OwnValues(Sweep):
    name = "own_values"

    def points(self):
        return grid(
            distribution=(
                Correlated(theory.synthetic(weak=6), 0.3, factors=2),
                LabelNoise(Poisson([(8, 0.5, 1.0)], prior=0.4), (0.1, 0.2)),
            ),
            n=30,
            rule=(Descent(learning_rate=0.001), Ridge(lam=3)),
        )


if __name__ == "__main__":
    main(OwnValues)
