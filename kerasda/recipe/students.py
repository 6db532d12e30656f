"""Picks the backbone and the resolution of the model that is shipped."""

from collections.abc import Callable
from typing import Protocol

from kerasda import backbones
from kerasda.account import TrainingAccount
from kerasda.data import Domain
from kerasda.engine import replicas
from kerasda.methods import Method

Candidate = tuple[str, int | None]

# From the default down to the cheapest.
FOR_PHOTOS = {"mobilenet_v2": (192, 144, 112), "mobilenet_v3_small": (160, 128, 96, 64)}
OTHER_PHOTO_SIDES = (160, 128, 96, 64)
SMALL_SIDES = (32, 24, 16)


class Budget(Protocol):
    """Limits on the exported file. `kerasda_export.Budget` is one."""

    def excess(self, model: Method, images: Domain) -> str | None:
        """How a model's int8 files would pass the limits, if they would."""


def candidates(
    backbone: str | None, image_size: int | None, is_small: bool, is_taught: bool
) -> list[Candidate]:
    """What may be tried, given what the user has fixed. A side of `None` is the backbone's own."""
    names = [backbone] if backbone else ["digits_cnn"] if is_small else list(FOR_PHOTOS)
    found: list[Candidate] = []
    for name in names:
        preset = backbones.preset_named(name)
        sides: tuple[int | None, ...] = FOR_PHOTOS.get(name, OTHER_PHOTO_SIDES)
        if image_size or not preset.compact:
            sides = (image_size,)
        elif is_small and not preset.published:
            sides = SMALL_SIDES
        elif not is_taught:
            sides = (None, *(side for side in sides if side and side < preset.image_size))
        found += [(name, side) for side in sides]
    return found


def first_to_fit(
    candidates: list[Candidate],
    make: Callable[[str, int | None], Method],
    budget: Budget | None,
    target: Domain,
    account: TrainingAccount,
) -> tuple[Method, str]:
    """A compiled model and its backbone's name. Raises `ValueError` if no candidate fits."""
    for name, side in candidates:
        model = make(name, side)
        model.compile()
        excess = budget and budget.excess(model, target)
        if not replicas.from_chief(bool(excess)):  # Workers' timings differ.
            return model, name
        miss = f"{name} at {model.built_shape[1]} pixels {excess}."
        account.choices.append(miss)
    raise ValueError(f"No model fits the budget. The cheapest, {miss}")
