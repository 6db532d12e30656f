"""Deep visual domain adaptation for Keras."""

from kerasda import backbones, data, layers, losses, methods, retrieval

__all__ = ["backbones", "data", "layers", "losses", "methods", "retrieval"]
