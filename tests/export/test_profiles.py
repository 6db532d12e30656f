"""Each profile's file works in its runtime, and in the example client that users copy."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import keras
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras import layers

from benchmarks import browser
from kerasda_export import Budget, ExportError, export, microcontroller, profiles, rules
from kerasda_export.tasks import CLASSIFICATION
from kerasda_export.verification import verify
from kerasda_runtime import Classifier, check, to_input
from tests.shifts import save_folder, shapes

EXAMPLES = Path(__file__).parents[2] / "apps" / "examples"
NAMES = ['<b>"bar"</b>??/', "*/ \\n0", "café"]
PROFILES = {profile.name: profile for profile in profiles.ON_REQUEST}


def coloured_shapes(count, seed):
    """The shape is in the red channel and a decoy in the blue one. The images are not square."""
    (red, labels), (blue, _) = shapes(count, seed, side=16), shapes(count, seed + 1, side=16)
    return np.stack([red[..., 0], red[..., 1] * 0, blue[..., 2]], -1).repeat(2, axis=2), labels


IMAGES, LABELS = coloured_shapes(120, 0)


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    x = layers.Rescaling(1 / 128, -1)(pixels := keras.Input((16, 32, 3)))
    x = layers.Conv2D(8, 4, 4, activation="relu")(x)
    y = layers.ReLU(6)(
        layers.BatchNormalization(momentum=0.5)(layers.DepthwiseConv2D(3, 1, "same")(x))
    )
    x = layers.Conv2D(16, 3, activation="relu")(layers.Add()([x, y]))
    x = layers.Dense(16, "relu")(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(pixels, layers.Dense(3, "softmax")(x))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(*coloured_shapes(3000, 2), epochs=2, verbose=0)
    return model


@pytest.fixture(scope="module")
def bundle(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle")
    export(model, path, IMAGES, class_names=NAMES, profiles=list(PROFILES))
    return path


@pytest.fixture(scope="module")
def files(bundle):
    return json.loads((bundle / "report.json").read_text())["files"]


@pytest.fixture
def photos(tmp_path):
    return sorted(save_folder(tmp_path / "camera", IMAGES[:9].repeat(5, 1).repeat(3, 2)).iterdir())


@pytest.fixture
def needs_web_runtime():
    if not browser.web_runtime() and not os.environ.get("CI"):
        pytest.skip("Node.js does not find onnxruntime-web")


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_a_file_is_verified_in_its_runtime_and_keeps_its_rules(profile, bundle, files, request):
    if profile.name == "web":
        request.getfixturevalue("needs_web_runtime")
    path, entry = bundle / profile.file_name(), files[profile.file_name()]
    if profile.name == "tensorrt":
        assert entry["checked_against_rules_of"] == "TensorRT"
        assert "rules of TensorRT" in (bundle / "report.html").read_text("utf-8")
    else:
        assert entry["runtime"].rpartition(" ")[0] == profile.runtime
    assert entry["agreement"] > 0.97
    assert not rules.violations(path, profile)
    classifier = Classifier(path)
    assert (classifier.size, classifier.class_names) == ((16, 32), NAMES)
    assert np.mean(classifier.predict(IMAGES).argmax(1) == LABELS) > 0.97
    assert check(classifier, path)


def test_the_rules_refuse_the_files_of_other_profiles(bundle):
    assert rules.violations(bundle / "model.int8.onnx", PROFILES["tensorrt"]) == [
        "it has zero points other than 0",
        "it quantizes to int32",
        "it quantizes to uint8",
        "its batch size is not fixed",
    ]
    broken = rules.violations(bundle / "model.int8.tflite", profiles.MICROCONTROLLER)
    assert broken == ["it has float tensors", "it uses DEQUANTIZE"]


@pytest.mark.parametrize(("count", "wrong", "passes"), [(7, 1, True), (7, 2, False), (1, 1, False)])
def test_one_stray_answer_among_few_does_not_fail_a_file(model, bundle, count, wrong, passes):
    outputs = model(IMAGES).numpy()
    rows = np.argsort(-outputs.max(axis=1))[:count]
    expected = outputs[rows]
    expected[:wrong] = np.roll(expected[:wrong], 1, axis=1)
    arguments = bundle / "model.int8.onnx", profiles.INT8[1], CLASSIFICATION, IMAGES[rows], expected
    if passes:
        assert verify(*arguments).agreement == pytest.approx(6 / 7)
    else:
        with pytest.raises(ExportError, match="agrees with the Keras model on only"):
            verify(*arguments)


def test_without_its_runtime_a_file_is_held_to_the_rules(model, bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    path, data = bundle / "model.opencv.onnx", (CLASSIFICATION, IMAGES, model(IMAGES).numpy())
    measured = verify(path, PROFILES["opencv"], *data)
    assert (measured.checked_against_rules_of, measured.agreement) == ("OpenCV", 1)
    fewer = replace(PROFILES["opencv"], operations=profiles.COMMON_ONNX_OPERATIONS - {"Softmax"})
    with pytest.raises(ExportError, match="breaks the rules of OpenCV: it uses Softmax"):
        verify(path, fewer, *data)


def test_tensorrts_filters_read_quantized_inputs(bundle):
    nodes = onnx.load(bundle / "model.tensorrt.onnx").graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    filters = [node for node in nodes if node.op_type in ("Conv", "Gemm", "MatMul")]
    assert [makers[x] for node in filters for x in node.input[:2]] == ["DequantizeLinear"] * 10


@pytest.mark.parametrize("name", ["model.int8.onnx", "model.float.onnx"])
def test_opencv_runs_a_default_file_and_refuses_the_wrong_layout(name, bundle):
    network, labels = cv2.dnn.readNetFromONNX(str(bundle / name)), []
    for image in IMAGES[:9]:
        network.setInput(image[None])
        labels.append(network.forward().argmax())
    assert labels == list(LABELS[:9])
    with pytest.raises(cv2.error):
        network.setInput(to_input(IMAGES[:1], "float32", channels_first=True))
        network.forward()


@pytest.mark.parametrize("name", ["model.int8.tflite", "model.float.tflite"])
def test_a_default_tflite_file_has_fixed_shapes_that_can_be_resized(name, bundle):
    assert not rules.violations(bundle / name, profiles.INT8[0])
    interpreter = Interpreter(str(bundle / name))
    interpreter.resize_tensor_input(0, IMAGES[:9].shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, IMAGES[:9])
    interpreter.invoke()
    outputs = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert list(outputs.argmax(1)) == list(LABELS[:9])


def test_the_microcontrollers_memory(bundle, files):
    entry = files["model.microcontroller.tflite"]
    estimate = microcontroller.estimate_arena(
        (bundle / "model.microcontroller.tflite").read_bytes()
    )
    assert entry["arena_is_measured"]
    assert entry["arena_bytes"] <= estimate < 2 * entry["arena_bytes"]
    assert entry["vela"]["cpu_operations"] == 0
    assert entry["vela"]["sram_bytes"] >= IMAGES[0].size


@pytest.mark.parametrize("compiler", [["cc", "-std=c11"], ["c++", "-x", "c++"]])
def test_the_c_array_holds_the_file_and_its_names(compiler, bundle, tmp_path):
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.microcontroller.h"\nint main(void) {\n'
        "for (int i = 0; i < KERASDA_MODEL_OUTPUTS; i++) puts(kerasda_model_names[i]);\n"
        'printf("%g\\n", (127 - KERASDA_MODEL_OUTPUT_ZERO_POINT) * KERASDA_MODEL_OUTPUT_SCALE);\n'
        "fwrite(kerasda_model, 1, KERASDA_MODEL_BYTES, stdout); }"
    )
    sources = [tmp_path / "main.c", bundle / "model.microcontroller.c"]
    command = [*compiler, "-Wall", "-Werror", "-I", bundle, *sources, "-o", tmp_path / "main"]
    subprocess.run(command, check=True)
    text = "\n".join([*NAMES, "0.996094", ""]).encode()
    content = (bundle / "model.microcontroller.tflite").read_bytes()
    assert subprocess.check_output([tmp_path / "main"]) == text + content


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        (Budget(max_size_mb=0.001), r"model\.int8\.tflite is over the budget: .* MB, not 0\.001"),
        (Budget(max_ram_kb=2), r"microcontroller\.tflite is over the budget: .* KB of RAM, not 2"),
    ],
)
def test_the_finished_files_are_held_to_the_budget(budget, message, model, tmp_path):
    with pytest.raises(ExportError, match=message):
        export(model, tmp_path / "out", IMAGES[:8], budget=budget)
    assert not list(tmp_path.iterdir())


def test_an_unknown_profile_is_named(model, tmp_path):
    with pytest.raises(ValueError, match=r"Unknown profile 'coral'\. Choose from: opencv, "):
        export(model, tmp_path, IMAGES, profiles="coral")


def test_the_opencv_example(bundle, photos, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["example", *map(str, [bundle, *photos])])
    runpy.run_path(EXAMPLES / "opencv_inference.py")
    labels = [line.rpartition(" ")[0] for line in capsys.readouterr().out.splitlines()]
    assert labels == [NAMES[label] for label in LABELS[:9]]


def write_clip(path, labels):
    """Writes the uncompressed video that OpenCV and Chromium's fake camera both read."""
    frames = [IMAGES[label == LABELS][0].repeat(8, 0).repeat(8, 1) for label in labels]
    data = (b"FRAME\n" + cv2.cvtColor(x, cv2.COLOR_RGB2YUV_I420).tobytes() for x in frames)
    path.write_bytes(b"YUV4MPEG2 W256 H128 F10:1 Ip A1:1 C420jpeg\n" + b"".join(data))
    return path


def test_the_camera_loop_ignores_one_odd_frame(bundle, tmp_path):
    for file in (EXAMPLES / "camera_loop.py", bundle / "predict.py"):
        shutil.copy(file, tmp_path)
    clip = write_clip(tmp_path / "clip.y4m", [2] * 5 + [1] + [2] * 3 + [0] * 5)
    command = [sys.executable, tmp_path / "camera_loop.py", bundle / "model.int8.tflite", clip]
    assert subprocess.check_output(command).decode().splitlines() == [NAMES[2], NAMES[0]]


def test_the_browser_example(bundle, photos, tmp_path, needs_web_runtime):
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags.append(f"--use-file-for-fake-video-capture={write_clip(tmp_path / 'clip.y4m', [2] * 3)}")
    with browser.example_page(bundle, *flags) as page:
        page.click("button")
        page.get_by_text(NAMES[2]).wait_for()
        page.set_input_files("input", bundle / "labels.txt")
        page.get_by_text("Error").wait_for()
        assert [browser.classify(page, x) for x in photos] == [NAMES[x] for x in LABELS[:9]]
