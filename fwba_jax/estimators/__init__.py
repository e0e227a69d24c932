"""The mitigations as scikit-learn meta-estimators."""

from fwba_jax.estimators._debiased import DebiasedClassifier
from fwba_jax.estimators._pruned import ExpertClassifier, FeatureParityClassifier

__all__ = ["DebiasedClassifier", "ExpertClassifier", "FeatureParityClassifier"]
