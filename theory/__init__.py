"""What can be said of bias amplification on Gaussian data without sampling.

NumPy and SciPy in float64, sharing no numerical code with the engine that it checks.
"""

from theory._bayes import accuracy_cost, bayes_accuracy, bayes_bias, bayes_classifier
from theory._checks import NoPrediction
from theory._distribution import Gaussians, Group, synthetic
from theory._limits import is_symmetric, wide_limit
from theory._linear import Performance, performance
from theory._one_pass import predict_one_pass
from theory._ridge import predict_ridge
from theory._sample_size import samples_needed

__all__ = [
    "Gaussians",
    "Group",
    "NoPrediction",
    "Performance",
    "accuracy_cost",
    "bayes_accuracy",
    "bayes_bias",
    "bayes_classifier",
    "is_symmetric",
    "performance",
    "predict_one_pass",
    "predict_ridge",
    "samples_needed",
    "synthetic",
    "wide_limit",
]
