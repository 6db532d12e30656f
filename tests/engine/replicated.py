"""Trains under a strategy and saves the weights. A strategy needs a process of its own.

python -m tests.engine.replicated OUT.npz METHOD...
"""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import kerasda
from kerasda.engine import network, replicas
from kerasda.methods import METHODS
from kerasda_runtime import read_image
from tests.shifts import shapes, small_backbone


def results(name, strategy, target_seed=1):
    (images, labels), (target, target_labels) = shapes(30, 0), shapes(30, target_seed, "hazy")
    with strategy.scope():
        model = METHODS[name](small_backbone(), bottleneck_units=8, seed=0)
        model.compile(keras.optimizers.SGD(0.02, momentum=0.9), anneal=True)
    history = model.fit(
        images,
        labels,
        target=target,
        target_labelled=(target, target_labels) if name == "so_hot" else None,
        validation_data=(images[:9], labels[:9]),
        validation_batch_size=4,
        batch_size=(8, 7),  # The shards are uneven.
        epochs=2,
        verbose=0,
    )
    assert not model.backbone.layers[2].synchronized
    found = {"weights": np.concatenate([np.ravel(weight) for weight in model.weights])}
    found |= {"predictions": model.predict(target, verbose=0), **history.history}
    return {f"{name} {key}": value for key, value in found.items()}


def divided_work(folder, strategy):
    """Trains a frozen backbone on files, and counts those read and the rows that it is run on."""
    with strategy.scope():
        backbone = small_backbone()
        backbone.trainable = False
        model = METHODS["coral"](backbone, bottleneck_units=8, input_range=(0, 255), seed=0)
    model.compile(keras.optimizers.SGD(0.02))
    with (
        mock.patch.object(kerasda.data.images, "read_image", wraps=read_image) as read,
        mock.patch.object(network, "track", wraps=network.track) as passes,
    ):
        model.fit(folder / "source", target=folder / "target", batch_size=8, steps=4, verbose=0)
    return {
        "weights": np.concatenate([np.ravel(weight) for weight in model.weights]),
        "files read": read.call_count,
        "frozen rows": sum(call.args[1] for call in passes.call_args_list),
    }


def main(path, *names):
    (processor,) = tf.config.list_physical_devices("CPU")
    if "TF_CONFIG" in os.environ:
        strategy = replicas.default_strategy()
    else:
        tf.config.set_logical_device_configuration(
            processor, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    assert strategy.num_replicas_in_sync == 2
    found = {key: x for name in names for key, x in results(name, strategy).items()}
    if "TF_CONFIG" in os.environ:
        folder = Path(path).parent
        found |= divided_work(folder, strategy)
        try:
            divided_work(folder / "damaged", strategy)
        except ValueError as error:
            print(error)
        try:
            results("dann", strategy, json.loads(os.environ["TF_CONFIG"])["task"]["index"])
        except ValueError as error:
            print(error)
    np.savez(path, **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
