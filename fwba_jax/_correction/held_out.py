from fwba_jax._correction.cross_fitting import held_out_choices, recalibrated_choices

__all__ = ["held_out_choices", "recalibrated_choices"]
