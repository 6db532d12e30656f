"""Opens the weights of format version 1, which has some things by position and not by name.

Those are a method's own variables, its optimizers after the first, and each part whose attribute
sorts after `layers`. Keras still reads all of them that way when it is shown the collections.
"""

from collections.abc import Iterable
from typing import Any

from kerasda.methods.saving import VERSION_KEY


def wrote(store: Any) -> bool:
    """Says whether a model's own variables were saved in this format."""
    return VERSION_KEY not in store.keys()  # noqa: SIM118  A store is not a dictionary.


def attributes(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith("optimizer_for_")]
