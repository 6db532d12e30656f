"""`kerasda.adapt`: a frozen teacher, adaptation on its features, and a compact student."""

from kerasda.recipe.run import adapt

__all__ = ["adapt"]
