"""Classifies images with OpenCV alone: `python opencv_inference.py BUNDLE IMAGE...`.

The bundle must have been written with `--for opencv`. In C++, the calls have the same names.
"""

import json
import sys
from pathlib import Path

import cv2

bundle, *paths = sys.argv[1:]
report = json.loads(Path(bundle, "report.json").read_text())
height, width, _ = report["input_shape"]
network = cv2.dnn.readNetFromONNX(f"{bundle}/model.opencv.onnx")

for path in paths:
    image = cv2.imread(path)
    if image is None:
        sys.exit(f"{path}: not an image")
    if region := report["preprocessing"]["region"]:
        left, top, columns, rows = region
        image = image[top : top + rows, left : left + columns]
    # `blobFromImage` could resize too, but it does not antialias.
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    network.setInput(cv2.dnn.blobFromImage(image, swapRB=True))
    (probabilities,) = network.forward()
    print(report["class_names"][probabilities.argmax()], probabilities.max())
