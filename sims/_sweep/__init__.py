"""Sweeps: experiments that simulate training over a grid of parameters (the sweep's axes)."""
