"""Runs one bundle in every runtime that is installed.

`export` writes the bundle, of the default recipe or of a given model. `run` then measures what has
no record yet, so it can be repeated with other versions of the runtimes. It needs
`KERASDA_DATA` and the `test` extra.
"""

import argparse
import json
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import kerasda
from benchmarks import browser
from benchmarks.peers import with_mediapipe
from benchmarks.records import COMMIT, Records, write_table
from benchmarks.tasks import domains_of
from kerasda.recipe.features import cache_folder
from kerasda_export import export, profiles
from kerasda_export.description import inference_graph
from kerasda_export.runtimes import Session, open_session
from kerasda_runtime import Classifier

IMAGES = 400
TIMED_RUNS = 30
PROFILES = [
    *profiles.INT8,
    *profiles.FLOAT,
    replace(profiles.INT8[1], runtime="OpenCV"),
    *(profile for profile in profiles.ON_REQUEST if profile.name != "web"),
]
TIMED_SCRIPT = """async ([height, width]) => {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  const session = await ort.InferenceSession.create("model.web.onnx");
  const pixels = new ort.Tensor("uint8", new Uint8Array(3 * height * width), [1, height, width, 3]);
  window.run = async (count) => { while (count--) await session.run({ pixels }); };
}"""

Result = tuple[Sequence[str], float | None]  # Each image's label, and the latency in milliseconds.
Run = tuple[str, str, Callable[[], Result]]  # The runtime, the file, and what measures them.


def write_bundle(folder: Path, saved: Path | None) -> None:
    """Also saves images at the model's size, so that no runtime resizes, with Keras' labels."""
    source, target, _ = domains_of("office31", "A→W")
    model = keras.saving.load_model(saved) if saved else kerasda.adapt(source, target)
    shutil.rmtree(folder, ignore_errors=True)
    export(model, folder, target, profiles=[each.name for each in profiles.ON_REQUEST])
    graph = inference_graph(model)
    pixels = target.sample(IMAGES).pixels(graph.size)
    (folder / "images").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(folder / "images" / f"{index:04}.png")
    np.save(folder / "labels.npy", np.array(graph.output_names)[graph.run(pixels).argmax(1)])


def runs(folder: Path, pythons: Sequence[Sequence[str]]) -> Iterator[Run]:
    paths = sorted((folder / "images").iterdir())
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    names = np.array(Classifier(folder / "model.int8.onnx").class_names)

    def in_process(session: Session) -> Result:
        labels = [names[session.run(image[None]).argmax()] for image in pixels]
        return labels, session.latency_ms(pixels[:1], seconds=3)

    def in_browser() -> Result:
        with browser.example_page(folder) as page:
            labels = [browser.classify(page, path) for path in paths]
            page.evaluate(TIMED_SCRIPT, pixels.shape[1:3])
            (tools := page.context.new_cdp_session(page)).send("Performance.enable")
            times = []
            for _ in range(5):
                page.evaluate(f"run({TIMED_RUNS})")
                metrics = tools.send("Performance.getMetrics")["metrics"]
                times += [each["value"] for each in metrics if each["name"] == "ThreadTime"]
        return labels, 1000 * float(np.median(np.diff(times))) / TIMED_RUNS

    def in_mediapipe(name: str) -> Result:
        return with_mediapipe.classify(folder / name, paths), None

    def in_script(python: str, name: str) -> Result:
        command = [*shlex.split(python), str(folder / "predict.py"), str(folder / name)]
        subprocess.run([*command, "--check"], check=True)
        lines = subprocess.check_output([*command, "--json", folder / "images"]).splitlines()
        return [json.loads(line)["label"] for line in lines], None

    for profile in PROFILES:
        with open_session(folder / profile.file_name(), profile) as session:
            stand_in = "" if session.runtime == profile.runtime else f", for {profile.runtime}"
            runtime = f"{session.runtime} {session.version}{stand_in}"
            yield runtime, profile.file_name(), partial(in_process, session)
    if package := browser.web_runtime():
        version = json.loads((package / "package.json").read_text())["version"]
        yield f"ONNX Runtime Web {version} in Chromium", "model.web.onnx", in_browser
    small = profiles.INT8[0].file_name()
    yield f"MediaPipe {metadata.version('mediapipe')}", small, partial(in_mediapipe, small)
    for label, python in pythons:
        for name in (profile.file_name() for profile in profiles.INT8):
            yield label, name, partial(in_script, python, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["export", "run"])
    parser.add_argument("--model", type=Path, help="a .keras model of amazon to webcam")
    parser.add_argument(
        "--python",
        nargs=2,
        action="append",
        default=[],
        metavar=("LABEL", "COMMAND"),
        help="another interpreter for predict.py, such as an old or an emulated one",
    )
    arguments = parser.parse_args()
    folder, records = cache_folder() / "benchmark" / "deployment", Records("deployment")
    if arguments.stage == "export":
        write_bundle(folder, arguments.model)
        records.path.write_text("")
        return
    for runtime, name, measure in runs(folder, arguments.python):
        if not records.find(runtime=runtime, file=name):
            labels, latency = measure()
            same = int(np.sum(labels == np.load(folder / "labels.npy")))
            size = (folder / name).stat().st_size
            records.add(
                runtime=runtime, file=name, bytes=size, same=same, ms=latency, commit=COMMIT
            )
    rows = [
        [
            row["runtime"],
            f"`{row['file']}`",
            f"{row['bytes'] / 1e6:.1f}",
            f"{row['same']} of {IMAGES}",
            f"{row['ms']:.1f}" if row["ms"] else "",
        ]
        for row in records.find()
    ]
    header = ["runtime", "file", "MB", "agreement with Keras", "latency, ms"]
    write_table("runtimes", header, sorted(rows))


if __name__ == "__main__":
    main()
