"""Reads a Keras model as a list of calls, any part of which can be run again."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import keras

from kerasda.graph.models import is_functional
from kerasda.types import Tensor


class Call(NamedTuple):
    """One use of a layer, or of an operation from `keras.ops`, on symbolic tensors."""

    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Tensor

    @property
    def inputs(self) -> list[Tensor]:
        return _tensors((self.args, self.kwargs))


def trace(model: keras.Layer, inputs: Tensor) -> list[Call]:
    """Calls a model on a symbolic tensor and lists its layers' calls, nested ones too.

    A subclassed model is one call.
    """
    calls: list[Call] = []

    def call(layer: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        tensors = _tensors((args, kwargs))
        if len(tensors) == 1 and isinstance(layer, keras.Sequential):
            return functools.reduce(lambda x, child: call(child, x), layer.layers, tensors[0])
        if len(tensors) == 1 and is_functional(layer) and len(layer.outputs) == 1:
            inner = keras.Input(batch_shape=tensors[0].shape, dtype=layer.inputs[0].dtype)
            cast = functools.partial(keras.ops.cast, dtype=inner.dtype)
            calls.append(Call(cast, (tensors[0],), {}, inner))
            keras.models.clone_model(
                layer,
                input_tensors=keras.tree.pack_sequence_as(layer.input, [inner]),
                clone_function=lambda child: child,
                call_function=call_inside,
            )
        else:
            calls.append(Call(layer, args, kwargs, layer(*args, **kwargs)))
        return calls[-1].output

    def call_inside(layer: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        """A model that is being cloned needs outputs that Keras sees as connected to its inputs."""
        output = call(layer, *args, **kwargs)
        if calls[-1].layer is not layer:
            cast = functools.partial(keras.ops.cast, dtype=output.dtype)
            calls.append(Call(cast, (output,), {}, layer(*args, **kwargs)))
        return calls[-1].output

    if not model.built:
        model(inputs)
    call(model, inputs)
    return calls


def between(
    calls: list[Call], start: Tensor, wanted: Any, training: bool | Callable[[keras.Layer], bool]
) -> list[Call]:
    """Returns the calls that lead from `start` to a structure of `wanted` tensors.

    `training` may be a function of the layer.
    """
    needed, plan = set(map(id, _tensors(wanted))), []
    for call in reversed(calls):
        if needed.intersection(map(id, _tensors(call.output))) - {id(start)}:
            needed.update(map(id, call.inputs))
            if isinstance(call.layer, keras.Layer):
                mode = training(call.layer) if callable(training) else training
                call = call._replace(kwargs=call.kwargs | {"training": mode})
            plan.append(call)
    return plan[::-1]


def replay(calls: list[Call], start: Tensor, value: Tensor, wanted: Any) -> Any:
    """Computes a structure of `wanted` tensors from the `value` of the tensor `start`."""
    values = {id(start): value}

    def resolve(structure: Any) -> Any:
        return keras.tree.map_structure(lambda x: values.get(id(x), x), structure)

    for layer, args, kwargs, output in calls:
        results = keras.tree.flatten(layer(*resolve(args), **resolve(kwargs)))
        values.update(zip(map(id, keras.tree.flatten(output)), results, strict=True))
    return resolve(wanted)


def frozen_end(calls: list[Call], kept: Collection[Tensor]) -> Tensor | None:
    """Finds the last tensor that training cannot change and that holds all that later layers need.

    Args:
        calls: A model's calls, in order.
        kept: Tensors that are read from outside, and so may not lie before the result.
    """
    last_use = {id(x): at for at, call in enumerate(calls) for x in call.inputs}
    last_use |= {id(x): len(calls) for x in kept}
    end, has_weights = None, False
    live_until = last_use[id(calls[0].inputs[0])]
    for at, (layer, _, _, output) in enumerate(calls):
        if isinstance(layer, keras.Layer):
            if layer.trainable and layer.variables:  # Random layers' seeds are variables too.
                break
            has_weights |= bool(layer.weights)
        if has_weights and live_until <= at and keras.backend.is_keras_tensor(output):
            end = output
        live_until = max(live_until, *(last_use.get(id(x), 0) for x in keras.tree.flatten(output)))
    return end


def last_weighted(calls: list[Call]) -> Call:
    """Returns the last call of a layer with weights, which in a head is its classifier."""
    return next((call for call in calls[::-1] if getattr(call.layer, "weights", None)), calls[-1])


def _tensors(structure: Any) -> list[Tensor]:
    return [x for x in keras.tree.flatten(structure) if keras.backend.is_keras_tensor(x)]
