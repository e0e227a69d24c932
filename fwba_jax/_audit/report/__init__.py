"""Lay an audit out as text, or as one HTML page with its charts inside it."""

import base64
import textwrap
from collections.abc import Mapping

from fwba_jax._audit.findings import Findings
from fwba_jax._audit.formatting import MOST_ROWS, WIDTH, Section, section_text, shown
from fwba_jax._audit.report import verdict
from fwba_jax._audit.report.advice import advise
from fwba_jax._audit.report.sections import sections


def text(audit: Findings) -> str:
    main, details, command = advise(audit)
    opening = [*verdict.cautions(audit), f"{verdict.headline(audit)} {main}", *details]
    blocks = [textwrap.fill(each, WIDTH, break_on_hyphens=False) for each in opening]
    if command:  # on one line, so that it can be pasted
        blocks.append(f"To apply it:\n  {shown(command)}")
    return "\n\n".join([*blocks, *map(section_text, sections(audit))])


def page(audits: Mapping[str, Findings], comparison: Section | None = None) -> str:
    """Render audits as one HTML page. Keys name prediction columns; a lone audit's key is ""."""
    import jinja2

    from figures._audit import plot  # matplotlib is slow to import

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters.update(shown=shown, png=lambda bars: base64.b64encode(plot(bars)).decode())
    templates.globals.update(verdict=verdict, advise=advise, sections=sections, most_rows=MOST_ROWS)
    return templates.get_template("page.html").render(audits=audits, comparison=comparison)
