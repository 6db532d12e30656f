"""Runs an exported file in the runtime that it is for, on one thread."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasda_export import microcontroller
from kerasda_export.profiles import Profile
from kerasda_runtime import Classifier, from_output, to_input

MOST_TIMED_RUNS = 500
# These are what `predict.py` uses, with their packages. They stand in for a missing runtime.
OWN_RUNTIMES = {"onnx": ("ONNX Runtime", "onnxruntime"), "tflite": ("LiteRT", "ai-edge-litert")}


class Session(NamedTuple):
    """An open file.

    Attributes:
        runtime: The name of what runs it.
        version: That runtime's version.
        run: Returns the outputs for one image, given as uint8 `[1, H, W, 3]`.
        clock: What times it. CPU time is not lengthened by other programs on a busy machine.
    """

    runtime: str
    version: str
    run: Callable[[np.ndarray], np.ndarray]
    clock: Callable[[], float] = time.process_time

    def latency_ms(self, pixels: np.ndarray, seconds: float = 0.3) -> float:
        """Returns the mean time that one image takes, after a first run."""
        self.run(pixels)
        start, count = self.clock(), 0
        while (elapsed := self.clock() - start) < seconds and count < MOST_TIMED_RUNS:
            self.run(pixels)
            count += 1
        return 1000 * elapsed / count


@contextmanager
def open_session(path: Path, profile: Profile) -> Iterator[Session]:
    """Opens a file in its runtime or, if that is not installed, in that of `predict.py`."""
    with ExitStack() as stack:
        try:
            session = OPENERS.get(profile.runtime, _predict_py)(path, profile, stack)
        except ModuleNotFoundError:
            session = _predict_py(path, profile, stack)
        yield session


def _predict_py(path: Path, profile: Profile, stack: ExitStack) -> Session:
    name, package = OWN_RUNTIMES[profile.format]
    return Session(name, metadata.version(package), Classifier(path, threads=1).predict)


def _opencv(path: Path, profile: Profile, stack: ExitStack) -> Session:
    import cv2

    stack.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)
    network = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))

    def run(pixels: np.ndarray) -> np.ndarray:
        network.setInput(to_input(pixels, profile.input_type, profile.channels_first))
        return network.forward()

    return Session(profile.runtime, cv2.__version__, run)


def _openvino(path: Path, profile: Profile, stack: ExitStack) -> Session:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # Or the import reports to Intel.
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": 1})

    def run(pixels: np.ndarray) -> np.ndarray:
        return model(to_input(pixels, profile.input_type, profile.channels_first))[0]

    return Session(profile.runtime, metadata.version("openvino"), run)


def _web(path: Path, profile: Profile, stack: ExitStack) -> Session:
    """Runs the WebAssembly build in Node.js, where that finds the package `onnxruntime-web`."""
    node = shutil.which("node")
    script = Path(__file__).with_name("web_runtime.cjs").read_text()
    find = "require('onnxruntime-web').env.versions.web"
    if not node or not (version := subprocess.run([node, "-p", find], capture_output=True).stdout):
        raise ModuleNotFoundError("onnxruntime-web")
    command = [node, "-e", script, str(path.absolute())]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(process)

    def run(pixels: np.ndarray) -> np.ndarray:
        assert process.stdin and process.stdout
        process.stdin.write(pixels.tobytes().hex().encode() + b"\n")
        process.stdin.flush()
        if (line := process.stdout.readline().decode()).startswith("error") or not line:
            raise RuntimeError(f"{profile.runtime} stopped. {line}")
        return np.array([line.split(",")], np.float32)

    return Session(profile.runtime, version.decode().strip(), run, time.perf_counter)


def _micro(path: Path, profile: Profile, stack: ExitStack) -> Session:
    """Gives the interpreter no more memory than the report says that it needs."""
    from tflite_micro import runtime

    content = path.read_bytes()
    interpreter = runtime.Interpreter.from_bytes(
        content, arena_size=microcontroller.measure_arena(content)
    )

    def run(pixels: np.ndarray) -> np.ndarray:
        interpreter.set_input(to_input(pixels, profile.input_type), 0)
        interpreter.invoke()
        return from_output(interpreter.get_output(0), interpreter.get_output_details(0))

    return Session(profile.runtime, metadata.version("tflite-micro"), run)


OPENERS = {
    "OpenCV": _opencv,
    "OpenVINO": _openvino,
    "ONNX Runtime Web": _web,
    "TFLite Micro": _micro,
}
