"""Simulate, predict and remove feature-wise bias amplification."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, since JAX is slow to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
