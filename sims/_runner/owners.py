"""Classify a module as this project's, a core library's, another package's, or the user's own."""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Literal

Owner = Literal["us", "platform", "package", "user"]

OURS = ("fwba_jax", "theory", "sims")
# Their versions are recorded beside the results, and change nothing but rounding.
_PLATFORM = {"numpy", "scipy", "pandas", "sklearn", "jax", "jaxlib", "optax", "equinox", "tyro"}


def owner(module_name: str | None) -> Owner:
    module = sys.modules.get(module_name or "")
    top = (getattr(getattr(module, "__spec__", None), "name", module_name) or "").partition(".")[0]
    file = getattr(module, "__file__", None)
    if top in OURS and (file is None or Path(file).is_relative_to(Path(__file__).parents[2])):
        return "us"
    if top in _PLATFORM or top == "builtins":
        return "platform"
    if file and {"site-packages", "dist-packages"} & set(Path(file).parts):
        return "package"
    standard = file is None or Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    return "platform" if top in sys.stdlib_module_names and standard else "user"


@cache
def source_digest(package: str) -> str:
    """A hash of a package's version and Python files."""
    spec = find_spec(package)
    folders = [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    state = hashlib.sha256(str(getattr(sys.modules.get(package), "__version__", "")).encode())
    for file in files or ([Path(spec.origin)] if spec and spec.origin else []):
        state.update(file.read_bytes())
    return state.hexdigest()


def imports_of(codes: Iterable[CodeType]) -> list[ModuleType | None]:
    """List the modules imported within `codes`; None for a user's package or a failed import."""

    def imported(name: str) -> ModuleType | None:
        try:
            module = import_module(name)
        except (ImportError, ValueError):  # a relative import
            return None
        return None if owner(name) == "user" and hasattr(module, "__path__") else module

    steps = (step for code in codes for step in dis.get_instructions(code))
    return [imported(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
