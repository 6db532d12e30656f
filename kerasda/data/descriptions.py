"""Reads the file that describes classes in words."""

import csv
import io
import re
from pathlib import Path

from kerasda.data.classes import tidy
from kerasda.data.text import read_text, well_formed

NAME_HEADINGS = {"name", "class", "label"}


def read_descriptions(file: Path) -> dict[str, str]:
    """Reads rows of `name,description`, with or without those headings."""
    text = re.sub(r"\Asep=.\s+", "", read_text(file))
    delimiter = re.search(r"[\t;,]|\Z", text)[0] or ","  # type: ignore[index]
    lines = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    with well_formed(file, "a CSV file", csv.Error):
        rows = [(lines.line_num, [*map(tidy, row)]) for row in lines if "".join(row).strip()]
    if text.count('"') % 2:
        raise ValueError(f"{file}: a quote opens and is not closed")
    for at, (_, cells) in enumerate(rows):
        headings = [cell.lower() for cell in cells]
        if "description" in headings and (named := NAME_HEADINGS.intersection(headings)):
            columns = [headings.index(max(named)), headings.index("description")]
            is_last = columns[1] == len(headings) - 1  # Then it may hold commas without quotes.
            picked = (
                (line, row[columns[0] :][:1] + row[columns[1] :][: None if is_last else 1])
                for line, row in rows[at + 1 :]
                if row != cells
            )
            rows = list(picked)
            break
    descriptions: dict[str, str] = {}
    for line, (name, *parts) in rows:
        words = " ".join(f"{delimiter} ".join(filter(None, parts)).split())
        if not name or not parts or descriptions.setdefault(name, words) != words:
            raise ValueError(f"{file}, line {line}: expected `name,description`, once a class")
    if not descriptions:
        raise ValueError(f"{file} describes no class: expected lines of `name,description`")
    return descriptions
