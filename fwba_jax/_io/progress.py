"""Progress lines for long loops."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 3


def row_counter(doing: str) -> Callable[[int], None]:
    """A function to call with the rows done so far, which logs them every few seconds."""
    last = time.monotonic()

    def report(rows: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            log.info("%s: %s rows so far.", doing, f"{rows:,}")
            last = time.monotonic()

    return report
