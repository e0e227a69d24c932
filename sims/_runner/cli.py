"""Run an experiment from the command line, with a flag for each field and common option."""

import sys
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

from figures._results import Unusable
from fwba_jax._cli.command import command, convert, parse_flags, takes_several
from sims._runner.display import print_results
from sims._runner.experiment import Experiment, Mistake, OneOf, Options
from sims._runner.identity import is_ours


@dataclass
class _SettingsFile:
    """Any of the flags above may come from a file:"""

    config: Path | None = None
    """A TOML file whose keys are the flags' names. A flag that you type overrides it."""


def main(kind: type[Experiment], argv: Sequence[str] | None = None) -> None:
    """Run the experiment that the command line, or `argv`, describes."""
    if not is_dataclass(kind):
        kind = dataclass(frozen=True)(kind)
    if not hasattr(kind, "name"):
        kind.name = kind.__name__.lower()
    with command(Unusable):
        experiment, options = _parse(kind, argv)
        # Imported only now, so that --help and a mistyped flag do not wait for JAX.
        from sims._runner.compilation import cache_compilations
        from sims._runner.run import run

        cache_compilations()
        if results := run(experiment, options):
            print_results(results.table, results.remarks, results.folder)


def _parse(kind: Any, argv: Sequence[str] | None) -> Iterator[Any]:
    """Build the experiment, and then its options, from the flags and any file of settings."""
    program = f"python -m sims.{kind.name}" if is_ours(kind) else f"python {Path(sys.argv[0]).name}"
    values, _ = parse_flags(argv, f"{program} [FLAGS]", kind, Options, _SettingsFile)
    if path := values.get("config"):
        values = _read_config(path, kind) | values
    return (
        home(**{f.name: values[f.name] for f in fields(home) if f.name in values})
        for home in (kind, Options)
    )


def _read_config(path: Path, kind: Any) -> dict[str, Any]:
    """Read an experiment's settings and options from a TOML file, whose keys are flags' names."""
    hints = {f.name: get_type_hints(home)[f.name] for home in (kind, Options) for f in fields(home)}
    settings = {}
    try:
        for key, value in tomllib.loads(path.read_text(encoding="utf-8-sig")).items():
            hint = OneOf("setting", hints).pick(name := key.lower().replace("-", "_"))
            if name in settings:
                raise Mistake(f"It sets {name} twice, in two spellings; keep one.")
            is_alone = takes_several(hint) and not isinstance(value, list)
            settings[name] = convert(key, [value] if is_alone else value, hint)
    except (OSError, ValueError, RecursionError) as error:
        raise Mistake(f"{path} cannot be read: {error}") from error
    return settings
