"""Rows of a `theory.Gaussians`, drawn by NumPy so that each new shape costs no compilation."""

import numpy as np


def draw(data, n, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < data.prior
    blocks = [(g.mean0, g.mean1, g.variance) for g in data.groups]
    mean0, mean1, variance = np.repeat(blocks, [g.count for g in data.groups], axis=0).T
    noise = np.sqrt(variance) * rng.standard_normal((n, len(variance)))
    return np.where(y[:, None], mean1, mean0) + noise, y
