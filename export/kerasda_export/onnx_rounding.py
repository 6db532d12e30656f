"""Rounds a float ONNX graph's convolution weights, and corrects their biases for the error."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

# On x86 CPUs without VNNI, two products of 8-bit numbers are summed in 16 bits and can saturate.
# 7-bit weights cannot. Depthwise kernels do not use that instruction, so they keep all 8 bits.
LARGEST_WEIGHT, LARGEST_DEPTHWISE_WEIGHT = 64, 127


def depthwise_weights(model: onnx.ModelProto) -> list[str]:
    """Their names."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    return [
        node.input[1]
        for node in _convolutions(model)
        if _groups(node) > 1 and list(shapes[node.input[1]][:2]) == [_groups(node), 1]
    ]


def round_weights(model: onnx.ModelProto, calibration: np.ndarray) -> None:
    """Rounding shifts each channel's mean output by `(rounded - exact) . mean input`; undo that."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    uses = Counter(name for node in model.graph.node for name in node.input if name in tensors)
    # Only those with a kernel and a bias of their own.
    nodes = [n for n in _convolutions(model) if [uses[name] for name in n.input[1:]] == [1, 1]]
    depthwise = depthwise_weights(model)
    means = _channel_means(model, list({node.input[0] for node in nodes}), calibration)
    for node in nodes:
        exact, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
        largest = LARGEST_DEPTHWISE_WEIGHT if node.input[1] in depthwise else LARGEST_WEIGHT
        step = np.abs(exact).max(axis=tuple(range(1, exact.ndim)), keepdims=True) / largest + 1e-30
        rounded = np.round(exact / step) * step
        error = (rounded - exact).reshape(_groups(node), -1, exact.shape[1], exact[0, 0].size)
        shift = np.einsum("goik,gi->go", error, means[node.input[0]].reshape(_groups(node), -1))
        tensors[node.input[1]].CopyFrom(numpy_helper.from_array(rounded, node.input[1]))
        corrected = (bias - shift.ravel()).astype(np.float32)
        tensors[node.input[2]].CopyFrom(numpy_helper.from_array(corrected, node.input[2]))


def _convolutions(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [n for n in model.graph.node if n.op_type == "Conv" and n.input[1] in constants]


def _groups(node: onnx.NodeProto) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)


def _channel_means(
    model: onnx.ModelProto, names: list[str], pixels: np.ndarray
) -> dict[str, np.ndarray]:
    if not names:
        return {}
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    by_image = [
        [
            x.reshape(x.shape[1], -1).mean(axis=1)
            for x in session.run(names, {"pixels": image[None]})
        ]
        for image in pixels
    ]
    return {name: np.mean([each[at] for each in by_image], axis=0) for at, name in enumerate(names)}
