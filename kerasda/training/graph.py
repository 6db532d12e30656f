"""Looks inside Keras models: their layers' tensors, their frozen start, and copies of them."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import keras

from kerasda.types import Tensor


class Call(NamedTuple):
    layer: Any  # A layer, or an operation from `keras.ops`.
    inputs: list[Tensor]
    output: Tensor


def trace(
    layer: Any, inputs: Tensor, options: Callable[[Any], dict[str, Any]] = lambda _: {}
) -> list[Call]:
    """Calls a model on a symbolic tensor and lists its layers' calls, nested ones too.

    A subclassed model is one call. `options` gives extra keyword arguments for each layer.
    """
    calls: list[Call] = []

    def call(layer: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        tensors = [
            x for x in keras.tree.flatten((args, kwargs)) if keras.backend.is_keras_tensor(x)
        ]
        can_open = len(tensors) == 1 and not kwargs.get("training")
        if can_open and isinstance(layer, keras.Sequential):
            (output,) = tensors
            for child in layer.layers:
                output = call(child, output)
            return output
        if can_open and _is_functional(layer) and len(layer.inputs) == len(layer.outputs) == 1:
            keras.models.clone_model(
                layer,
                input_tensors=keras.tree.pack_sequence_as(layer.input, tensors),
                clone_function=lambda child: child,
                call_function=call,
            )
            return calls[-1].output
        calls.append(Call(layer, tensors, layer(*args, **kwargs | options(layer))))
        return calls[-1].output

    if isinstance(layer, keras.Layer) and not layer.built:
        layer(inputs)
    call(layer, inputs)
    return calls


def frozen_end(calls: list[Call], kept: Collection[Tensor]) -> Tensor | None:
    """The last tensor that never changes for a given input and holds all that later layers need.

    Args:
        calls: A model's calls, in order.
        kept: Tensors that are read from outside, and so may not lie before the result.
    """
    last_use = {id(x): at for at, call in enumerate(calls) for x in call.inputs}
    last_use |= {id(x): len(calls) for x in kept}
    end, has_weights = None, False
    live_until = last_use[id(calls[0].inputs[0])]
    for at, (layer, _, output) in enumerate(calls):
        if isinstance(layer, keras.Layer):
            if layer.trainable and layer.variables:  # Random layers' seeds are variables too.
                break
            has_weights |= bool(layer.weights)
        if has_weights and live_until <= at and keras.backend.is_keras_tensor(output):
            end = output
        live_until = max(live_until, *(last_use.get(id(x), 0) for x in keras.tree.flatten(output)))
    return end


def last_weighted(calls: list[Call]) -> Call:
    """The call of a head's classifier."""
    return next((call for call in calls[::-1] if getattr(call.layer, "weights", None)), calls[-1])


def twin(model: keras.Model, shared: keras.Layer | None = None, **changes: Any) -> keras.Model:
    """A model of the same architecture with new weights, except in the `shared` layer.

    `changes` replace entries of each layer's configuration.
    """

    def clone(layer: Any) -> Any:
        if layer is shared:
            return layer
        if isinstance(layer, keras.Sequential) or _is_functional(layer):
            return keras.models.clone_model(layer, clone_function=clone)
        config = layer.get_config()
        return type(layer).from_config(
            config | changes if isinstance(layer, keras.Layer) else config
        )

    return clone(model)


def _is_functional(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and isinstance(layer, keras.Function)
