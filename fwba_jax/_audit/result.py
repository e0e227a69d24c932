"""An audit as its user holds it: the findings, and the ways to show and save them."""

import html
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fwba_jax._audit import report
from fwba_jax._audit.findings import Contribution, Findings, Fix, Rates
from fwba_jax._audit.report.advice import advise
from fwba_jax._inputs.names import look_up
from fwba_jax._io.files import write_atomically

__all__ = ["Audit", "Contribution", "Fix", "Rates"]  # older pickles name these in this module

FORMAT = 1


class Audit(Findings):
    """The result of `audit` or `audit_predictions`. Print it, show it in a notebook, or `save` it.

    Signed figures are toward the `positive` class. docs/audit.md describes every field.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the audit's fields and its advice as a dict of plain values."""
        main, details, command = advise(self)
        advice = " ".join([main, *details, *[f"To apply it: {command}"] * bool(command)])
        return {"format": FORMAT, **asdict(self), "advice": advice, "command": command}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, default=str, allow_nan=False)

    def to_html(self) -> str:
        """Return the audit's report as one HTML page, with its plots embedded."""
        return report.page({"": self})

    def save(self, path: str | Path) -> None:
        """Save the audit as JSON or an HTML report, by the suffix `.json` or `.html` of `path`."""
        writers = {".json": self.to_json, ".html": self.to_html}
        path = Path(path)
        content = look_up("file type", path.suffix.lower(), writers)()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)

    def __repr__(self) -> str:
        return report.text(self)

    def _repr_html_(self) -> str:
        """Show the report in a notebook, in an iframe so that their styles stay apart."""
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox srcdoc="{html.escape(self.to_html())}" style="{style}"></iframe>'
