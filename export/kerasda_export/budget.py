"""Limits on an exported model's size and latency, checked before it is trained."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from kerasda.data import Domain
from kerasda.methods import Method
from kerasda_export import inference, int8
from kerasda_export.writer import FORMATS
from kerasda_runtime import Classifier

IMAGES = 4
# A trained model may need a float stem, and timings vary.
SIZE_MARGIN, LATENCY_MARGIN = 1.02, 1.15


@dataclass(frozen=True)
class Budget:
    """What both int8 files must stay within. Pass it to `kerasda.adapt`.

    Args:
        max_size_mb: The largest size of a file, in millions of bytes.
        max_latency_ms: The longest time for one image on one thread of the device.
        device_slowdown: How many times slower the device is than this machine, where latency is
            measured. `predict.py --check` on both tells.
    """

    max_size_mb: float | None = None
    max_latency_ms: float | None = None
    device_slowdown: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise ValueError(f"`{name}` must be above 0. Received: {value}")

    def excess(self, model: Method, images: Domain) -> str | None:
        """Says how a model's int8 files would pass the limits, if they would."""
        shape = inference.image_shape(model)
        graph = inference.pixel_graph(model.target_parts(), shape, inference.value_range(model))
        model.arrays_of(images)  # Decoded whole, so that an error lists every unreadable file.
        pixels = images.sample(IMAGES).pixels(graph.size)
        expected = graph.run(pixels)
        with tempfile.TemporaryDirectory() as folder:
            for suffix, module in FORMATS.items():
                repaired = int8.repair(
                    graph, module.LARGEST_WEIGHT, pixels, pixels, expected, thorough=False
                )
                module.write_int8(repaired, pixels, path := Path(folder, f"model.{suffix}"))
                size = SIZE_MARGIN * path.stat().st_size / 1e6
                latency = LATENCY_MARGIN * self.device_slowdown * Classifier(path, 1).latency_ms()
                if self.max_size_mb and size > self.max_size_mb:
                    return f"would take about {size:.2f} MB, not {self.max_size_mb:g}"
                if self.max_latency_ms and latency > self.max_latency_ms:
                    return f"would take about {latency:.2f} ms, not {self.max_latency_ms:g}"
        return None
