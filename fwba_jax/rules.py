"""Learning rules: immutable values that say how a linear classifier is trained.

Each declares whether it commutes with rotations of the features (rotating the rows only rotates the
weights), which lets the simulator shrink wide problems. A class's `version`, 1 unless stated, is
raised whenever its results change by more than rounding, so that old saved runs are not reused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

import optax
from jax import Array

import theory
from fwba_jax import _prediction, losses
from fwba_jax._inputs.checks import Mistake, check_count, check_positive
from fwba_jax._inputs.names import look_up

__all__ = ["RULES", "SVM", "Descent", "NaiveBayes", "Ridge", "Rule"]


def _sklearn_steps(t: Any) -> Any:
    """The learning rate at step `t` in scikit-learn's "optimal" schedule: alpha 1e-4, first 10."""
    return 1 / (1e-4 * (1e-4**-0.75 + t))


def _slowly_falling_steps(t: Any) -> Any:
    """The learning rate of averaged SGD at step `t`. An exponent between 1/2 and 1 is fastest."""
    return 0.5 * (1 + t / 10) ** -0.65


def _momentum(learning_rate: Any) -> optax.GradientTransformation:
    return optax.sgd(learning_rate, momentum=0.9)


@dataclass(frozen=True, kw_only=True)
class Descent:
    """A rule that trains a linear classifier by gradient descent from zero, shuffling each epoch.

    The defaults are scikit-learn's `SGDClassifier(loss="log_loss", max_iter=5, tol=None)`.

    Attributes:
        loss: A function of the margin; see `fwba_jax.losses`.
        learning_rate: A constant, or a function from an array of step numbers to their sizes, such
            as an optax schedule.
        penalty: On the weights, never the intercept. "l1" is Tsuruoka's cumulative L1 penalty.
        alpha: The penalty's strength, per row. Unlike scikit-learn's, it does not change the step.
        optimizer: A function from a learning rate to an optax optimizer, such as `optax.adam`.
            None takes plain steps.
        epochs: Passes over the data.
        batch_size: Rows per step; None takes them all.
        averaged: Return the mean of the weights over the second half of training.
        isotropic_optimizer: Declares that `optimizer` commutes with rotations, as momentum does
            and Adam does not.
        intercept_rate: A factor on the intercept's step.
        multiclass: For more than two classes: "ovr" trains each against the rest, as scikit-learn
            does, and "softmax" descends the multinomial logistic loss.
    """

    loss: Callable[[Array], Array] = losses.logistic
    learning_rate: float | Callable[[Any], Any] = _sklearn_steps
    penalty: Literal["l2", "l1", "none"] = "l2"
    alpha: float = 1e-4
    optimizer: Callable[[Any], optax.GradientTransformation] | None = None
    epochs: int = 5
    batch_size: int | None = 1
    averaged: bool = False
    isotropic_optimizer: bool = False
    intercept_rate: float = 1.0
    multiclass: Literal["ovr", "softmax"] = "ovr"

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            check_positive("learning_rate", self.learning_rate)
        if not callable(self.loss):
            raise Mistake(f"loss must be a function, such as losses.hinge; got {self.loss!r}.")
        if self.optimizer is not None and not callable(self.optimizer):
            raise Mistake(
                "optimizer must be a function of the learning rate: pass optimizer=optax.adam and "
                "learning_rate=0.001, not optax.adam(0.001)."
            )
        look_up("penalty", self.penalty, dict.fromkeys(["l2", "l1", "none"]))
        look_up("multiclass", self.multiclass, dict.fromkeys(["ovr", "softmax"]))
        if self.multiclass == "softmax" and self.loss is not losses.logistic:
            raise Mistake("Softmax is the logistic loss of many classes; drop it, or drop loss.")
        check_positive("alpha", self.alpha, or_zero=True)
        check_positive("intercept_rate", self.intercept_rate, or_zero=True)
        check_count("epochs", self.epochs, least=1, most=10**6)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, least=1)

    @property
    def commutes_with_rotations(self) -> bool:
        return self.penalty != "l1" and (self.optimizer is None or self.isotropic_optimizer)

    def predict(self, distribution: Any, n: int) -> theory.Performance:
        """Predict from theory this rule's mean bias and accuracy when trained on `n` rows.

        Raises `theory.NoPrediction` where no theory applies.
        """
        return _prediction.predict_descent(self, distribution, n)

    def _steps(self, n: int) -> int:
        return self.epochs * -(-n // (self.batch_size or n))


@dataclass(frozen=True, kw_only=True)
class Ridge:
    """Converged logistic regression: it minimizes the summed loss + lam/2 |w|^2 + lam_b/2 b^2.

    With more than two classes it is multinomial.
    """

    lam: float = 1.0
    lam_b: float = 0.0
    commutes_with_rotations = True

    def __post_init__(self) -> None:
        check_positive("The ridge strength lam", self.lam)
        check_positive("lam_b", self.lam_b, or_zero=True)

    def predict(self, distribution: Any, n: int) -> theory.Performance:
        """Predict from theory this rule's mean bias and accuracy when trained on `n` rows.

        Raises `theory.NoPrediction` where no theory applies.
        """
        data = _prediction.for_theory(distribution)
        return theory.predict_ridge(data, n, lam=self.lam, lam_b=self.lam_b)


class _Unpredicted:
    def predict(self, distribution: Any, n: int) -> theory.Performance:
        """Raise `theory.NoPrediction`, since no theory covers this rule."""
        raise theory.NoPrediction(f"Theory does not cover {_name(self)}.")


@dataclass(frozen=True, kw_only=True)
class SVM(_Unpredicted):
    """scikit-learn's linear `SVC` with C = 1 / lam. Its intercept is free. Two classes only."""

    lam: float = 1.0
    commutes_with_rotations = True

    def __post_init__(self) -> None:
        check_positive("The SVM's penalty lam", self.lam)


@dataclass(frozen=True)
class NaiveBayes(_Unpredicted):
    """Gaussian naive Bayes, with each feature's variance pooled over the classes."""

    commutes_with_rotations = False
    version = 2


@dataclass(frozen=True, eq=False)
class _Estimator(_Unpredicted):
    """A scikit-learn classifier used as a learning rule. It is cloned for each fit."""

    estimator: Any
    commutes_with_rotations = False

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Estimator) and other.estimator is self.estimator

    def __hash__(self) -> int:
        return hash(self.name)  # an id would not survive the trip to a cluster


