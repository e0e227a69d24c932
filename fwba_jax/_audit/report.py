"""Lay an audit out as text, or as one HTML page."""

import base64
import html
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from fwba_jax._audit import wording
from fwba_jax._audit.findings import Findings
from fwba_jax._audit.sections import Section, group_name, in_order, sections

_WIDTH, _MOST_ROWS = 88, 25
SIGNATURE = "Made by fwba-jax"


def text(audit: Findings) -> str:
    opening = [*wording.cautions(audit), f"{wording.headline(audit)} {wording.advice(audit)}"]
    blocks = [textwrap.fill(each, _WIDTH, break_on_hyphens=False) for each in opening]
    return "\n\n".join([*blocks, *map(section_text, sections(audit))])


def section_text(section: Section) -> str:
    lines = [line for each in section.paragraphs for line in textwrap.wrap(each, _WIDTH - 2)]
    if section.rows:
        rows = [section.header, *section.rows[:_MOST_ROWS]]
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += [""] * bool(lines)
        lines += [
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows
        ]
        if len(section.rows) > _MOST_ROWS:
            lines.append(f"... and {len(section.rows) - _MOST_ROWS:,} more")
    return "\n".join([section.title, *(f"  {line}".rstrip() for line in lines)])


def page(audits: Mapping[str, Findings], comparison: Section | None = None) -> str:
    """One audit, whose name is empty; or several, by the name of their column of predictions."""
    import jinja2

    reports = [
        {
            "name": wording.shown(name),
            "cautions": wording.cautions(audit),
            "headline": wording.headline(audit),
            "advice": wording.advice(audit),
            "sections": sections(audit),
            "plots": {key: base64.b64encode(png).decode() for key, png in _plots(audit).items()},
        }
        for name, audit in audits.items()
    ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("report.html").render(
        reports=reports, comparison=comparison, most_rows=_MOST_ROWS, signature=SIGNATURE
    )


def framed(audit: Findings) -> str:
    """For a notebook, in a frame so that neither's styles reach the other."""
    style = "width: 100%; height: 40em; border: 0"
    return f'<iframe sandbox srcdoc="{html.escape(page({"": audit}))}" style="{style}"></iframe>'


def _plots(audit: Findings) -> dict[str, bytes]:
    from figures._audit import plot  # matplotlib is slow to import

    def name(row: dict[str, Any], label: str) -> str:
        return (
            group_name(audit, row["by"], row[label]) if row.get("by") else wording.shown(row[label])
        )

    def table(rows: list[Any], label: str, value: str) -> pd.DataFrame:
        defined = [row for row in map(asdict, rows) if row[value] is not None]
        return pd.DataFrame(
            [
                (name(row, label), row[value], *row.get(f"{value}_interval", [np.nan] * 2))
                for row in defined
            ],
            columns=["label", "value", "low", "high"],
        )

    toward = f"toward {wording.quoted(audit.positive)}"
    bias = f"bias {toward} (points)"
    wanted = {
        "classes": [
            (
                table(in_order(audit.classes), "label", "bias"),
                "predicted less actual share (points)",
                100,
            )
        ],
        "groups": [(table(in_order(audit.groups), "label", "bias"), bias, 100)],
        "features": [
            (
                table(audit.contributions * (audit.cause == "offset"), "feature", "offset"),
                f"offset {toward} (standard deviations)",
                1,
            )
        ],
        "fixes": [
            (table(audit.fixes, "mitigation", "bias"), bias, 100)
            if len(audit.classes) == 2
            else (table(audit.fixes, "mitigation", "total_variation"), "total bias (points)", 100),
            (
                table(audit.fixes, "mitigation", "accuracy_change"),
                "change in accuracy (points)",
                100,
            ),
        ],
    }
    return {name: plot(panels) for name, panels in wanted.items() if len(panels[0][0])}
