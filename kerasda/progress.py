"""Progress bars for slow passes over data."""

from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

Chunk = TypeVar("Chunk", bound=Sized)


def track(chunks: Iterable[Chunk], total: int, description: str) -> Iterator[Chunk]:
    """Passes `chunks` on, with a bar if they take over a second and a terminal is watching."""
    with tqdm(total=total, desc=description, unit="image", delay=1, disable=None) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))