Rule = Descent | Ridge | SVM | NaiveBayes
_AnyRule = Rule | _Estimator

_small_batches = partial(Descent, learning_rate=0.01, batch_size=32, epochs=20)
_full_batch = partial(Descent, learning_rate=0.01, batch_size=None, epochs=200)

RULES: Mapping[str, Rule] = MappingProxyType(
    {
        "sgd": Descent(),
        "sgd-hinge": Descent(loss=losses.hinge),
        "sgd-squared-hinge": Descent(loss=losses.squared_hinge),
        "sgd-modified-huber": Descent(loss=losses.modified_huber),
        "sgd-perceptron": Descent(loss=losses.perceptron),
        "sgd-averaged": Descent(learning_rate=_slowly_falling_steps, penalty="none", averaged=True),
        "sgd-one-pass": Descent(learning_rate=0.01, penalty="none", epochs=1),
        "momentum": _small_batches(optimizer=_momentum, isotropic_optimizer=True),
        "adam": _small_batches(optimizer=optax.adam),
        "gd": _full_batch(optimizer=optax.sgd, isotropic_optimizer=True),
        "lbfgs": Ridge(),
        "lbfgs-penalized-intercept": Ridge(lam_b=1.0),
        "svm": SVM(),
        "naive-bayes": NaiveBayes(),
    }
)


def _name(rule: object) -> str:
    return getattr(rule, "name", type(rule).__name__)


def _resolve(rule: Any) -> _AnyRule:
    """Turn the user's `rule` (a name, rule or scikit-learn classifier) into a rule object."""
    if isinstance(rule, _AnyRule):
        return rule
    if isinstance(rule, str):
        return look_up("rule", rule, RULES)
    if isinstance(rule, type):
        raise Mistake(f"The rule {rule.__name__} is a class; pass {rule.__name__}().")
    from sklearn.base import is_classifier

    if not all(hasattr(rule, method) for method in ("fit", "get_params")) or (
        hasattr(rule, "__sklearn_tags__") and not is_classifier(rule)
    ):
        raise Mistake(
            "A rule must be a name such as 'sgd', a value from fwba_jax.rules or a scikit-learn "
            f"classifier; got {rule!r:.80}."
        )
    return _Estimator(rule)
