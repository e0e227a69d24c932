"""python -m figures DIR: redraw a results folder's figure from the folder alone."""

import argparse
from pathlib import Path

from figures import redraw

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m figures", description="Redraw a figure.")
    parser.add_argument("folder", type=Path, help="a folder that an experiment wrote")
    folder = parser.parse_args().folder
    try:
        redraw(folder)
    except (ValueError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    print(f"Wrote {folder / 'figure.png'} and {folder / 'figure.pdf'}.")
