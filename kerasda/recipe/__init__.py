"""`kerasda.adapt`, with its teachers, student and verdict, and `pick` and `compare` beside it."""

from kerasda.recipe.comparison import compare
from kerasda.recipe.picking import pick
from kerasda.recipe.run import adapt

__all__ = ["adapt", "compare", "pick"]
