"""The README and the manual are true: their examples run, and what they name exists."""

import doctest
import inspect
import re
import shlex
import subprocess
from dataclasses import fields
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import manual
from fwba_jax import Audit, _cli
from fwba_jax._audit.findings import Fix
from fwba_jax._inputs.checks import typed_flag
from fwba_jax.mitigations import MITIGATIONS
from fwba_jax.rules import RULES
from sims import paper
from tests.helpers import run_module, typed
from tests.released.surface import MODULES, experiments

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8") for page in manual.PAGES
}
API = PAGES["docs/reference/api.md"]
# Even at their smallest, the other experiments take too long, or need the public data sets.
QUICK_EXPERIMENTS = ("asymmetry_sweep", "convergence", "origin_shift", "variance_sweep")
# Users get objects of these classes, or subclass them, and never call them.
NOT_CALLED = ("Audit", "Correction", "Performance", "Trajectory", "MissingData", "NoPrediction")
NOT_CALLED += ("Rule", "Mitigation", "Sweep", "Experiment")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def commands(name):
    return "".join(blocks(PAGES[name], "sh")).splitlines()


def set_up_files(name, folder, monkeypatch):
    """Write what a page supposes its reader to have. A block that starts "# NAME" is a file."""
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)  # as python -m does
    rng = np.random.default_rng(0)
    is_spam = rng.random(300) < 0.3
    spam = 1 / (1 + np.exp(-rng.normal(2.0 * is_spam - 0.5, 1)))
    rows = {"label": np.where(is_spam, "spam", "ham"), "ham": 1 - spam, "spam": spam}
    pd.DataFrame(rows).to_csv("scored.csv", index=False)
    for block in blocks(PAGES[name], "(?:python|toml)"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)


def check_command(line):
    match shlex.split(line, comments=True):
        case ["fwba", *flags]:
            _cli.main(flags)
        case ["python", "-m", module, *flags] if module.startswith("sims."):
            # This checks it at its full size, and `run_small` runs it.
            if "--data adult" not in line:  # which cannot even be planned without its files
                run_module(module, [*flags, "--dry-run"])
        case ["python", "-m", module, *_] if module.startswith("benchmarks."):
            assert find_spec(module), line
        case ["python", *_]:
            done = typed(line, Path.cwd())
            assert (done.returncode, "warning: " in done.stderr) == (0, False), done.stderr
        case ["make", *words]:
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        case ["pip", "install", target]:
            extras = re.fullmatch(r"\.(?:\[(.*)\])?", target)[1] or "all"
            assert f"\n{extras} = [" in (ROOT / "pyproject.toml").read_text()
        case words:
            assert not words, f"nothing checks this command: {line}"


@pytest.mark.parametrize("name", [name for name in PAGES if PAGES[name] is not API])
def test_examples(name, tmp_path, monkeypatch):
    set_up_files(name, tmp_path, monkeypatch)
    source = "\n".join(blocks(PAGES[name], "pycon"))
    session = doctest.DocTestParser().get_doctest(source, {}, name, None, 0)
    assert session.examples or commands(name)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed == 0
    for line in commands(name):
        check_command(line)


def run_small(line):
    """Run an experiment as typed, with two seeds, and small values for the flags that it omits."""
    _, _, module, *flags = shlex.split(line, comments=True)
    _, small = paper.EXPERIMENTS.get(module[5:], (None, {"quick": ()}))
    for name, values in (small | {"seeds": 2}).items():
        flag, *words = typed_flag(name, *np.atleast_1d(values)).split()
        flags += [flag, *words] * (flag not in flags)
    run_module(module, flags)
    summaries = [figure.with_name("summary.csv") for figure in Path().rglob("figure.png")]
    assert {pd.read_csv(file)["bias"].notna().any() for file in summaries} == {True}


def experiment_commands():
    lines = {line.partition("  #")[0].strip(): name for name in PAGES for line in commands(name)}
    for line, name in lines.items():
        if (found := re.match(r"python -m sims\.(\w+)", line)) and "--dry-run" not in line:
            marks = [] if found[1] in QUICK_EXPERIMENTS else [pytest.mark.slow]
            if line != "python -m sims.paper":  # which is made small by adding --quick
                yield pytest.param(name, line, marks=marks, id=line.removeprefix("python -m "))


