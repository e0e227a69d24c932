"""Training runs that `fwba_jax.simulate` cannot make: on fixed splits, or of other models."""
