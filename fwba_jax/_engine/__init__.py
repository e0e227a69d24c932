"""Sampling, training and exact evaluation, for a batch of runs at a time."""
