"""The README and the manual are true: their examples run, and what they name exists."""

import doctest
import inspect
import re
import shlex
import subprocess
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sims
from benchmarks import manual
from fwba_jax import _cli
from tests.helpers import typed
from tests.released.surface import MODULES

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
API = PAGES["api.md"]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def write_scored_rows():
    """The file that the README's commands suppose a reader to have."""
    rng = np.random.default_rng(0)
    is_spam = rng.random(300) < 0.3
    spam = 1 / (1 + np.exp(-rng.normal(2.0 * is_spam, 1)))
    rows = {"label": np.where(is_spam, "spam", "ham"), "ham": 1 - spam, "spam": spam}
    pd.DataFrame(rows).to_csv("scored.csv", index=False)


def check_command(line):
    """Run a command of the manual. One that takes long is only planned, which checks its flags."""
    match shlex.split(line, comments=True):
        case ["fwba", *flags]:
            _cli.main(flags)
        case ["python", "-m", "sims.paper", *flags]:
            import_module("sims.paper").main([*flags, "--dry-run"])
        case ["python", "-m", module, *flags] if module.startswith("sims."):
            kinds = vars(import_module(module)).values()
            (kind,) = (kind for kind in kinds if getattr(kind, "name", "") == module[5:])
            sims.main(kind, [*flags, "--dry-run"])
        case ["python", "-m", module, *_] if module.startswith("benchmarks."):
            assert find_spec(module), line
        case ["python", *_]:
            done = typed(line, Path.cwd())
            assert (done.returncode, "warning: " in done.stderr) == (0, False), done.stderr
        case ["make", *words]:
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        case ["pip", "install", target]:
            extras = re.fullmatch(r"\.(?:\[(.*)\])?", target)[1] or "all"
            assert all(
                f"\n{e} = [" in (ROOT / "pyproject.toml").read_text() for e in extras.split(",")
            )
        case words:
            assert not words, f"nothing checks this command: {line}"


@pytest.mark.parametrize("name", [name for name in PAGES if name != "api.md"])
def test_examples(name, tmp_path, monkeypatch):
    """A block that starts with "# NAME" is a file. Every page but the API's has an example."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as python -m does
    write_scored_rows()
    for block in blocks(PAGES[name], "(?:python|toml)"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    source = "\n".join(blocks(PAGES[name], "pycon"))
    session = doctest.DocTestParser().get_doctest(source, {}, name, None, 0)
    commands = "".join(blocks(PAGES[name], "sh")).replace("\\\n", "").splitlines()
    assert session.examples or commands
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed == 0
    for line in commands:
        check_command(line)


def test_no_command_hides_from_the_test_in_an_indented_block():
    """Only a synopsis, or a command that needs the network or the reader's own folder, may."""
    command = re.compile(r"^    (?:python|fwba|make) (?!.*(?:[A-Z]{4}|path/to|--download)).*", re.M)
    assert [line for text in PAGES.values() for line in command.findall(text)] == []


def test_links_lead_to_a_file_and_a_heading():
    def anchors(text):
        headings = re.findall(r"^#+ (.*)", text, re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            page = PAGES.get(Path(target or name).name, "")
            if not (folder / target).exists() or (anchor and anchor not in anchors(page)):
                broken.append(f"{name}: {target}#{anchor}")
    assert broken == []


def test_every_public_name_is_documented():
    names = [name for module in MODULES for name in import_module(module).__all__]
    assert [name for name in names if not re.search(rf"\b{name}\b", API)] == []


def test_the_api_page_gives_the_real_parameters():
    written = re.findall(r"^\| \[?`(\w+)\((.*?)\)`", API, re.M)
    assert len(written) > 30
    for name, parameters in written:
        flat = re.sub(r"\(.*?\)", "", parameters)
        names = re.findall(r"(?:^|, )\*?(\w+)", flat)
        homes = [m for m in map(import_module, MODULES) if name in m.__all__]
        real = [list(inspect.signature(getattr(m, name)).parameters) for m in homes]
        assert any(names == [p for p in own if p in names] for own in real), (name, real)


def test_every_table_of_results_has_a_place_in_the_manual_and_is_filled():
    marked = [match for text in PAGES.values() for match in manual.MARKED.finditer(text)]
    assert sorted(match[2] for match in marked) == sorted(manual.TABLES)
    assert all(re.search(r"\| −?\d+\.\d", match[0]) for match in marked)
    assert [match[2] for match in marked if " ± " not in match[0]] == ["splits"]  # it has ranges
