"""The last release's source, to time the same command beside it."""

import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

COMMIT = "340de30"


def unpack(folder: Path) -> Path:
    root = Path(__file__).parents[1]
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=root)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder
