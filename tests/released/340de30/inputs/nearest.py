from functools import partial

import numpy as np
import pandas as pd

import theory
from sims import Experiment, Job, grid, main


def work(point, seed, runs):
    data, rows = theory.Gaussians([theory.Group(20, 0, 1, 1)]), []
    for run in runs:
        rng = np.random.default_rng([seed, run])
        mean0, mean1 = rng.normal([[0], [1]], point["n"] ** -0.5, (2, 20))
        coef = mean1 - mean0
        bias, accuracy = theory.performance(data, coef, -coef @ (mean0 + mean1) / 2)
        rows.append({"run": run, "bias": bias, "accuracy": accuracy, "norm": coef @ coef})
    return pd.DataFrame(rows)


class Nearest(Experiment):
    name = "nearest"
    n: tuple[int, ...] = (5, 50)
    shown = ("norm",)

    def points(self):
        return grid(n=self.n)

    def jobs(self, points):
        return [Job([cell], partial(work, point), chunk=64) for cell, point in points.items()]


if __name__ == "__main__":
    main(Nearest)
