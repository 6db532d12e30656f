"""Tries repairs from the cheapest up, until simulated int8 agrees with the float model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kerasda.data.storage import slices
from kerasda.types import Tensor
from kerasda_export.inference import InferenceGraph
from kerasda_export.int8 import ranges, weights
from kerasda_export.int8.lowering import Limit
from kerasda_export.int8.network import Hook, IntegerNetwork

JUDGED_IMAGES = 96
# Of the probability that an average image moves between classes.
GOOD = 0.005
FAIR = 0.04  # Not worth a repair that is slow, or that slows the model.
WORTHWHILE = 0.8  # What a longer float stem must multiply it by.
LONGEST_STEM = 0.15  # As a share of the network's operations.


@dataclass
class Repaired:
    """A network that is ready for a converter.

    Attributes:
        steps: Each repair that was tried, the disagreement after it, and whether it stayed.
    """

    source: InferenceGraph
    network: IntegerNetwork
    steps: list[dict[str, str | float | bool]]

    def graph(self, on_limit: Hook) -> InferenceGraph:
        """Returns the graph with rounded kernels, and its ranges marked for a converter."""

        def mark(limit: Limit, x: Tensor) -> Tensor:
            return on_limit(limit, x) if limit.is_marked else x

        run = partial(self.network.run, on_filter=self.network.with_constant_kernel, on_limit=mark)
        return replace(self.source, function=run)


def repair(
    source: InferenceGraph,
    largest_weight: int,
    calibration: np.ndarray,
    judged: np.ndarray,
    expected: np.ndarray,
    thorough: bool,
) -> Repaired:
    """Learns from `calibration`, and keeps what brings the outputs on `judged` nearer `expected`.

    Unless `thorough`, it only sets the ranges.
    """
    network = IntegerNetwork(source, largest_weight)
    repaired = Repaired(source, network, [])
    judged, expected = judged[:JUDGED_IMAGES], expected[:JUDGED_IMAGES]
    least, best = np.inf, network.state()

    def attempt(name: str, change: Callable[..., None], margin: float = 1) -> bool:
        nonlocal least, best
        change(network, calibration)
        actual = np.concatenate([network.simulate(batch) for batch in slices(judged, 32)])
        distance = float(np.abs(actual - expected).sum() / (2 * np.abs(expected).sum()))
        if kept := not repaired.steps or bool(distance < margin * least):
            least, best = distance, network.state()
        network.restore(best)
        repaired.steps.append({"repair": name, "disagreement": round(distance, 4), "kept": kept})
        return kept

    attempt("ranges", ranges.choose_ranges)
    if not thorough or not network.filters:
        return repaired
    if least > GOOD:
        attempt("equalization", ranges.equalize)
    if least > GOOD:
        attempt("bias correction", weights.correct_biases)
    for length in _stem_lengths(network):
        if least <= FAIR:
            break
        network.stem_length = length
        name = f"float stem of {length} operations"
        if not attempt(name, weights.correct_biases, margin=WORTHWHILE) and network.stem_length:
            break
    if least > FAIR:
        attempt("distillation", weights.distil)
    return repaired


def _stem_lengths(network: IntegerNetwork) -> list[int]:
    """The first layers are the sensitive ones: they tell faint edges from large brightnesses."""
    if any(getattr(call.layer, "weights", None) for call in network.calls):
        return []  # Beside a float stem, TFLite would leave such a layer in float too.
    longest = LONGEST_STEM * len(network.calls)
    return [length for length in network.stem_lengths() if length <= longest][1::2]
