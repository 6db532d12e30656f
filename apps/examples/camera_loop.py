"""Prints what a camera sees whenever that changes: `python camera_loop.py MODEL [CAMERA]`.

CAMERA is a number, which is 0 by default, or a video file. Keep the bundle's `predict.py` beside
this file.
"""

import sys

import cv2
import numpy as np
from predict import Classifier

MEMORY = 0.7  # Averaging over recent frames keeps one bad frame from changing the answer.

classifier = Classifier(sys.argv[1])
source = sys.argv[2] if len(sys.argv) > 2 else "0"
camera = cv2.VideoCapture(int(source)) if source.isdigit() else cv2.VideoCapture(source)
if not camera.isOpened():
    sys.exit(f"Cannot open the camera {source}")

recent, shown = np.zeros(len(classifier.class_names)), None
while (frame := camera.read()[1]) is not None:
    probabilities = classifier.predict_frame(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    recent = MEMORY * recent + (1 - MEMORY) * probabilities
    if (label := classifier.class_names[recent.argmax()]) != shown:
        print(shown := label, flush=True)
