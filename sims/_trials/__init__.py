"""Runs that the simulator cannot make: those on a fixed split, or with other kinds of model."""
