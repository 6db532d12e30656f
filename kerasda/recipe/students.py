"""Picks the backbone and the resolution of the model that is shipped."""

from collections.abc import Callable
from typing import Protocol

from kerasda import backbones
from kerasda.data import Domain
from kerasda.engine import replicas
from kerasda.methods import Method

Size = int | tuple[int, int] | None  # `None` stands for the backbone's own.

STUDENTS = ("mobilenet_v4_small", "mobilenet_v3_small")  # The default comes first.
LARGER_STUDENT, LARGER_STUDENT_MB = "mobilenet_v3_large", 5.3
SMALL_SIDES = (32, 24, 16)


class Budget(Protocol):
    """Limits the exported file. `kerasda_export.Budget` is one."""

    @property
    def max_size_mb(self) -> float | None: ...

    def excess(self, model: Method, images: Domain) -> str | None:
        """Says how a model's int8 files would pass the limits, if they would."""


def candidates(
    backbone: str | None,
    image_size: Size,
    from_scratch: bool,
    is_taught: bool,
    budget: Budget | None,
) -> list[tuple[str, Size]]:
    """Lists what may be tried, the most accurate first, given what the user has fixed."""
    has_room = budget and (budget.max_size_mb or 0) >= LARGER_STUDENT_MB
    names = ["digits_cnn"] if from_scratch else [*[LARGER_STUDENT] * bool(has_room), *STUDENTS]
    found: list[tuple[str, Size]] = []
    for name in [backbone] if backbone else names:
        preset = backbones.preset_named(name)
        sides: tuple[Size, ...] = SMALL_SIDES if from_scratch else preset.student_sides
        if image_size or not preset.compact:
            sides = (image_size,)
        elif not is_taught and not from_scratch:
            sides = (None, *(side for side in preset.student_sides if side < preset.image_size))
        found += [(name, side) for side in sides]
    return found


def first_to_fit(
    candidates: list[tuple[str, Size]],
    make: Callable[..., Method],
    budget: Budget | None,
    target: Domain,
) -> Method:
    """Returns the first model that fits, compiled. Raises `ValueError` if none does."""
    misses: list[str] = []
    for name, size in candidates:
        model = make(name, image_size=size)
        model.compile()
        excess = budget and budget.excess(model, target)
        if not replicas.from_chief(bool(excess)):  # Workers' timings differ.
            model.account.choices += misses
            return model
        misses.append(f"{name} at {model.built_shape[1]} pixels {excess}.")
    raise ValueError(f"No model fits the budget. The cheapest, {misses[-1]}")
