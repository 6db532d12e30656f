"""Tries repairs from the cheapest up, until simulated int8 agrees with the float model."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from kerasda.data.storage import slices
from kerasda.types import Tensor
from kerasda_export.inference import InferenceGraph
from kerasda_export.int8 import ranges, weights
from kerasda_export.int8.lowering import Limit
from kerasda_export.int8.network import Hook, IntegerNetwork, State
from kerasda_export.profiles import Quantization

JUDGED_IMAGES = 96
# These are levels of the probability that an average image moves between classes.
GOOD = 0.005
FAIR = 0.04  # Below this, no repair is tried that is slow or that slows the model.
WORTHWHILE = 0.8  # A longer float stem must multiply the disagreement by this or less.
LONGEST_STEM = 0.15  # This is a share of the network's operations.

Steps = list[dict[str, str | float | bool]]


@dataclass
class Repaired:
    """A network that is ready for a converter.

    Attributes:
        steps: Each repair that was tried, the disagreement after it, and whether it stayed.
    """

    source: InferenceGraph
    network: IntegerNetwork
    steps: Steps

    def graph(self, on_limit: Hook) -> InferenceGraph:
        """Returns the graph with rounded kernels, and its ranges marked for a converter."""

        def mark(limit: Limit, x: Tensor) -> Tensor:
            return on_limit(limit, x) if limit.is_marked else x

        run = partial(self.network.run, on_filter=self.network.with_constant_kernel, on_limit=mark)
        return replace(self.source, function=run)


class Repairer:
    """Repairs one graph for any number of quantizations, and does their shared work once.

    Args:
        source: The float graph.
        calibration: The images that the repairs learn from.
        judged: Other images. A repair is kept if it brings their outputs nearer `expected`.
        expected: The float graph's outputs on `judged`.
        thorough: Whether to do more than set the ranges.
    """

    def __init__(
        self,
        source: InferenceGraph,
        calibration: np.ndarray,
        judged: np.ndarray,
        expected: np.ndarray,
        thorough: bool,
    ) -> None:
        self.source, self.calibration, self.thorough = source, calibration, thorough
        self.judged, self.expected = judged[:JUDGED_IMAGES], expected[:JUDGED_IMAGES]
        self.results: dict[Quantization, tuple[State, Steps]] = {}

    def repair(self, quantization: Quantization) -> Repaired:
        """Returns the repaired network, which the next call changes again."""
        if quantization not in self.results:
            self.results[quantization] = self._search(quantization)
        state, steps = self.results[quantization]
        self.network.restore(state)
        return Repaired(self.source, self.network, steps)

    @cached_property
    def network(self) -> IntegerNetwork:
        return IntegerNetwork(self.source, Quantization())

    @cached_property
    def _with_ranges(self) -> State:
        ranges.choose_ranges(self.network, self.calibration)
        return self.network.state()

    @cached_property
    def _equalized(self) -> State:
        self.network.restore(self._with_ranges)
        ranges.equalize(self.network, self.calibration)
        return self.network.state()

    def _search(self, quantization: Quantization) -> tuple[State, Steps]:
        network, steps = self.network, Steps()
        least, best = np.inf, State()

        def judge(name: str, margin: float = 1) -> bool:
            """Keeps the last change if it helped, and undoes it if not."""
            nonlocal least, best
            network.quantization = quantization
            actual = np.concatenate([network.simulate(batch) for batch in slices(self.judged, 32)])
            distance = float(np.abs(actual - self.expected).sum() / np.abs(2 * self.expected).sum())
            if kept := not steps or bool(distance < margin * least):
                least, best = distance, network.state()
            network.restore(best)
            steps.append({"repair": name, "disagreement": round(distance, 4), "kept": kept})
            return kept

        network.restore(self._with_ranges)
        judge("ranges")
        if not self.thorough or not network.filters:
            return best, steps
        if least > GOOD:
            network.restore(self._equalized)
            judge("equalization")
        if least > GOOD:
            weights.correct_biases(network, self.calibration)
            judge("bias correction")
        for length in _stem_lengths(network) if quantization.float_stem else []:
            if least <= FAIR:
                break
            network.stem_length = length
            weights.correct_biases(network, self.calibration)
            if not judge(f"float stem of {length} operations", WORTHWHILE) and network.stem_length:
                break
        if least > FAIR:
            weights.distil(network, self.calibration)
            judge("distillation")
        return best, steps


def _stem_lengths(network: IntegerNetwork) -> list[int]:
    """Lists the stems to try. The first layers must tell faint edges from large brightnesses."""
    if any(getattr(call.layer, "weights", None) for call in network.calls):
        return []  # Beside a float stem, TFLite would leave such a layer in float too.
    longest = LONGEST_STEM * len(network.calls)
    return [length for length in network.stem_lengths() if length <= longest][1::2]
