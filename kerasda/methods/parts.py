"""The small networks that methods use unless they are given the user's own."""

import keras
from keras import layers, ops

from kerasda import losses
from kerasda.losses.common import as_rows
from kerasda.types import Reading, Tensor, Terms

SAMPLE_ROWS = 4096  # Enough for a statistic of a domain, however large it is.


def perceptron(outputs: int, hidden: tuple[int, ...], name: str) -> keras.Model:
    """Stacks dense layers that end in logits."""
    stack = [layers.Dense(units, "relu") for units in hidden]
    return keras.Sequential([*stack, layers.Dense(outputs, dtype="float32")], name=name)


def discriminator_for(given: keras.Model | None, width: int) -> keras.Model:
    """Returns the user's discriminator or a new one, built for vectors of `width`."""
    discriminator = perceptron(1, (256, 256), "discriminator") if given is None else given
    shape = discriminator(keras.Input((width,))).shape
    if shape != (None, 1):
        raise ValueError(f"`discriminator` must return one logit an input. It returns {shape}")
    return discriminator


def discriminator_terms(source_logits: Tensor, target_logits: Tensor, *weights: Tensor) -> Terms:
    """Returns a discriminator's loss, and its accuracy with each domain counting for half."""
    is_right = as_rows(source_logits) > 0, as_rows(target_logits) <= 0
    return {
        "domain_loss": losses.domain_crossentropy(source_logits, target_logits, *weights),
        "discriminator_accuracy": accuracy_reading(*is_right),
    }


def accuracy_reading(*is_right: Tensor) -> Reading:
    """Averages the accuracies on several kinds of input, however many there are of each."""
    return Reading(sum(ops.mean(ops.cast(each, "float32")) for each in is_right) / len(is_right))


def run_together(model: keras.Model, *inputs: Tensor) -> list[Tensor]:
    """Runs several batches as one, so that batch normalization cannot tell them apart."""
    outputs = model(ops.concatenate(inputs), training=True)
    boundaries = [sum(x.shape[0] for x in inputs[:count]) for count in range(1, len(inputs))]
    return ops.split(outputs, boundaries)


def judged_layer(discriminator: keras.Model | None, head: keras.Model | None) -> str:
    """Names the layer to judge. A user's head and discriminator both read the backbone."""
    return "bottleneck" if discriminator is None or head is None else "features"
