"""Data parallelism on `tf.distribute`, in a way that no method needs to know about.

Every replica is given the global batch and runs the backbone on its shard of the rows. The
activations are then gathered, so that heads and losses see what they would on one device.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from kerasda import graph
from kerasda.types import Tensor


def default_strategy() -> tf.distribute.Strategy:
    """Uses the cluster in `TF_CONFIG`, or else all local GPUs. Call it before any other work."""
    if os.environ.get("TF_CONFIG"):
        role = tf.distribute.cluster_resolver.TFConfigClusterResolver().task_type
        if role not in (None, "chief", "worker"):
            raise ValueError(
                f"TF_CONFIG makes this task a {role!r}; only a chief and workers train"
            )
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_physical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def in_scope(method: Callable[..., Any]) -> Any:
    """Runs a model's method under the strategy that made it, as it may build parts."""

    @functools.wraps(method)
    def scoped(model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        with model.distribute_strategy.scope():
            return method(model, *args, **kwargs)

    return scoped


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Says whether this process is the one that writes results."""
    if not has_workers(strategy):
        return True
    return (
        strategy.cluster_resolver.task_type != "evaluator" and strategy.extended.should_checkpoint
    )


def count() -> int:
    """Returns how many replicas share each step."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def shard(rows: Tensor) -> Tensor:
    """Returns this replica's rows. They are interleaved, so that it gets a part of each domain."""
    if count() == 1:
        return rows
    return rows[tf.distribute.get_replica_context().replica_id_in_sync_group :: count()]


def gather(rows: Tensor, total: int) -> Tensor:
    """Undoes `shard`, with a gradient. Unlike `all_gather`, it takes shards of unequal length."""
    places = shard(tf.range(total))[:, None]
    spread = tf.scatter_nd(places, tf.cast(rows, "float32"), [total, *rows.shape[1:]])
    whole = tf.distribute.get_replica_context().all_reduce("SUM", spread)
    return tf.cast(tf.ensure_shape(whole, spread.shape), rows.dtype)


def replicated(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Makes a step run on every replica, compiled as the model asks. Returns the first's result."""
    strategy = model.distribute_strategy
    if not tf.distribute.has_strategy():
        compiled = tf.function(
            step, jit_compile=model.jit_compile, autograph=False, reduce_retracing=True
        )
        return step if model.run_eagerly else compiled

    def everywhere(batch: Any) -> Any:
        return strategy.experimental_local_results(strategy.run(unconverted, (batch,)))[0]

    unconverted = tf.autograph.experimental.do_not_convert(lambda batch: step(batch))
    return tf.function(everywhere, autograph=False, reduce_retracing=True)


@contextmanager
def synchronized(*backbones: keras.Model) -> Iterator[None]:
    """Makes the backbones' batch normalization take its statistics from all shards."""
    switched = [
        layer
        for layer in keras.tree.flatten([graph.all_layers(each) for each in backbones])
        if isinstance(layer, keras.layers.BatchNormalization)
        and layer.trainable
        and not layer.synchronized
    ]
    for layer in switched:
        layer.synchronized = count() > 1
    try:
        yield
    finally:
        for layer in switched:
            layer.synchronized = False


def outside_strategy(work: Callable[[], Any]) -> Any:
    """Runs work outside of any strategy: a scope holds only for the thread that entered it."""
    if not tf.distribute.has_strategy():
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def from_chief(value: int) -> int:
    """Returns the chief's value on every worker: a new variable is broadcast from there."""
    strategy = tf.distribute.get_strategy()
    return int(tf.Variable(int(value), dtype="int64").numpy()) if has_workers(strategy) else value


def require_agreement(describe: Callable[[], str]) -> None:
    """Raises `ValueError` on every worker unless all of them describe the same thing."""
    strategy = tf.distribute.get_strategy()
    if has_workers(strategy):
        digest = tf.constant([list(hashlib.sha256(describe().encode()).digest())], "float32")
        digests = strategy.gather(strategy.run(tf.identity, (digest,)), axis=0)
        if tf.reduce_any(digests != digest):
            raise ValueError(
                "The workers differ in their data or their step. Give each the same inputs, seed "
                "any shuffling, and keep checkpoints where all can read them."
            )


def has_workers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
