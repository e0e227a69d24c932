from dataclasses import replace

from sklearn.linear_model import RidgeClassifier

from fwba_jax.distributions import Sampler
from sims import Sweep, grid, main


def draw(rng, n):
    y = rng.random(n) < 0.5
    return rng.normal(0.5 * y[:, None], 1, (n, 6)), y


def midway(train, X, y):
    model = train(X, y)
    return replace(model, intercept=-model.coef @ (X[y].mean(0) + X[~y].mean(0)) / 2)


class OwnCode(Sweep):
    name = "own_code"

    def points(self):
        return grid(
            distribution=Sampler(draw, test_rows=2000),
            n=30,
            rule=("lbfgs", RidgeClassifier()),
            mitigation=("none", midway),
        )


if __name__ == "__main__":
    main(OwnCode)
