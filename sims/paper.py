"""Run every experiment, and write one HTML page that shows all the results."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import jinja2

import fwba_jax
from figures._results import Unusable
from fwba_jax._io.files import check_ours, make_folder, write_atomically
from sims import Experiment
from sims._data import DataFlags
from sims._runner.cli import command, parse_flags
from sims._runner.experiment import OneOf, Options, check_flags
from sims.prior_matching import CASES

log = logging.getLogger("sims.paper")

# Each experiment, in the order of the page, with its seeds and settings under --quick.
EXPERIMENTS: dict[str, tuple[int, dict[str, Any]]] = {
    "claims": (16, {}),
    "asymmetry_sweep": (64, {}),
    "origin_shift": (16, {"weak_opposed": (0, 50, 200, 1600)}),
    "kitchen": (16, {}),
    "many_classes": (8, {}),
    "dynamics": (128, {}),
    "mechanisms": (4, {}),
    "learning_curve": (16, {"n": (30, 100), "rule": ("sgd",)}),
    "learning_rules": (8, {"n": (100,), "width": (8, 64)}),
    "variance_sweep": (8, {"n": (100, 300)}),
    "overestimation": (16, {"n": (100, 300, 1000)}),
    "convergence": (32, {"n": (100, 1000, 10_000)}),
    "implicit_l2": (8, {}),
    "phase_diagram": (2, {"resolution": 12}),
    "real_data": (4, {}),
    "deep_experts": (2, {"epochs": 2, "train_rows": 2000, "layer": ("dense",)}),
    "class_priors": (2, {"epochs": 2, "train_rows": 2000}),
    "prior_matching": (2, {"epochs": 2, "train_rows": 2000}),
    "protected_attribute": (4, {}),
    "spurious_features": (8, {"noise": (10, 100, 1000)}),
}
# Where the page shows more than a command's defaults, which stay as they were released.
_SETTINGS: dict[str, dict[str, Any]] = {
    "learning_curve": {"rule": ("sgd", "lbfgs")},
    "prior_matching": {"cases": CASES},
    "protected_attribute": {
        "data": ("adult",),
        "mitigation": ("none", "parity", "experts", "debiased", "debiased-by-group"),
    },
}
_WITH_SLOW_THEORY = ("mechanisms", "learning_curve")  # except under --quick
_CELEBA = (
    "CelebA: its terms forbid redistribution. Get it from "
    "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html and run "
    "python -m sims.deep_experts --data FOLDER --attribute NAME."
)


@dataclass(frozen=True)
class Paper(Options, DataFlags):
    """Run every experiment, and write one page of all the figures, tables and verdicts.

    The flags that the experiments share are passed on to each. Run it again to resume. The
    results go to results/paper, or with --quick to results/paper-quick, unless you give --out.
    """

    quick: bool = False
    """Fewer seeds and smaller networks: a few minutes, with wide intervals."""
    only: Annotated[tuple[str, ...], OneOf("experiment", EXPERIMENTS)] = ()
    """Run just these experiments."""

    def write(self) -> None:
        # These import JAX, which --help must not wait for.
        from sims._runner.compilation import cache_compilations
        from sims._runner.run import run

        cache_compilations()
        out = self.out or Path("results", "paper-quick" if self.quick else "paper")
        kinds = [_class_of(name) for name in dict.fromkeys(self.only or EXPERIMENTS)]
        shared = Options(**self.flags_for(Options))
        if not self.dry_run:
            make_folder(out)
            check_ours(out / "index.html", b"Not run for lack of data</h2>", self.overwrite)
        done, not_run = [], []
        for number, kind in enumerate(kinds, 1):
            log.info("%d of %d: %s", number, len(kinds), kind.name)
            seeds, settings = EXPERIMENTS[kind.name] if self.quick else (None, {})
            experiment = kind(**_SETTINGS.get(kind.name, {}) | settings, **self.flags_for(kind))
            options = replace(shared, out=out / kind.name, seeds=self.seeds or seeds)
            if kind.name in _WITH_SLOW_THEORY and not self.quick:
                options = replace(options, slow_theory=True)
            try:
                if results := run(experiment, options):
                    done.append((experiment, results))
            except fwba_jax.datasets.MissingData as error:
                not_run.append(f"{kind.name}: Not run. {error}")
                log.info("%s", not_run[-1])
        if (done or not_run) and not self.dry_run:
            write_atomically(out / "index.html", self._page(done, not_run))
            print(f"Wrote {out / 'index.html'}.")

    def _page(self, done: list[tuple[Experiment, Any]], not_run: list[str]) -> str:
        remarks = [remark for _, results in done for remark in results.remarks]
        templates = jinja2.Environment(loader=jinja2.PackageLoader("sims", "."), autoescape=True)
        return templates.get_template("paper.html").render(
            quick=self.quick,
            done=done,
            not_run=[*dict.fromkeys(r for r in remarks if "--download" in r), *not_run, _CELEBA],
        )


def _class_of(name: str) -> Any:
    """Import an experiment's class by its module's name: `RealData` for "real_data"."""
    return getattr(import_module(f"sims.{name}"), name.title().replace("_", ""))


def main(argv: Sequence[str] | None = None) -> None:
    with command(Unusable):
        check_flags(paper := Paper(**parse_flags(argv, "python -m sims.paper [FLAGS]", Paper)[0]))
        paper.write()


if __name__ == "__main__":
    main()
