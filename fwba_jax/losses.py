"""Losses of the margin: the score, signed so that it is positive when the prediction is right.

Any scalar JAX function of the margin serves as one. At a kink these take scikit-learn's derivative.
"""

import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["hinge", "logistic", "modified_huber", "perceptron", "squared_hinge"]


def logistic(margin: Array) -> Array:
    """The logistic loss, log(1 + exp(-margin))."""
    return _softplus(-margin)


def hinge(margin: Array) -> Array:
    """The hinge loss of an SVM, max(0, 1 - margin)."""
    return perceptron(margin - 1)


def squared_hinge(margin: Array) -> Array:
    """The squared hinge loss, max(0, 1 - margin)^2."""
    return hinge(margin) ** 2


def modified_huber(margin: Array) -> Array:
    """The modified Huber loss: the squared hinge down to a margin of -1, and its tangent below."""
    return jnp.where(margin >= -1, squared_hinge(jnp.maximum(margin, -2)), -4 * margin)


def perceptron(margin: Array) -> Array:
    """The perceptron's loss, max(0, -margin)."""
    return jnp.where(margin <= 0, -margin, 0)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    return jax.nn.softplus(x)


# The automatic derivative evaluates a logarithm, which would be most of a narrow step's cost.
_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))
