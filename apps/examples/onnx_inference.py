"""Classifies an image with ONNX Runtime alone: `python onnx_inference.py MODEL.onnx IMAGE`."""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

model_path, image_path = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path)
class_names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
_, height, width, _ = session.get_inputs()[0].shape

image = ImageOps.exif_transpose(Image.open(image_path)).convert("RGB")
pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
((probabilities,),) = session.run(None, {"pixels": pixels[None]})
print(class_names[probabilities.argmax()], probabilities.max())
