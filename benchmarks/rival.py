"""The default recipe from amazon to webcam, cold, against ADAPT with several times as long.

Needs `KERASDA_DATA`, the `peers` extra and an idle machine. ADAPT fine-tunes the same student, on
the same augmentation, by CDAN. That ties with MDD as its best method in our Office-31 table.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

import kerasda
from benchmarks.records import Records, write_table
from benchmarks.tasks import domains_of
from kerasda.recipe.plans import STUDENT_BLOCKS
from kerasda.tasks.classification import bottleneck
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_runtime import Classifier


def ours() -> dict[str, Any]:
    source, target, _ = domains_of("office31", "A→W")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERASDA_CACHE"] = folder
        start = time.perf_counter()
        model = kerasda.adapt(source, target, verbose=0)
        export(model, bundle := Path(folder, "bundle"), target)
        seconds = time.perf_counter() - start
        accuracy = evaluate(Classifier(bundle / "model.int8.tflite"), target)["accuracy"]
    return {"seconds": round(seconds), "accuracy": accuracy, "side": model.built_shape[1]}


def theirs(seconds: float, side: int) -> dict[str, Any]:
    from adapt.feature_based import CDAN

    source, target, _ = domains_of("office31", "A→W")
    start = time.perf_counter()
    view = kerasda.layers.RandomView(zoom=0.25, shift=0.1, colour=0.2)
    backbone = kerasda.backbones.create("mobilenet_v2", side, STUDENT_BLOCKS)
    pixels = keras.Input((side, side, 3))
    hidden = [layers.Dense(256, "relu") for _ in range(2)]
    model = CDAN(
        keras.Model(pixels, bottleneck(backbone(view(pixels)), 128, 0.2)),
        keras.Sequential([layers.Dense(31, "softmax")]),
        keras.Sequential([*hidden, layers.Dense(1, "sigmoid")]),
        lambda_=keras.Variable(0.0, trainable=False),
        copy=False,
        loss="categorical_crossentropy",
        optimizer=keras.optimizers.SGD(momentum=0.9),
    )

    def follow_the_papers_schedules(batch: int, logs: Any) -> None:
        progress = (time.perf_counter() - start) / seconds
        model.stop_training = progress >= 1
        model.lambda_.assign(np.tanh(5 * progress))
        for optimizer in (model.optimizer, model.optimizer_enc, model.optimizer_disc):
            rate = 0.003 if optimizer is model.optimizer_enc else 0.01
            optimizer.learning_rate.assign(rate / (1 + 10 * progress) ** 0.75)

    inputs, unlabelled = (np.float32(domain.pixels((side, side))) for domain in (source, target))
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=follow_the_papers_schedules)
    labels = np.eye(31, dtype="f")[source.required_labels()]
    model.fit(inputs, labels, unlabelled, batch_size=32, epochs=10**4, callbacks=[clock], verbose=0)
    accuracy = np.mean(model.predict(unlabelled, verbose=0).argmax(axis=1) == target.labels)
    return {"seconds": round(seconds), "accuracy": float(accuracy)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--times", type=float, default=4, help="ADAPT's time, as a multiple of ours"
    )
    times, records = parser.parse_args().times, Records("rival")
    if not records.find(library="kerasda"):
        records.add(library="kerasda", **ours())
    (reference,) = records.find(library="kerasda")
    if not records.find(library="ADAPT"):
        records.add(library="ADAPT", **theirs(times * reference["seconds"], reference["side"]))
    rows = [
        [x["library"], f"{x['seconds'] / 60:.1f}", f"{100 * (1 - x['accuracy']):.1f}"]
        for x in records.find()
    ]
    write_table("rival", ["library", "minutes", "errors"], rows)


if __name__ == "__main__":
    main()
