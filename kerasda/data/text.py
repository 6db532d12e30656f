"""Reads text files in the encodings that people save them in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_TEXT_BYTES = 10**9


def read_text(file: Path) -> str:
    import ftfy  # It would add a third to the start of a command that reads no text.

    if file.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{file}: a list or annotation file may be at most 1 GB")
    text, _ = ftfy.guess_bytes(file.read_bytes())
    if "\0" in text:
        raise ValueError(f"{file}: not an image, a video or text; save a list as CSV in UTF-8")
    return text.removeprefix("\ufeff")


def read_class_names(file: Path) -> dict[int, str]:
    """Reads a class name a line. Lines count from 0, unless they are numbered as in `1 cat`."""
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    matches = (re.fullmatch(r"(\d+)[\s,;:]+(.+)", line) for line in lines)
    numbered = {int(match[1]): match[2] for match in matches if match}
    if list(numbered) in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        return numbered
    return dict(enumerate(lines))


@contextmanager
def well_formed(place: Path | str, form: str, *parser_errors: type[Exception]) -> Iterator[None]:
    """Turns a missing or mistyped field into an error that names the place."""
    faults: tuple[type[Exception], ...] = (
        ArithmeticError,
        AttributeError,
        TypeError,
        ValueError,
        *parser_errors,
    )
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{place}: cannot be read as {form}, for lack of {error}") from error
    except faults as error:
        raise ValueError(f"{place}: cannot be read as {form} ({error})") from error
