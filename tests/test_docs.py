"""The examples in the README and the manual run, and their links lead somewhere."""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import sims
from benchmarks import manual
from fwba_jax import _cli
from tests.helpers import typed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(params=PAGES, ids=lambda page: page.name)
def page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def test_examples(page, monkeypatch):
    """Blocks that start with "# NAME" are files, and experiments are only planned."""
    for block in blocks(page, "(?:python|toml)"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    session = doctest.DocTestParser().get_doctest(
        "\n".join(blocks(page, "pycon")), {}, page.name, None, 0
    )
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed == 0

    monkeypatch.syspath_prepend(Path.cwd())  # as python -m does
    for line in "".join(blocks(page, "sh")).splitlines():
        match shlex.split(line, comments=True):
            case ["fwba", *flags]:
                _cli.main(flags)
            case ["python", "-m", "sims.paper", *flags]:
                import_module("sims.paper").main([*flags, "--dry-run"])
            case ["python", "-m", module, *flags] if module.startswith("sims."):
                kinds = vars(import_module(module)).values()
                (kind,) = (kind for kind in kinds if getattr(kind, "name", "") == module[5:])
                sims.main(kind, [*flags, "--dry-run"])
            case ["python", script, *flags] if script.endswith(".py"):
                done = typed(line, Path.cwd())
                assert (done.returncode, "warning: " in done.stderr) == (0, False), done.stderr


def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "module",
    ["theory", "sims", "figures", "fwba_jax"]
    + [
        f"fwba_jax.{name}"
        for name in (
            "rules",
            "losses",
            "metrics",
            "estimators",
            "networks",
            "datasets",
            "distributions",
            "mitigations",
        )
    ],
)
def test_every_public_name_is_documented(module):
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [
        name for name in import_module(module).__all__ if not re.search(rf"\b{name}\b", text)
    ] == []


def test_every_table_of_results_has_a_place_in_the_manual_and_is_filled():
    marked = [m for page in PAGES for m in manual.MARKED.finditer(page.read_text(encoding="utf-8"))]
    assert sorted(match[2] for match in marked) == sorted(manual.TABLES)
    assert all(" ± " in match[0] for match in marked)
