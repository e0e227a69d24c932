"""The `fwba` command: its flags, and what it prints."""

import sys
from collections.abc import Sequence
from importlib import import_module

from fwba_jax._cli.command import command
from fwba_jax._inputs.checks import Mistake

_USAGE = """usage: fwba audit FILE --target COLUMN [options]   find a bias and its cause
       fwba fix FILE --scores COLUMN ... [options]   remove it, from the scores alone
Add --help to either for its options."""


def main(argv: Sequence[str] | None = None) -> None:
    name, *flags = (sys.argv[1:] if argv is None else argv) or [""]
    with command():
        if name in ("-h", "--help"):
            print(_USAGE)
        elif name in ("audit", "fix"):
            import_module(f"{__name__}.{name}").main(flags)
        else:
            raise Mistake(_USAGE)
