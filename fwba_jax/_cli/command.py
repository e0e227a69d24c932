"""Logging, error messages and exit statuses, shared by every command."""

import atexit
import gc
import io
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a label's letters
    atexit.register(gc.freeze)  # collecting the imported libraries' objects takes a second
    try:
        with ExitStack() as afterwards:
            afterwards.callback(sys.stdout.flush)
            if not gc.get_freeze_count():
                gc.freeze()
                afterwards.callback(gc.unfreeze)  # the caller may be a notebook, which lives on
            yield
    except BrokenPipeError:  # as after `| head`; Python would try to flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (Mistake, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Mistake) else 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # a plain exit would wait for the work that is under way
