"""What a model predicts. A task owns its labels, its default head and loss, and its outputs."""

from collections.abc import Sequence

from kerasda.tasks.classification import Classification
from kerasda.tasks.regression import Regression
from kerasda.tasks.segmentation import Segmentation

Task = Classification | Regression | Segmentation


def create(
    name: str | None, num_classes: int | None, class_names: Sequence[str] | None, has_head: bool
) -> Task:
    """Makes the task that the arguments of `kerasda.methods.Method` describe."""
    if name not in (None, Classification.name, Regression.name, Segmentation.name):
        raise ValueError(
            f'`task` must be "classification", "regression" or "segmentation". Received: {name!r}'
        )
    if name == Regression.name or (has_head and num_classes == 1):
        return Regression()
    names = None if class_names is None else list(map(str, class_names))
    count = len(names) if names and num_classes is None else num_classes
    if count is not None and (count < 2 or count != len(names or range(count))):
        raise ValueError(
            f"`num_classes` must be at least 2, and match any `class_names`. Received: {count}"
        )
    return (Segmentation if name == Segmentation.name else Classification)(count, names)
