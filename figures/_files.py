"""Write figures and tables without replacing a file of the user's.

Each file that we write ends in a comment that holds a checksum of the rest. So a file is known to
be ours by its content alone, and one that the user has made or edited is not.
"""

import hashlib
import shutil
from pathlib import Path

from figures._results import Unusable

# How a comment is written in each kind of file. A PNG reader stops before ours.
_COMMENTS = dict.fromkeys([".tex", ".pdf", ".png"], b"%% %b\n")
_COMMENTS |= dict.fromkeys([".md", ".svg"], b"\n<!-- %b -->\n")


def signature(path: Path, content: bytes) -> bytes:
    """The comment that ends a file with this `content`; empty if its kind has no comments."""
    form = _COMMENTS.get(path.suffix.lower())
    digest = hashlib.sha256(content).hexdigest()[:16].encode()
    return form % (b"fwba-jax " + digest) if form else b""


def check_replaceable(path: Path, *, is_listed: bool = False) -> None:
    """Refuse a file that we did not write. One with no room for a signature must be `is_listed`."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if (size := len(signature(path, b""))) and path.is_file():
        content = path.read_bytes()
        is_listed = content[-size:] == signature(path, content[:-size])
    if not is_listed:
        raise Unusable(
            f"{path} exists, and is not from fwba-jax, or has been changed since. Move it, choose "
            "another --out, or pass --overwrite (overwrite=True in Python)."
        )


def write_signed(path: Path, content: bytes) -> None:
    """Replace a file all at once, and keep its permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = Path(f"{path.resolve()}.unfinished")
    unfinished.write_bytes(content + signature(path, content))
    if path.exists():
        shutil.copymode(path, unfinished)
    unfinished.replace(path.resolve())
