"""Fills the templates of the pages that commands write."""

from pathlib import Path
from typing import Any


def render(template: str, path: Path, **values: Any) -> None:
    import jinja2  # Most commands write no page.

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    path.write_text(environment.get_template(template).render(**values), "utf-8", errors="replace")
