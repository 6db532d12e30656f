"""What each runtime wants of a file, as rows of data that the converters follow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Quantization:
    """How a runtime wants weights and activations stored in 8 bits.

    Attributes:
        largest_weight: The integer that a filter's largest weight becomes. Depthwise ones get 127.
        symmetric: Whether activations are signed, with a zero point of 0. Such a runtime takes
            float biases, and wants only the inputs of filters quantized.
        float_stem: Whether the first layers may stay in float.
    """

    largest_weight: int = 127
    symmetric: bool = False
    float_stem: bool = True


@dataclass(frozen=True)
class Profile:
    """One kind of exported file. Every kind takes RGB pixels with no normalization.

    Attributes:
        name: The middle of the file's name.
        format: `"onnx"` or `"tflite"`.
        runtime: What the file is for. It is verified there if that is installed.
        quantization: How it is stored in 8 bits, if it is.
        weight_type: The type of its weights if it is not quantized.
        input_type: The type of its pixels. In `"int8"`, black is -128.
        output_type: The type of its outputs.
        channels_first: Whether it takes `[N, 3, H, W]` in place of `[N, H, W, 3]`.
        batch_size: A fixed number of images, or `None` for any.
        operations: Those that the runtime documents, or `None` if it has all of the format's.
    """

    name: str
    format: str
    runtime: str
    quantization: Quantization | None = None
    weight_type: str = "float32"
    input_type: str = "uint8"
    output_type: str = "float32"
    channels_first: bool = False
    batch_size: int | None = 1
    operations: frozenset[str] | None = None

    def file_name(self, stem: str = "model") -> str:
        return f"{stem}.{self.name}.{self.format}"


# On x86 CPUs without VNNI, two products of 8-bit numbers are summed in 16 bits and can saturate.
# 7-bit weights cannot. Depthwise kernels do not use that instruction, so they keep all 8 bits.
SEVEN_BIT_WEIGHTS = Quantization(largest_weight=64)

# What OpenCV 4, OpenVINO and TensorRT 8.5 all list, of the operations that image models use.
COMMON_ONNX_OPERATIONS = frozenset(
    {
        *("Abs", "Add", "AveragePool", "BatchNormalization", "Cast", "Clip", "Concat", "Constant"),
        *("Conv", "ConvTranspose", "DepthToSpace", "DequantizeLinear", "Div", "Einsum", "Elu"),
        *("Equal", "Erf", "Exp", "Expand", "Flatten", "Gather", "Gemm", "GlobalAveragePool"),
        *("GlobalMaxPool", "Greater", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less"),
        *("Log", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg", "Pad", "Pow", "PRelu"),
        *("QuantizeLinear", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceSum", "Relu"),
        *("ReduceSumSquare", "Reshape", "Resize", "Selu", "Shape", "Sigmoid", "Slice", "Softmax"),
        *("Softplus", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Tanh", "Tile", "Transpose"),
        *("Unsqueeze", "Where"),
    }
)
# The kernels of TFLite Micro that take int8, of the operations that image models use.
MICRO_OPERATIONS = frozenset(
    {
        *("ADD", "AVERAGE_POOL_2D", "BATCH_MATMUL", "BATCH_TO_SPACE_ND", "CONCATENATION"),
        *("CONV_2D", "DEPTHWISE_CONV_2D", "ELU", "FULLY_CONNECTED", "HARD_SWISH", "LEAKY_RELU"),
        *("L2_NORMALIZATION", "LOGISTIC", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MUL"),
        *("PAD", "PADV2", "PRELU", "QUANTIZE", "REDUCE_MAX", "RELU", "RELU6", "RESHAPE", "RSQRT"),
        *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SOFTMAX", "SPACE_TO_BATCH_ND"),
        *("SPLIT", "SQUARED_DIFFERENCE", "SQUEEZE", "STRIDED_SLICE", "SUB", "SUM", "TANH"),
        *("TRANSPOSE", "TRANSPOSE_CONV"),
    }
)

FLOAT = (
    Profile("float", "tflite", "LiteRT"),
    Profile("float", "onnx", "ONNX Runtime", batch_size=None),
)
FLOAT16 = tuple(replace(each, name="float16", weight_type="float16") for each in FLOAT)
INT8 = (
    Profile("int8", "tflite", "LiteRT", Quantization()),
    Profile("int8", "onnx", "ONNX Runtime", SEVEN_BIT_WEIGHTS, batch_size=None),
)
MICROCONTROLLER = Profile(
    "microcontroller",
    "tflite",
    "TFLite Micro",
    Quantization(float_stem=False),
    input_type="int8",
    output_type="int8",
    operations=MICRO_OPERATIONS,
)
ON_REQUEST = (
    Profile(
        "opencv",
        "onnx",
        "OpenCV",
        input_type="float32",
        channels_first=True,
        operations=COMMON_ONNX_OPERATIONS,
    ),
    Profile(
        "tensorrt",
        "onnx",
        "TensorRT",
        Quantization(symmetric=True),
        input_type="float32",
        channels_first=True,
        operations=COMMON_ONNX_OPERATIONS,
    ),
    Profile("openvino", "onnx", "OpenVINO", SEVEN_BIT_WEIGHTS, operations=COMMON_ONNX_OPERATIONS),
    Profile("web", "onnx", "ONNX Runtime Web", SEVEN_BIT_WEIGHTS),
    MICROCONTROLLER,
)


def named(names: str | Iterable[str]) -> list[Profile]:
    """Returns the profiles that a user has asked for, each once."""
    known = {profile.name: profile for profile in ON_REQUEST}
    names = dict.fromkeys([names] if isinstance(names, str) else names)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"Unknown profile {unknown[0]!r}. Choose from: {', '.join(known)}")
    return [known[name] for name in names]
