"""Deep visual domain adaptation for Keras."""

from kerasda import backbones, callbacks, data, layers, losses, methods, retrieval, selection
from kerasda.recipe import adapt

__all__ = [
    "adapt",
    "backbones",
    "callbacks",
    "data",
    "layers",
    "losses",
    "methods",
    "retrieval",
    "selection",
]
