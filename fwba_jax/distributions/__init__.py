"""The distributions that a simulation can draw from, besides those of `theory`."""

from fwba_jax.distributions._correlated import Correlated
from fwba_jax.distributions._counts import Bernoulli, Poisson
from fwba_jax.distributions._resampled import Resampled
from fwba_jax.distributions._sampler import Sampler
from fwba_jax.distributions._transformed import LabelNoise, Rectified

__all__ = ["Bernoulli", "Correlated", "LabelNoise", "Poisson", "Rectified", "Resampled", "Sampler"]
