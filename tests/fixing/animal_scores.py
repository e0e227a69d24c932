"""Biased scores of three classes, and helpers for the tests of `fwba fix`."""

import shlex

import numpy as np
import pandas as pd

from fwba_jax import _cli

RNG = np.random.default_rng(0)
Y = np.arange(900) % 3
LOGITS = RNG.normal(size=(900, 3)) + 2 * np.eye(3)[Y] + [0, 3, -30]
NAMES = np.array(["cat", "dog", "eel"])
TABLE = pd.DataFrame(LOGITS.round(4), columns=NAMES).assign(
    label=NAMES[Y], code=[f"{n:04}" for n in range(900)], change="-1.50"
)
SCORES = "--scores cat dog eel"


def command(line):
    _cli.main(["fix", *shlex.split(line)])


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


def accuracy(table):
    return (table.corrected == table.label).mean()
