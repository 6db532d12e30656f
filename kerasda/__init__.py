"""Deep visual domain adaptation for Keras.

Importing the package registers its classes with Keras, so that saved models open. With
`KERASDA_LAZY_IMPORTS` set, as the command sets it, that waits until a name here is first used, and
`kerasda.data` can be imported without TensorFlow.
"""

import importlib
import os
from typing import Any

__all__ = [
    "adapt",
    "backbones",
    "callbacks",
    "compare",
    "data",
    "layers",
    "losses",
    "methods",
    "pick",
    "retrieval",
    "selection",
]

if not os.environ.get("KERASDA_LAZY_IMPORTS"):
    from kerasda import backbones, callbacks, data, layers, losses, methods, retrieval, selection
    from kerasda.recipe import adapt, compare, pick


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kerasda' has no attribute {name!r}")
    if name in ("adapt", "compare", "pick"):
        return getattr(importlib.import_module("kerasda.recipe"), name)
    return importlib.import_module(f"kerasda.{name}")
