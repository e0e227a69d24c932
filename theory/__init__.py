"""Predictions of bias amplification computed without training a model.

NumPy and SciPy in float64, sharing no numerical code with the engine that it checks.
"""

import lazy_loader

# Every command imports this package for its errors, and should not wait for SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
