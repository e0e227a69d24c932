"""How right the two-class ridge and one-pass predictions are: python -m benchmarks.predictions."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import fwba_jax
import theory
from fwba_jax.rules import RULES, Rule

RUNS = 500
SIZES = (
    (100, 16),
    (100, 64),
    (100, 256),
    (100, 1000),
    (300, 128),
    (1000, 16),
    (1000, 256),
    (1000, 1000),
)
# The prior, the opposed features as a share of the weak ones, and the origin.
SHAPES = ((0.3, 0, 0), (0.8, 0, 0), (0.5, 0.25, 0), (0.65, 0, 0.5), (0.8, 0.5, 1), (0.3, 0, 2))


def gaps(rule: Rule, margin: float) -> pd.DataFrame:
    """Predicted less simulated bias at each point, and the allowance: `margin` and three errors."""
    rows = []
    for n, weak in SIZES:
        points = [
            {"weak": weak, "weak_opposed": int(share * weak), "prior": prior, "origin": origin}
            for prior, share, origin in SHAPES
        ]
        grid = [theory.synthetic(**point) for point in points]  # type: ignore[arg-type]
        runs = fwba_jax.simulate(grid, n, rule=rule, seeds=RUNS).groupby("distribution")["bias"]
        for point, data, (_, bias) in zip(points, grid, runs, strict=True):
            gap = rule.predict(data, n).bias - bias.mean()
            rows.append({"n": n, **point, "gap": 100 * gap, "allowed": margin + 300 * bias.sem()})
    return pd.DataFrame(rows)


def unequal_variances() -> None:
    """The ridge prediction beside scikit-learn's converged fit, with a free intercept."""
    found = []
    for n, weak in ((100, 64), (100, 1000), (400, 300)):
        for variances, prior, origin in (((5, 20), 0.5, 0), ((20, 5), 0.7, 1), ((3, 30), 0.3, 2)):
            group = theory.Group(weak, 0, 1, variances[0], variance1=variances[1])
            data, biases = theory.Gaussians([group], prior).shifted(origin), []
            for run in range(200):
                X, y = fwba_jax.sample(data, n, run=run)
                fit = LogisticRegression(solver="newton-cg", tol=1e-8).fit(X.astype(float), y)
                biases.append(theory.performance(data, fit.coef_[0], fit.intercept_[0]).bias)
            gap = theory.predict_ridge(data, n).bias - np.mean(biases)
            found.append((100 * abs(gap), 100 * pd.Series(biases).sem()))
    print("Ridge with unequal variances, largest of 9 gaps: {:.2f} ± {:.2f}".format(*max(found)))


def main() -> None:
    unequal_variances()

    rules = {name: (RULES[name], 1.0) for name in ("lbfgs", "lbfgs-penalized-intercept")}
    for step in (0.001, 0.01, 0.1):
        rules[f"one pass at {step}"] = (RULES["sgd-one-pass"].with_options(learning_rate=step), 0.5)
    for name, (rule, margin) in rules.items():
        table = gaps(rule, margin)
        inside, worst = (
            table["gap"].abs() <= table["allowed"],
            table.loc[table["gap"].abs().idxmax()],
        )
        where = ", ".join(f"{axis} {value:.4g}" for axis, value in worst.items())
        print(f"{name}: {inside.sum()} of {len(table)} within bounds. Worst: {where}", flush=True)


if __name__ == "__main__":
    main()
