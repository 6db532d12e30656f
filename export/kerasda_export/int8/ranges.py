"""Chooses what each tensor's 256 levels span, and evens out the channels that share them."""

from collections import defaultdict

import numpy as np
from keras import layers

from kerasda.data.storage import slices
from kerasda.types import Tensor
from kerasda_export.int8.lowering import Filter, Flatten, Limit, Module, Slope, consumers
from kerasda_export.int8.network import IntegerNetwork

VALUES_AN_IMAGE = 1024
LARGEST_GAIN = 32
HEADROOM = 0.5  # The share of its span by which a regression output may pass what was observed.
# These commute with a positive factor on each channel.
HOMOGENEOUS = (
    layers.GlobalAveragePooling2D,
    layers.MaxPooling2D,
    layers.Multiply,
    layers.ZeroPadding2D,
)


def _observe(network: IntegerNetwork, pixels: np.ndarray) -> dict[Limit, np.ndarray]:
    """Sets each limit's `peaks`, and returns a random sample of its float values."""
    samples, peaks = defaultdict(list), defaultdict(list)
    random = np.random.default_rng(0)

    def record(limit: Limit, x: Tensor) -> Tensor:
        rows = np.asarray(x := limit(x)).reshape(-1, x.shape[-1])
        count = len(x) * max(2, VALUES_AN_IMAGE // x.shape[-1])
        sample = random.choice(rows, count) if count < len(rows) else rows
        samples[limit].append(np.maximum(sample, limit.floor))
        peaks[limit].append(np.maximum(rows.max(0), -np.maximum(rows.min(0), limit.floor)))
        return x

    for batch in slices(pixels, 16):
        network.run(batch, on_limit=record)
    for limit, each in peaks.items():
        limit.peaks = np.max(each, axis=0)
    return {limit: np.concatenate(each).ravel() for limit, each in samples.items()}


def choose_ranges(network: IntegerNetwork, pixels: np.ndarray) -> None:
    """Trades the error of clipping for that of rounding. The last range, of logits, loses none."""
    for limit, values in _observe(network, pixels).items():
        if limit.is_fixed:
            continue
        lowest, highest = min(values.min(), 0), max(values.max(), 1e-3)
        if limit is not network.limits[-1]:
            shares = np.geomspace(1.3, 0.2, 16)
            tops = np.minimum(highest * shares, limit.clamp[1])
            highest = min(tops, key=lambda top: _error(values, lowest, top))
            if np.isinf(limit.floor).all():
                lowest = min(lowest * shares, key=lambda bottom: _error(values, bottom, highest))
            else:  # Aligning the levels to zero must not lift the lowest one above the floor.
                lowest -= (highest - lowest) / 500
        elif limit is network.calls[-1].layer:
            margin = HEADROOM * (highest - lowest)
            lowest, highest = np.clip([lowest - margin, highest + margin], *limit.clamp)
        limit.range = float(lowest), float(highest)


def _error(values: np.ndarray, lowest: float, highest: float) -> float:
    step = (highest - lowest) / 255
    rounding = np.count_nonzero(values) * step**2 / 12  # Zero is always exact.
    return rounding + np.square(values - values.clip(lowest, highest)).sum()


def equalize(network: IntegerNetwork, pixels: np.ndarray) -> None:
    """Amplifies each filter's quiet channels, and undoes that in the filters that read them.

    The ranges must have been chosen, and are chosen again.
    """
    for made, stored in zip(network.calls, network.calls[1:], strict=False):
        source, limit = made.layer, stored.layer
        if not (isinstance(source, Filter | Module) and isinstance(limit, Limit)) or limit.is_fixed:
            continue
        if readers := _readers(network, stored.output):
            gains = limit.peaks.max() / np.maximum(limit.peaks, 1e-6)
            gains = gains.clip(1, LARGEST_GAIN).astype(np.float32)
            # A depthwise reader absorbs a gain for free. Any other pays in its weights' precision.
            gains **= 1 if all(each.is_depthwise for each in readers) else 0.5
            gains = 255 / np.round(255 / gains)  # A `Slope` can then undo them exactly.
            source.scale_outputs(gains)
            limit.floor = limit.floor * gains
            for reader in readers:
                reader.scale_inputs(1 / gains)
    choose_ranges(network, pixels)


def _readers(network: IntegerNetwork, tensor: Tensor) -> list[Filter | Module | Slope]:
    """Returns the filters that a tensor's channels end in, or none if others read them too."""
    found: list[Filter | Module | Slope] = []
    for call in consumers(network.calls, tensor):
        layer = call.layer
        if isinstance(layer, Filter | Module | Slope):
            found.append(layer)
            continue
        passes = type(layer) in (*HOMOGENEOUS, Flatten) or (
            isinstance(layer, Limit) and np.isinf(layer.clamp[1])
        )
        is_once = sum(x is tensor for x in call.inputs) == 1
        keeps_channels = passes and is_once and call.output.shape[-1] == tensor.shape[-1]
        if not (keeps_channels and (further := _readers(network, call.output))):
            return []
        found += further
    return found
