"""Limits on a model's size, latency and memory, checked before training and on its files."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerasda.data import Domain
from kerasda_export import microcontroller
from kerasda_export.description import AdaptedModel, inference_graph
from kerasda_export.inference import full_precision
from kerasda_export.profiles import INT8, MICROCONTROLLER, Profile
from kerasda_export.runtimes import open_session
from kerasda_export.writer import Writer

IMAGES = 4
# A trained model may need a float stem, and timings vary.
SIZE_MARGIN, LATENCY_MARGIN = 1.02, 1.15


@dataclass(frozen=True)
class Budget:
    """What the int8 files must stay within. Pass it to `kerasda.adapt` and to `export`.

    Args:
        max_size_mb: The largest size of a file, in millions of bytes.
        max_latency_ms: The longest time that a `model.int8.*` file may take for one image, on one
            thread of the device.
        device_slowdown: How many times slower the device is than this machine, where latency is
            measured. `predict.py --check` on both tells.
        max_ram_kb: The largest tensor arena of the `microcontroller` file, in units of 1,024
            bytes. It implies that profile.
    """

    max_size_mb: float | None = None
    max_latency_ms: float | None = None
    device_slowdown: float = 1.0
    max_ram_kb: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise ValueError(f"`{name}` must be above 0. Received: {value}")

    def __bool__(self) -> bool:
        return bool(self.max_size_mb or self.max_latency_ms or self.max_ram_kb)

    @property
    def profiles(self) -> list[Profile]:
        """Lists the files that the limits call for."""
        return [MICROCONTROLLER, *INT8] if self.max_ram_kb else [*INT8]

    def excess(self, model: AdaptedModel, images: Domain) -> str | None:
        """Says how the files of a model that is yet to be trained would pass the limits, if so."""
        with full_precision(), tempfile.TemporaryDirectory() as folder:
            graph = inference_graph(model)
            model.arrays_of(images)  # Decoded whole, so that an error lists every unreadable file.
            writer = Writer(graph, images.sample(IMAGES).pixels(graph.size), thorough=False)
            for profile in self.profiles:
                writer.convert(profile, path := Path(folder, profile.file_name()))
                expected = {"size_bytes": SIZE_MARGIN * path.stat().st_size}
                if profile is MICROCONTROLLER:
                    expected |= microcontroller.arena(path)
                else:
                    with open_session(path, profile) as session:
                        latency = session.latency_ms(writer.calibration[:1])
                    expected["latency_ms"] = LATENCY_MARGIN * latency
                if excess := self.excess_of_file(profile, expected):
                    return f"would take about {excess}"
        return None

    def excess_of_file(self, profile: Profile, measured: Mapping[str, Any]) -> str | None:
        """Says how a file passes the limits, if it does, given its entry in the report."""
        size, ram = measured["size_bytes"] / 1e6, measured.get("arena_bytes", 0) / 1024
        latency = self.device_slowdown * measured.get("latency_ms", 0)
        if self.max_size_mb and profile.quantization and size > self.max_size_mb:
            return f"{size:.2f} MB, not {self.max_size_mb:g}"
        if self.max_latency_ms and profile in INT8 and latency > self.max_latency_ms:
            return f"{latency:.2f} ms, not {self.max_latency_ms:g}"
        if self.max_ram_kb and ram > self.max_ram_kb:
            return f"{ram:.0f} KB of RAM, not {self.max_ram_kb:g}"
        return None
