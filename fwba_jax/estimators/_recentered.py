from fwba_jax.estimators._linear import fit_recentered

__all__ = ["fit_recentered"]
