"""python -m figures DIR: redraw a results folder's figure from the folder alone."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from figures._folder import redraw
from figures._style import Undrawable

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m figures", description="Redraw a figure.")
    parser.add_argument("folder", type=Path, help="a folder that an experiment wrote")
    parser.add_argument("--x", metavar="AXIS", help="the axis that runs across")
    parser.add_argument("--series", metavar="AXIS", help="the axis that gives the colors")
    parser.add_argument(
        "--log", action=argparse.BooleanOptionalAction, help="a logarithmic scale across"
    )
    parser.add_argument("--title", help="in place of the figure's own")
    parser.add_argument(
        "--out", metavar="FILE", help="a .png, .pdf or .svg to write, in place of the folder's two"
    )
    given = parser.parse_args()
    try:
        redraw(**vars(given))
    except (Undrawable, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    own = f"{given.folder / 'figure.png'} and {given.folder / 'figure.pdf'}"
    with suppress(BrokenPipeError), sys.stdout:
        print(f"Wrote {given.out or own}.")
