"""Puts class names into a TFLite file, in the form that MediaPipe reads.

That is a `TFLITE_METADATA` flatbuffer and a zip archive appended to the file. Numbers in this
module are field positions and enumeration values of TFLite's `metadata_schema.fbs`.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kerasda_export.inference import InferenceGraph
from kerasda_export.tasks import SEGMENTATION
from kerasda_runtime import TASK_FILE

LABELS_FILE = "labels.txt"
RGB, GREY, FEATURE_PROPERTIES, IMAGE_PROPERTIES, TENSOR_AXIS_LABELS = 1, 2, 1, 2, 2

Table = dict[int, "int | str | Table | list[Table]"]

PIXELS: Table = {
    0: "pixels",
    1: "Raw RGB, the whole image stretched to this size.",
    3: {0: IMAGE_PROPERTIES, 1: {0: RGB}},
}
PROBABILITIES: Table = {
    0: "probabilities",
    3: {0: FEATURE_PROPERTIES, 1: {}},
    6: [{0: LABELS_FILE, 2: TENSOR_AXIS_LABELS}],
}
MODEL: Table = {0: "kerasda image classifier", 3: [{2: [PIXELS], 3: [PROBABILITIES]}], 7: "1.0.0"}
MAPS: Table = PROBABILITIES | {3: {0: IMAGE_PROPERTIES, 1: {0: GREY}}}
SEGMENTER: Table = MODEL | {0: "kerasda image segmenter", 3: [{2: [PIXELS], 3: [MAPS]}]}


class _SharingBuilder(flatbuffers.Builder):
    """Writes equal lists of zero points once. They are 8 bytes a channel, and nearly all zeros."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.offsets: dict[bytes, int] = {}

    def CreateNumpyVector(self, values: np.ndarray) -> int:
        if values.dtype != np.int64:
            return super().CreateNumpyVector(values)
        if (content := values.tobytes()) not in self.offsets:
            self.offsets[content] = super().CreateNumpyVector(values)
        return self.offsets[content]


def labels_text(class_names: Sequence[str]) -> str:
    return "".join(f"{name}\n" for name in class_names)


def write(content: bytes, graph: InferenceGraph, path: Path) -> None:
    builder = flatbuffers.Builder()
    table = SEGMENTER if graph.task is SEGMENTATION else MODEL
    builder.Finish(_pack(builder, table), file_identifier=b"M001")
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = list(builder.Output())

    model = schema.ModelT.InitFromPackedBuf(content)
    entry.name, entry.buffer = "TFLITE_METADATA", len(model.buffers)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
    builder = _SharingBuilder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    with zipfile.ZipFile(path, "a") as attached:
        attached.writestr(zipfile.ZipInfo(LABELS_FILE), labels_text(graph.output_names))
        attached.writestr(zipfile.ZipInfo(TASK_FILE), graph.task.name)
    graph.preprocessing.attach_to(path)


def _pack(builder: flatbuffers.Builder, value: str | Table | list[Table]) -> int:
    """Writes a value after its children, and returns its offset. Integers are single bytes."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        items = [_pack(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {at: _pack(builder, each) for at, each in value.items() if not isinstance(each, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for at, each in value.items():
        if at in offsets:
            builder.PrependUOffsetTRelativeSlot(at, offsets[at], 0)
        else:
            builder.PrependInt8Slot(at, each, 0)
    return builder.EndObject()
