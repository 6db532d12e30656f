"""Lowers each method's training step to StableHLO, with its arguments and TensorFlow's result."""

import re
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from benchmarks.steps import first_batches
from kerasda import backbones
from kerasda.layers import RandomView, RandomWindow
from kerasda.methods import METHODS, Method
from kerasda.types import Batch, Tensor

BATCH_SIZE = 16


def lower(method: type[Method], path: Path) -> None:
    keras.utils.set_random_seed(0)
    backbone = backbones.create("digits_cnn", 32, width=0.25)
    view = RandomWindow(zoom=0.2) if method.needs_masks else RandomView()
    model = method(backbone, 10, bottleneck_units=32, augmentation=view, seed=0)
    # With the usual epsilon, Adam would make a full step of a gradient that is only rounding.
    model.compile(keras.optimizers.Adam(epsilon=0.01), jit_compile=True)
    batch = keras.tree.map_structure(lambda x: tf.constant(x[0]), first_batches(model, BATCH_SIZE))
    model.schedule.plan(0, 100, 0)
    model.schedule.step.assign(50)  # At the first step, most adaptation terms weigh nothing.

    def weights() -> Tensor:
        return tf.concat([tf.reshape(each, [-1]) for each in model.trainable_weights], 0)

    @tf.function(jit_compile=True, autograph=False)
    def step(batch: Batch) -> Tensor:
        before = weights()
        model.train_step(batch)
        return weights() - before

    program = step.experimental_get_compiler_ir(batch)(stage="stablehlo")
    traced = step.get_concrete_function(batch)
    # The fused Adam reaches its moments by their handles, so the trace does not list them.
    moments = [each for optimizer in model.optimizers.values() for each in optimizer.variables]
    variables = {id(each.handle): each for each in (*traced.variables, *moments)}
    captured = [variables.get(id(each), each) for each in traced.captured_inputs]
    arguments = [each.numpy() for each in (*tf.nest.flatten(batch), *captured)]
    text = np.frombuffer(portable(program).encode(), np.uint8)
    np.savez_compressed(path, *arguments, program=text, change=step(batch).numpy())


def portable(program: str) -> str:
    """Spells each copy as a reshape, since JAX 0.11 refuses the dialect that copies are in."""
    return re.sub(r"mhlo\.copy (%\S+) : (\S+)", r"stablehlo.reshape \1 : (\2) -> \2", program)


def lower_all(folder: Path) -> None:
    """Fills a new folder with a file for each method, or leaves no folder if one fails."""
    folder.parent.mkdir(exist_ok=True)
    with tf.device("CPU"), tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        (staging := Path(temporary, folder.name)).mkdir()
        for name, method in tqdm(METHODS.items(), "Lowering", disable=None):
            lower(method, staging / f"{name}.npz")
        staging.rename(folder)
