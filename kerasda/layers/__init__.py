"""Layers for domain adaptation, usable in any Keras model."""

from kerasda.layers.conv_m import ConvM
from kerasda.layers.gradient_reversal import GradientReversal
from kerasda.layers.random_view import RandomView
from kerasda.layers.random_window import RandomWindow
from kerasda.layers.randomized_multilinear_map import RandomizedMultilinearMap
from kerasda.layers.residual_classifier import ResidualClassifier

__all__ = [
    "ConvM",
    "GradientReversal",
    "RandomView",
    "RandomWindow",
    "RandomizedMultilinearMap",
    "ResidualClassifier",
]
