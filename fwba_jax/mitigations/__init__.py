"""The mitigations that a simulation can apply, and the interface for writing another."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, since most need JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
