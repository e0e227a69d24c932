"""How every command reads its flags, and what its help says."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import pytest

import fwba_jax
from fwba_jax import _cli
from fwba_jax._cli.command import parse_flags
from fwba_jax._inputs.checks import Mistake
from tests.helpers import run_module
from tests.released.surface import experiments


@dataclass(frozen=True)
class Flags:
    """The kinds of field that a user's experiment may have."""

    n: tuple[int, ...] = (5,)
    rate: float | None = 0.1
    rates: tuple[float | None, ...] = ()
    sizes: Sequence[int] | None = None
    pair: tuple[int, int] = (1, 2)
    names: tuple[str, ...] = ()
    column: str | None = None
    depth: Literal[1, 2] = 1
    file: Path | None = None
    dry_run: bool = False
    shuffle: bool = True


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--n 1 1e3 --n=1_000_000", {"n": (1, 1000, 10**6)}),
        ("--n", {"n": ()}),
        ("--rate -1e-3 --rates .5 None", {"rate": -0.001, "rates": (0.5, None)}),
        ("--rate None --column None", {"rate": None, "column": "None"}),
        ("--column null --names -ve 007 ''", {"column": "null", "names": ("-ve", "007", "")}),
        ("--column=a=b --column a=b", {"column": "a=b"}),
        ("--sizes 3 --pair 3 4 --depth 2", {"sizes": [3], "pair": (3, 4), "depth": 2}),
        ("--file a --dry_run --no-shuffle", {"file": Path("a"), "dry_run": True, "shuffle": False}),
    ],
)
def test_values(line, expected):
    assert parse_flags(shlex.split(line), "", Flags) == (expected, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--nmes a", "Did you mean '--names'"),
        ("--n 1.5", "--n: '1.5' is not a whole number"),
        ("--n 1,000", "is not a whole number"),
        ("--rate fast", "--rate: 'fast' is not a number"),
        ("--rate", "--rate takes one value, and is given as nothing"),
        ("--rate 1 --rate 2", "given as 1 and as 2"),
        ("--rate 1 2", "'2' belongs to no flag"),
        ("--dry-run false", "'false' belongs to no flag"),
        ("--pair 1", "length 2"),
        ("--depth 3", "The choices are '1', '2'"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(Mistake, match=re.escape(message)):
        parse_flags(shlex.split(line), "", Flags)


def help_of(name, capsys):
    if name in ("audit", "fix"):
        command = partial(_cli.main, [name, "--help"])
    else:
        command = partial(run_module, f"sims.{name}", ["--help"])
    with pytest.raises(SystemExit, match="0"):
        command()
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["audit", "fix", *experiments()])
def test_help_describes_each_flag_once_and_shows_no_python(name, capsys):
    text = help_of(name, capsys)
    flags = re.findall(r"^  (--\S+).*\n(.*)", text, re.M)
    assert len(flags) == len(dict(flags)) > 5
    assert [flag for flag, line in flags if not re.match(r" {6}(?!Default)\S", line)] == []
    assert not re.search(r"Default: (None|False|\(|$)|tuple\[|Annotated|: \w+ = ", text, re.M)


def test_the_sweeps_help_names_every_rule_and_mitigation(capsys):
    text = help_of("asymmetry_sweep", capsys)
    named = {"rule": fwba_jax.rules.RULES, "mitigation": fwba_jax.mitigations.MITIGATIONS}
    for flag, names in named.items():
        listed = re.search(rf"^  --{flag} .*?MODULE:NAME", text, re.M | re.S)[0]
        assert {*names} <= {*re.findall(r"[\w-]+", listed)}
