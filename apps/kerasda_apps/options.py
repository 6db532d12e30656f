"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

Out = Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the bundle.")]
Target = Annotated[str, Option(metavar="DATA", help="Images from the device's camera.")]
Weights = Annotated[
    Path | None, Option(metavar="DIR", help="Pretrained weights, in place of the hub.")
]
Model = Annotated[Path, Argument(help="A .keras, .tflite or .onnx file.")]
Float16 = Annotated[bool, Option("--float16", help="Also write float16 files.")]
Profiles = Annotated[
    list[str] | None,
    Option(
        "--for",
        metavar="PROFILE",
        help="A further file: opencv, tensorrt, openvino, web or microcontroller. May repeat.",
    ),
]
MaxSize = Annotated[float | None, Option(help="The largest size of each int8 file.")]
MaxLatency = Annotated[
    float | None, Option(help="The longest time for an image, on one thread of the device.")
]
DeviceSlowdown = Annotated[
    float, Option(help="How many times slower the device is than this machine.")
]
MaxRam = Annotated[
    float | None, Option(help="The largest tensor arena. Implies --for microcontroller.")
]
InputRange = Annotated[
    tuple[float, float] | None,
    Option(metavar="BLACK WHITE", help="For a plain Keras model: its pixel range."),
]
Task = Annotated[
    str | None,
    Option(help="For a plain Keras model: classification, multi_label or regression."),
]
MethodClass = Annotated[
    str | None,
    Option(
        metavar="package.module:Class", help="For a .keras model of your own method: its class."
    ),
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Go on without images that cannot be read.")
]
Crops = Annotated[
    bool, Option("--crops", help="Make each COCO, Pascal VOC or YOLO box a labelled image.")
]
ImageColumn = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A list's column of images. May repeat, for lists that differ."),
]
LabelColumn = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A list's column of labels. May repeat, for lists that differ."),
]
Region = Annotated[
    tuple[int, int, int, int] | None,
    Option(metavar="X Y W H", help="The part of the camera's frame that matters, in pixels."),
]
PixelRange = Annotated[
    tuple[float, float] | None,
    Option(
        metavar="BLACK WHITE",
        help="The range of a camera with more than 8 bits. By default its images decide.",
    ),
]
MaxFrames = Annotated[
    int | None, Option(min=1, help="The most frames that are sampled from video. [default: 2000]")
]


class CommandWithImageSize(TyperCommand):
    """Lets `--image-size` take one value or two, which an option cannot do by itself."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for argument in args:
            if argument.isdecimal() and joined[-2:-1] == ["--image-size"]:
                joined[-1] += f"x{argument}"
            else:
                joined.append(argument)
        return super().parse_args(context, joined)


def parse_image_size(text: str | None) -> int | tuple[int, int] | None:
    if text is None:
        return None
    sides = (
        [int(side) for side in re.split("[x,]", text)]
        if re.fullmatch(r"\d+([x,]\d+)?", text)
        else [0]
    )
    if min(sides) < 8:
        raise BadParameter(
            f"expected a side, or a height and a width, of at least 8. Received: {text}",
            param_hint="--image-size",
        )
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])
