from collections import Counter

import keras
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import kerasda
from kerasda_export import export, inference
from kerasda_export.int8 import ranges, weights
from kerasda_export.int8.network import IntegerNetwork
from kerasda_export.profiles import Quantization
from tests.shifts import shapes

IMAGES = shapes(96, 0, side=16)[0]


def uneven_network():
    """Every kind of layer that is lowered, with channels of very different loudness."""
    keras.utils.set_random_seed(0)
    loudness = np.geomspace(0.3, 30, 8)

    def normalized(x, scale):
        start = keras.initializers.Constant
        return layers.BatchNormalization(
            gamma_initializer=start(scale), moving_mean_initializer="normal"
        )(x)

    x = layers.Rescaling([0.01, 0.02, 0.03], [-1, -2, -3])(pixels := keras.Input((16, 16, 3)))
    x = layers.Activation("hard_silu")(normalized(layers.Conv2D(8, 3, 2, "same")(x), loudness))
    x = layers.ReLU()(normalized(layers.DepthwiseConv2D(3, padding="same")(x), 3 / loudness))
    gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
    x = layers.Multiply()([x, layers.Conv2D(8, 1, activation="hard_sigmoid")(gate)])
    branches = [normalized(layers.Conv2D(8, size, padding="same")(x), 2.0) for size in (1, 3)]
    x = layers.ReLU(6)(layers.Add()(branches))
    x = normalized(kerasda.layers.ConvM(*[(4, 4, 4)] * 3)(x), 0.5)
    x = layers.Dropout(0.5)(layers.Flatten()(x))
    model = keras.Model(pixels, layers.Dense(5, "softmax")(x))
    return inference.pixel_graph([model], (16, 16, (3,)), (0, 255))


def test_lowering_and_equalizing_keep_the_function_and_each_repair_helps():
    graph = uneven_network()
    expected, network = graph.run(IMAGES), IntegerNetwork(graph, Quantization(64))
    assert not [
        call for call in network.calls if isinstance(call.layer, keras.Layer) and call.layer.weights
    ]
    errors = []
    for step in (ranges.choose_ranges, ranges.equalize, weights.correct_biases):
        step(network, IMAGES)
        np.testing.assert_allclose(network.run(IMAGES), expected, atol=1e-4)
        errors.append(np.abs(network.simulate(IMAGES) - expected).mean())
    assert errors[2] < errors[1] < errors[0] / 2


def test_distillation_makes_up_for_coarse_weights():
    graph = uneven_network()
    expected, network = graph.run(IMAGES), IntegerNetwork(graph, Quantization(7))
    ranges.choose_ranges(network, IMAGES)
    ranges.equalize(network, IMAGES)
    before = np.abs(network.simulate(IMAGES) - expected).mean()
    weights.distil(network, IMAGES)
    assert np.abs(network.simulate(IMAGES) - expected).mean() < 0.9 * before


def test_mobilenet_v3_is_repaired_into_lean_graphs(
    tmp_path, benchmark_data, needs_weights, monkeypatch
):
    needs_weights("mobilenet_v3_small")
    monkeypatch.setattr(weights, "STEPS", 2)
    bundle = tmp_path
    source, target = (kerasda.data.load_benchmark("office_caltech", x) for x in ("dslr", "webcam"))
    model = kerasda.methods.SourceOnly("mobilenet_v3_small", image_size=96, seed=0)
    model.compile()
    model.fit(source, verbose=0)
    report = export(model, bundle, target)
    for name, steps in report["repairs"].items():
        assert steps[0]["disagreement"] > 0.3
        assert report["files"][name]["agreement"] > 0.9
        assert (
            report["files"][name]["size_bytes"]
            < 0.35 * (bundle / "model.float.onnx").stat().st_size
        )

    interpreter = Interpreter(str(bundle / "model.int8.tflite"))
    interpreter.allocate_tensors()
    operations = Counter(each["op_name"] for each in interpreter._get_ops_details())
    assert operations["QUANTIZE"] == operations["DEQUANTIZE"] == 1
    assert not {"PAD", "TRANSPOSE", "SHAPE", "HARD_SWISH"} & set(operations)
    assert (
        len(schema.ModelT.InitFromPackedBuf((bundle / "model.int8.tflite").read_bytes()).subgraphs)
        == 1
    )

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(bundle / "optimized.onnx")
    onnxruntime.InferenceSession(bundle / "model.int8.onnx", options)
    optimized = onnx.load(bundle / "optimized.onnx").graph
    operations = Counter(node.op_type for node in optimized.node)
    assert operations["QuantizeLinear"] == 1
    assert operations["QLinearConv"] > 40
    # Products of 7-bit weights cannot saturate on x86 CPUs without VNNI.
    kernels = map(
        onnx.numpy_helper.to_array, onnx.load(bundle / "model.int8.onnx").graph.initializer
    )
    dense = [x for x in kernels if x.dtype == np.int8 and x.ndim > 1 and x.shape[1] > 1]
    assert max(np.abs(x).max() for x in dense) == 64
