"""Divides work on each input, such as reading it or a frozen network's pass, among a cluster."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import tensorflow as tf

from kerasda.data.domain import Domain, fingerprint
from kerasda.data.storage import slices, stack
from kerasda.engine import replicas

BYTES_A_MESSAGE = 16 * 2**20


def divided(
    work: Callable[[Domain], np.ndarray],
    domain: Domain,
    strategy: tf.distribute.Strategy | None = None,
) -> np.ndarray:
    """Returns `work(domain)`, which has a row for each input, though a worker does only its share.

    Every worker must call this. `strategy` defaults to that of the current scope.
    """
    strategy = strategy or tf.distribute.get_strategy()
    if not replicas.has_workers(strategy):
        return work(domain)
    with strategy.scope():
        replicas.require_agreement(lambda: fingerprint([domain]))
    count = strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)
    rows = np.arange(_index(strategy), -(-len(domain) // count) * count, count)
    share = None
    with suppress(ValueError):  # The last input fills up any short share.
        share = work(domain.take(rows.clip(max=len(domain) - 1)))
    if _exchange(np.array(share is None), strategy).any() or share is None:
        return work(domain)  # So each worker meets the bad input, and names all of it.

    def interleaved() -> Iterator[np.ndarray]:
        for chunk in slices(share, max(1, BYTES_A_MESSAGE // share[0].nbytes)):
            yield _exchange(chunk, strategy).swapaxes(0, 1).reshape(-1, *chunk.shape[1:])

    return stack(interleaved())[: len(domain)]


def _index(strategy: tf.distribute.Strategy) -> int:
    ids = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    return strategy.experimental_local_results(ids)[0] // len(strategy.extended.worker_devices)


def _exchange(array: np.ndarray, strategy: tf.distribute.Strategy) -> np.ndarray:
    """Stacks every worker's array. Its bytes travel as float32, which all collectives carry."""
    words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 4), np.float32)
    gathered = strategy.gather(strategy.run(tf.identity, (tf.constant(words[None]),)), axis=0)
    received = gathered.numpy()[:: len(strategy.extended.worker_devices)].view(np.uint8)
    return received[:, : array.nbytes].copy().view(array.dtype).reshape(-1, *array.shape)
