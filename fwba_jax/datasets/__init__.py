"""The data sets of the paper's results table, a few more, and users' own files of the same kind."""

from fwba_jax._io.downloads import MissingData
from fwba_jax.datasets._tabular import DATASETS, Dataset, load

__all__ = ["DATASETS", "Dataset", "MissingData", "load"]
