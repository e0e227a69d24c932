"""What an audit may know of a model beyond its predictions: its weights and its training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float


class Linear(NamedTuple):
    """A linear model's weights, a row for each of its `classes`, and the audited rows' features.

    `free_intercept` says that it was trained to convergence with no penalty on the intercept.
    """

    coef: Float[np.ndarray, "classes d"]
    intercept: Float[np.ndarray, " classes"]
    classes: Sequence[Any]
    X: Float[Any, "n d"]
    feature_names: Sequence[Any]
    free_intercept: bool


class Retrained(NamedTuple):
    """The labels that retrained versions of a model predict for the audited rows, by version.

    `fixes` are bias mitigations. `probes` test for a cause of bias: "refit" is retrained as it
    was, "centered" on centered features, and "unweighted" without class weights.
    """

    fixes: Mapping[str, Any] = {}
    probes: Mapping[str, Any] = {}
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ModelFacts:
    """What is known of the model and its training. Any of it may be absent.

    Attributes:
        train_counts: The number of training rows of each label, if the model recorded them.
        weighting: The name and the value of a setting that weighs the classes.
        retrain: Retrains the model, given whether it is biased and any class shares to aim at.
        commands: What the user would type to apply each fix of the scores, by the fix's name.
        has_probabilities: Whether the scores' scale means anything; an SVM's does not.
    """

    train_labels: Any = None
    train_groups: Any = None
    train_counts: Mapping[Any, float] | None = None
    weighting: tuple[str, Any] | None = None
    linear: Linear | None = None
    retrain: Callable[[bool, Mapping[Any, float] | None], Retrained] = lambda *_: Retrained()
    notes: Sequence[str] = ()
    commands: Mapping[str, str] = field(default_factory=dict)
    has_probabilities: bool = True