@pytest.mark.parametrize(("name", "line"), list(experiment_commands()))
def test_each_experiment_runs_as_the_manual_types_it(name, line, tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("slow"):
        monkeypatch.setenv("FWBA_DATA", str(request.getfixturevalue("data_dir")))
    set_up_files(name, tmp_path, monkeypatch)
    run_small(line)


def test_a_command_that_can_be_planned_but_not_run_is_caught(tmp_path, monkeypatch):
    set_up_files("README.md", tmp_path, monkeypatch)
    Path("faulty.py").write_text("def fix(train, X, y):\n    return 1 / 0\n")
    check_command(line := "python -m sims.asymmetry_sweep --n 20 --weak 4 --mitigation faulty:fix")
    with pytest.raises(ZeroDivisionError):
        run_small(line)


def test_no_command_hides_from_the_test_in_an_indented_block():
    """Only a synopsis, or a command that needs the network or the reader's own folder, may."""
    command = re.compile(r"^    (?:python|fwba|make) (?!.*(?:[A-Z]{4}|path/to|--download)).*", re.M)
    assert [line for text in PAGES.values() for line in command.findall(text)] == []


def test_links_lead_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken, linked = [], set()
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked.add(file := ((ROOT / name).parent / (target or Path(name).name)).resolve())
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append(f"{name}: {target}#{anchor}")
    assert broken == []
    assert {file.resolve() for file in (ROOT / "docs").rglob("*.*")} <= linked


def first_cells(text):
    """What stands in backticks in the first cell of each row of a page's tables."""
    cells = re.findall(r"^\| (.*?) \|", text, re.M)
    return [entry for cell in cells for entry in re.findall(r"`(.*?)`", cell.replace("\\|", "|"))]


def faults_of_api_page(text):
    """Yield each public name that has no row under its module, and each row that is not true."""
    sections = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", text, re.M | re.S))
    for module in map(import_module, MODULES):
        rows = dict(each.partition("(")[::2] for each in first_cells(sections[module.__name__]))
        for name in module.__all__:
            if name not in rows and f"{module.__name__}.{name}" not in sections:
                yield f"{name} has no row"
        for name, written in rows.items():
            value = reduce(getattr, name.split("."), module)
            if callable(value) and name not in NOT_CALLED and not is_signature_of(value, written):
                yield f"{name} has other parameters"


def is_signature_of(function, written):
    """Compare every parameter's name, kind and default. A function as a default may be left out."""
    namespace = {}
    exec(f"def documented({written or '_missing)'}: ...", namespace)
    documented = inspect.signature(namespace["documented"]).parameters.values()
    real = inspect.signature(function).parameters.values()
    real = [each for each in real if each.name != "self" and not each.name.startswith("_")]
    return len(real) == len(documented) and all(
        (one.name, one.kind) == (other.name, other.kind)
        and (one.default == other.default or (callable(one.default) and callable(other.default)))
        for one, other in zip(real, documented, strict=True)
    )


def test_the_api_page_has_every_public_name_with_its_true_parameters():
    assert list(faults_of_api_page(API)) == []


@pytest.mark.parametrize(
    ("true", "false", "fault"),
    [
        ("| `sample(", "| sample(", "sample has no row"),  # though the word is all over the page
        ("seeds=256, seed=0,", "seeds=256,", "simulate has other parameters"),
        ("seeds=256", "seeds=100", "simulate has other parameters"),
        ("`predict(cells, *, slow", "`predict(cells, slow", "predict has other parameters"),
        ("`grid(**axes)`", "`grid`", "grid has other parameters"),
        ("`Audit.save(path)`", "`Audit.save(file)`", "Audit.save has other parameters"),
    ],
)
def test_a_false_api_page_is_caught(true, false, fault):
    assert list(faults_of_api_page(API.replace(true, false))) == [fault]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("experiments", [*experiments(), *RULES, *MITIGATIONS]),
        ("audit", [f.name for f in fields(Audit) + fields(Fix) if "_interval" not in f.name]),
    ],
)
def test_the_reference_has_a_row_for_each_name(page, names):
    assert sorted({*names} - {*first_cells(PAGES[f"docs/reference/{page}.md"])}) == []


def test_every_table_of_results_has_a_place_in_the_manual_and_is_filled():
    marked = [match for text in PAGES.values() for match in manual.MARKED.finditer(text)]
    assert sorted(match[2] for match in marked) == sorted(manual.TABLES)
    tables = {match[2]: match[0] for match in marked}
    verdicts = tables.pop("verdicts").splitlines()[4:-2]
    assert [bool(re.search(r"\| (Yes|No|Partly)\. \w", row)) for row in verdicts] == [True] * 11
    assert all(re.search(r"\| −?\d+\.\d", table) for table in tables.values())
    assert [name for name in tables if " ± " not in tables[name]] == ["splits"]  # it has ranges
