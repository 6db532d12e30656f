from pathlib import Path
from typing import Any

import kerasda
from kerasda_apps import digits, evaluation
from kerasda_apps.devices import announce_device
from kerasda_export import export
from kerasda_export.folder import claim
from kerasda_runtime import Classifier


def run_demo(out: Path) -> tuple[dict[str, Any], dict[str, float], int]:
    """Writes a bundle, and returns its report, each model's accuracy and the number of digits."""
    with claim(out):
        announce_device()
        source, target = digits.printed(), digits.handwritten()
        print("Training on printed digits alone, for comparison")
        baseline = kerasda.adapt(source, target, method="source_only", image_size=digits.SIDE)
        print("Adapting to unlabelled handwriting")
        model = kerasda.adapt(source, target, image_size=digits.SIDE)
        report = export(model, out, calibration=target)
    accuracies = {"source only": baseline.evaluate(target, verbose=0, return_dict=True)["accuracy"]}
    for name in ("model.int8.tflite", "model.int8.onnx"):
        accuracies[name] = evaluation.evaluate(Classifier(out / name), target)["accuracy"]
    return report, accuracies, len(target)
