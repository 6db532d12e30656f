"""Keeps results so that a benchmark can stop and go on, and writes them into the docs."""

import json
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
COMMIT = subprocess.getoutput("git rev-parse --short HEAD")


class Records:
    """One JSON line a run. Several processes may share a file; delete a line to run it again."""

    def __init__(self, name: str) -> None:
        RESULTS.mkdir(exist_ok=True)
        self.path = RESULTS / f"{name}.jsonl"
        self.path.touch()

    def find(self, **wanted: Any) -> list[dict[str, Any]]:
        rows = map(json.loads, self.path.read_text().splitlines())
        return [row for row in rows if wanted.items() <= row.items()]

    def add(self, **row: Any) -> None:
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)
        print(row, flush=True)


def write_table(name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- end -->` in the docs."""
    lines = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    for path in DOCS.rglob("*.md"):
        page, count = pattern.subn(lambda _: lines, path.read_text("utf-8"), count=1)
        if count:
            path.write_text(page, "utf-8")
            return
    raise ValueError(f"The docs have no place for the table {name}")
