"""Learning rules: immutable values that train a classifier, and know their own cost and theory.

To add one, subclass `Rule` in a file of this package, and give it a line in `RULES`.
"""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import optax

from fwba_jax import losses
from fwba_jax._inputs.checks import Mistake, look_up

# Users' pickles look for the rules and their schedules, `_sklearn_steps` too, in this module.
from fwba_jax.rules._descent import Descent, _sklearn_steps  # noqa: F401
from fwba_jax.rules._estimator import _Estimator
from fwba_jax.rules._naive_bayes import NaiveBayes
from fwba_jax.rules._network import Network
from fwba_jax.rules._ridge_logistic import Ridge
from fwba_jax.rules._rule import Rule
from fwba_jax.rules._svm import SVM

__all__ = ["RULES", "SVM", "Descent", "NaiveBayes", "Network", "Ridge", "Rule", "as_rule"]


def _slowly_falling_steps(t: Any) -> Any:
    """The learning rate of averaged SGD at step `t`. An exponent between 1/2 and 1 is fastest."""
    return 0.5 * (1 + t / 10) ** -0.65


def _momentum(learning_rate: Any) -> optax.GradientTransformation:
    return optax.sgd(learning_rate, momentum=0.9)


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
        "mlp": Network(),
    }
)


def as_rule(rule: Any) -> Rule:
    """Return the `Rule` for a name in `RULES`, a scikit-learn classifier, or a `Rule` itself."""
    if isinstance(rule, Rule):
        try:
            hash(rule)
        except TypeError:
            raise Mistake(
                f"The rule {rule} must be hashable; declare it @dataclass(frozen=True), and add "
                "eq=False if it holds a list or an array."
            ) from None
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
            "A rule must be a name such as 'sgd', a fwba_jax.rules.Rule or a scikit-learn "
            f"classifier; got {rule!r:.80}."
        )
    return _Estimator(rule)
