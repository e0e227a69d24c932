"""The flags that every experiment has."""

from dataclasses import dataclass
from pathlib import Path

from fwba_jax._inputs.checks import check_count, check_share


@dataclass(frozen=True, kw_only=True)
class Options:
    """How and where to run."""

    out: Path | None = None
    """The results folder; by default results/NAME-HASH. Running again resumes it."""
    seeds: int | None = None
    """Runs per cell; each experiment has its own default. More extends a finished run."""
    seed: int = 0
    """The base seed."""
    target_se: float | None = None
    """Give each cell the runs that bring its bias to this standard error, up to --seeds."""
    scheduler: str | None = None
    """The address of a Dask scheduler to send the work to."""
    overwrite: bool = False
    """Discard the results that the folder holds. Other files stay."""
    dry_run: bool = False
    """Print the cells, the runs and the memory, and stop."""

    def __post_init__(self) -> None:
        if self.seeds is not None:
            check_count("--seeds", self.seeds, least=1, most=10**9)
        check_count("--seed", self.seed, most=2**63)
        if self.target_se is not None:
            check_share("--target-se, a fraction,", self.target_se)
