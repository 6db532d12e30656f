"""Describes and copies whole Keras models."""

from typing import Any

import keras

from kerasda.types import Shape


def require_supported_keras() -> None:
    """Refuses the settings of Keras under which results would be wrong or errors obscure."""
    if (backend := keras.backend.backend()) != "tensorflow":
        raise RuntimeError(f"kerasda needs KERAS_BACKEND=tensorflow, but Keras runs on {backend}")
    if keras.config.image_data_format() != "channels_last":
        raise ValueError(
            "kerasda needs images as (height, width, channels), but Keras is set to "
            '"channels_first": call `keras.config.set_image_data_format("channels_last")`'
        )


def shape_of(model: keras.Model) -> Shape | None:
    """Returns the shape of one input, or `None` if the model does not declare it."""
    inputs = getattr(model, "inputs", None)
    return tuple(inputs[0].shape[1:]) if inputs else None


def input_dtype(model: keras.Model) -> str:
    """Returns the type that a model is fed: token ids stay integers, and all else is float32."""
    inputs = getattr(model, "inputs", None)
    return inputs[0].dtype if inputs and inputs[0].dtype.startswith("int") else "float32"


def is_functional(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and isinstance(layer, keras.Function)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Lists a layer and those inside it, at any depth."""
    held = keras.tree.flatten([*getattr(layer, "layers", vars(layer).values())])
    return [layer, *(x for each in held if isinstance(each, keras.Layer) for x in all_layers(each))]


def clone(model: keras.Model, shared: keras.Layer | None = None, **changes: Any) -> keras.Model:
    """Makes a model of the same architecture with new weights, except in the `shared` layer.

    `changes` replace entries of each layer's configuration.
    """

    def clone_layer(layer: Any) -> Any:
        if layer is shared:
            return layer
        if isinstance(layer, keras.Sequential) or is_functional(layer):
            return keras.models.clone_model(layer, clone_function=clone_layer)
        config = layer.get_config()
        return type(layer).from_config(
            config | changes if isinstance(layer, keras.Layer) else config
        )

    return clone_layer(model)


def parts_by_name(model: keras.Model, parts: list[keras.Layer]) -> list[keras.Layer]:
    """Sorts layers by the attribute that holds them. Keras' own order changes with loading."""
    names = {id(part): name for name, part in vars(model).items()}
    return sorted(parts, key=lambda part: names.get(id(part), ""))


def sorted_by_part(model: keras.Model, variables: list[keras.Variable]) -> list[keras.Variable]:
    """Sorts variables as `model.layers` lists the parts that hold them."""
    places = {id(each): at for at, part in enumerate(model.layers) for each in part.variables}
    return sorted(variables, key=lambda variable: places.get(id(variable), -1))
