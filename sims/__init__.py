"""Experiments. Each module is a command, `python -m sims.NAME`; these names help to write more."""

from sims._one_call import load, sweep
from sims._runner.cli import main
from sims._runner.experiment import Experiment, Job, grid
from sims._sweep import Sweep

__all__ = ["Experiment", "Job", "Sweep", "grid", "load", "main", "sweep"]
