"""The public names, signatures and flags of whichever copy of the packages is imported."""

import contextlib
import inspect
import io
import pkgutil
import re
import runpy
import sys
from dataclasses import fields, is_dataclass
from importlib import import_module
from unittest import mock

MODULES = ["theory", "sims", "figures", "fwba_jax"] + [
    f"fwba_jax.{name}"
    for name in (
        *("rules", "losses", "metrics", "estimators", "networks", "datasets"),
        *("distributions", "mitigations"),
    )
]


def parameters(function):
    """Each one's name, kind and default. A function as a default counts only as being there."""

    def default(value):
        return (
            None if value is inspect.Parameter.empty else "..." if callable(value) else repr(value)
        )

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def names(modules=MODULES):
    found = {}
    for module in map(import_module, modules):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            takes = inspect.isfunction(value) or (inspect.isclass(value) and not is_error)
            found[path] = parameters(value) if takes else None
            if hasattr(value, "keys") and not inspect.isclass(value):
                found |= {f"{path}[{key}]": None for key in value}
            if inspect.isclass(value) and not is_error:
                found |= {f"{path}.{member}": signature for member, signature in _members(value)}
    return found


def _members(kind):
    yield from ((field.name, None) for field in (fields(kind) if is_dataclass(kind) else ()))
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] in MODULES:
            for name in vars(base):
                member = getattr(kind, name, None)
                if not name.startswith("_"):
                    yield name, parameters(member) if inspect.isfunction(member) else None


def experiments():
    modules = pkgutil.iter_modules(import_module("sims").__path__)
    return [module.name for module in modules if not module.name.startswith("_")]


def breaks(old, new):
    """Whether some call that the old parameters took would now fail, or mean something else."""
    if old is None:
        return False
    positional = [each for each in old if "POSITIONAL" in each[1]]
    required = [p for p in new if p not in old and p[2] is None and not p[1].startswith("VAR_")]
    return new[: len(positional)] != positional or any(p not in new for p in old) or bool(required)


def flags():
    def listed(main, *arguments):
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main(*arguments)
        return sorted(set(re.findall(r"^\W+?(--[a-z][\w-]*)", text.getvalue(), re.M)))

    def figures_help():
        with mock.patch.object(sys, "argv", ["figures", "--help"]):
            runpy.run_module("figures", run_name="__main__")

    fwba = import_module("fwba_jax._cli").main
    found = {f"fwba {name}": listed(fwba, [name, "--help"]) for name in ("audit", "fix")}
    found["figures"] = listed(figures_help)
    for name in experiments():
        module = import_module(f"sims.{name}")
        kinds = [kind for kind in vars(module).values() if getattr(kind, "name", "") == name]
        found[name] = listed(module.main, *kinds, ["--help"])
    return found
