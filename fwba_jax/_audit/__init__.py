"""Measure a model's bias, find its cause, and try the fixes."""
