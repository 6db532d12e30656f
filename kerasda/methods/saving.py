"""Saves a method's arguments, parts and variables, each under its own name."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import keras

FORMAT_VERSION = 2
VERSION_KEY = "format_version"


@dataclass(frozen=True)
class Compilation:
    """The arguments of `compile` that Keras does not keep as they were given."""

    anneal: bool
    jit_compile: bool | str
    metrics: list[Any]


def attributes(names: Iterable[str]) -> list[str]:
    """Hides the collections in which Keras would save parts by their position."""
    return [name for name in names if name not in ("layers", "optimizers")]


def save_variables(model: keras.Model, store: Any) -> None:
    store[VERSION_KEY] = FORMAT_VERSION
    for name, variable in _own_variables(model).items():
        store[name] = variable


def load_variables(model: keras.Model, store: Any) -> None:
    for name, variable in _own_variables(model).items():
        variable.assign(store[name])


def config_of(model: keras.Model, base: type) -> dict[str, Any]:
    """Reads the arguments of every constructor down from `base` from the model's attributes."""
    arguments = {
        name: getattr(model, name)
        for cls in type(model).mro()
        if issubclass(cls, base)
        for name, parameter in inspect.signature(cls.__init__).parameters.items()  # type: ignore[misc]
        if name not in ("self", *model.unsaved_arguments)
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    arguments["task"] = model.task.name if model.built else None
    config = {"name": model.name, "dtype": model.dtype_policy.name, VERSION_KEY: FORMAT_VERSION}
    return config | keras.saving.serialize_keras_object(arguments)


def arguments_from(config: dict[str, Any], custom_objects: Any) -> dict[str, Any]:
    config = dict(config)
    if (version := config.pop(VERSION_KEY)) > FORMAT_VERSION:
        raise ValueError(f"This model has format version {version}: upgrade kerasda to open it")
    return keras.saving.deserialize_keras_object(config, custom_objects)


def _own_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Names them after the attributes that hold them, at any depth of lists and dictionaries."""
    return {
        ".".join(map(str, path)): value
        for name, held in vars(model).items()
        if not name.startswith("_")
        for path, value in keras.tree.flatten_with_path({name: held})
        if isinstance(value, keras.Variable)
    }
