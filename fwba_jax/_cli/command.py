"""Logging, error messages and exit statuses, shared by every command."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fwba_jax._inputs.checks import Mistake


@contextmanager
def command() -> Iterator[None]:
    """Run a command's body. A user's mistake exits with status 2 and one line, not a traceback."""
    logging.basicConfig(format="%(message)s")
    for package in ("fwba_jax", "sims"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        try:
            with _less_garbage_collection():
                yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would try to flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (Mistake, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Mistake) else 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # a plain exit would wait for the work that is under way


@contextmanager
def _less_garbage_collection() -> Iterator[None]:
    """Hide imported libraries' objects from the garbage collector, which saves a second at exit."""
    atexit.register(gc.freeze)
    with ExitStack() as restore:  # the caller may be a notebook, which lives on
        if not gc.get_freeze_count():
            gc.freeze()
            restore.callback(gc.unfreeze)
        yield
