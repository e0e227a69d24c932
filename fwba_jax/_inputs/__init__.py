"""Checks of what users pass in: numbers, names, labels, weights, scores and sizes."""
