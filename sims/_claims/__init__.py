"""Hypotheses and published figures, and the statistical tests that judge them."""
