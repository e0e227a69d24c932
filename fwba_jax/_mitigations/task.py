"""What a mitigation is given: a rule, and a batch of training sets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fwba_jax._engine.random import Keys
from fwba_jax._engine.training import train
from fwba_jax._mitigations.folds import stratified_folds
from fwba_jax._model import LinearModel
from fwba_jax.rules import Rule


@dataclass
class Task:
    """It holds no test rows, so no mitigation can see one."""

    rule: Rule
    X: Float[np.ndarray, "runs n d"]
    y: Bool[np.ndarray, "runs n"]
    keys: Keys
    groups: np.ndarray | None = None
    shuffle: bool = True
    fitted: LinearModel | None = field(default=None, kw_only=True)

    def baseline(self) -> LinearModel:
        """The rule's own models, trained at most once."""
        if self.fitted is None:
            self.fitted = self.train(self.rule)
        return self.fitted

    def train(self, rule: Rule, **options: Any) -> LinearModel:
        return train(rule, self.X, self.y, self.keys.order, shuffle=self.shuffle, **options)

    def held_out(self, folds: int, repeats: int = 1) -> Bool[np.ndarray, "runs fits n"]:
        groups = [None] * len(self.y) if self.groups is None else self.groups
        return np.stack(
            [
                stratified_folds(y, group, folds, repeats, np.random.default_rng(key))
                for y, group, key in zip(self.y, groups, self.keys.folds, strict=True)
            ]
        )
