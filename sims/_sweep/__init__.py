"""Experiments that the engine runs over a grid, and the axes that a grid may have."""
