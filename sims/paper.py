"""Every experiment, and one page that shows them all."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import jinja2

from fwba_jax._cli.command import command
from fwba_jax._cli.flags import parse_flags
from fwba_jax._inputs.names import look_up
from fwba_jax._io.files import make_folder, write_atomically
from sims import Experiment
from sims._runner.compilation import cache_compilations
from sims._runner.flags import Options
from sims._runner.run import Results, run
from sims.asymmetry_sweep import AsymmetrySweep
from sims.claims import Claims
from sims.class_priors import ClassPriors
from sims.convergence import Convergence
from sims.deep_experts import DeepExperts
from sims.dynamics import Dynamics
from sims.implicit_l2 import ImplicitL2
from sims.learning_curve import LearningCurve
from sims.learning_rules import LearningRules
from sims.mechanisms import Mechanisms
from sims.origin_shift import OriginShift
from sims.overestimation import Overestimation
from sims.phase_diagram import PhaseDiagram
from sims.prior_matching import PriorMatching
from sims.protected_attribute import ProtectedAttribute
from sims.real_data import RealData
from sims.variance_sweep import VarianceSweep

log = logging.getLogger("sims.paper")

# Each experiment, in the order of the page, with its seeds and settings under --quick.
EXPERIMENTS: dict[Any, tuple[int, dict[str, Any]]] = {
    Claims: (16, {}),
    AsymmetrySweep: (64, {}),
    OriginShift: (16, {"weak_opposed": (0, 50, 200, 1600)}),
    Dynamics: (128, {}),
    Mechanisms: (4, {}),
    LearningCurve: (16, {"n": (30, 100)}),
    LearningRules: (8, {"n": (100,)}),
    VarianceSweep: (8, {"n": (100, 300)}),
    Overestimation: (16, {"n": (100, 300, 1000)}),
    Convergence: (32, {"n": (100, 1000, 10_000)}),
    ImplicitL2: (8, {}),
    PhaseDiagram: (2, {"resolution": 12}),
    RealData: (4, {}),
    DeepExperts: (2, {"epochs": 2, "train_rows": 2000, "layer": ("dense",)}),
    ClassPriors: (2, {"epochs": 2, "train_rows": 2000}),
    PriorMatching: (2, {"epochs": 2, "train_rows": 2000}),
    ProtectedAttribute: (4, {}),
}
_CELEBA = (
    "CelebA: its terms forbid redistribution. Get it from "
    "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html and run "
    "python -m sims.deep_experts --data FOLDER --attribute NAME."
)


@dataclass(frozen=True, kw_only=True)
class Paper:
    """Run every experiment, and write one page of all the figures, tables and verdicts.

    Run it again to resume.
    """

    out: Path | None = None
    """The folder; by default results/paper, or results/paper-quick."""
    quick: bool = False
    """Fewer seeds and smaller networks: a few minutes, with wide intervals."""
    only: tuple[str, ...] = ()
    """Run just these experiments."""
    seeds: int | None = None
    """Runs per cell, in place of each experiment's own number."""
    seed: int = 0
    """The base seed."""
    data_dir: Path | None = None
    """Where data sets are kept; by default $FWBA_DATA, else your cache folder."""
    download: bool = False
    """Fetch the data sets that are missing."""
    scheduler: str | None = None
    """The address of a Dask scheduler to send the work to."""
    overwrite: bool = False
    """Discard the results that the folder holds. Other files stay."""
    dry_run: bool = False
    """Print each experiment's cells, runs and memory, and stop."""

    def write(self) -> None:
        out = self.out or Path("results", "paper-quick" if self.quick else "paper")
        by_name = {kind.name: kind for kind in EXPERIMENTS}
        kinds = [
            look_up("experiment", name, by_name) for name in dict.fromkeys(self.only or by_name)
        ]
        shared = Options(**self._among(Options))
        if not self.dry_run:
            make_folder(out)
        done = []
        # The claims come first on the page, but last here: they use the data that others download.
        for number, kind in enumerate(sorted(kinds, key=lambda kind: kind is Claims), 1):
            log.info("%d of %d: %s", number, len(kinds), kind.name)
            seeds, settings = EXPERIMENTS[kind] if self.quick else (None, {})
            experiment = kind(**settings, **self._among(kind))
            options = replace(shared, out=out / kind.name, seeds=self.seeds or seeds)
            if results := run(experiment, options):
                done.append((experiment, results))
        if done:
            done.sort(key=lambda pair: kinds.index(type(pair[0])))
            write_atomically(out / "index.html", self._page(done))
            print(f"Wrote {out / 'index.html'}.")

    def _among(self, kind: Any) -> dict[str, Any]:
        """Our flags that `kind` has too."""
        return {f.name: getattr(self, f.name) for f in fields(kind) if hasattr(self, f.name)}

    def _page(self, done: list[tuple[Experiment, Results]]) -> str:
        remarks = [remark for _, results in done for remark in results.remarks]
        templates = jinja2.Environment(loader=jinja2.PackageLoader("sims", "."), autoescape=True)
        return templates.get_template("paper.html").render(
            quick=self.quick,
            done=done,
            not_run=[*dict.fromkeys(r for r in remarks if "--download" in r), _CELEBA],
        )


def main(argv: Sequence[str] | None = None) -> None:
    with command():
        paper = parse_flags(Paper, argv, prog="python -m sims.paper")
        cache_compilations()
        paper.write()


if __name__ == "__main__":
    main()
