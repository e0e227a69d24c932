"""An earlier release's source, to time the same command beside it."""

import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

COMMIT = "0409837"


def unpack(folder: Path, commit: str = COMMIT) -> Path:
    root = Path(__file__).parents[1]
    archive = subprocess.check_output(["git", "archive", commit], cwd=root)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder
