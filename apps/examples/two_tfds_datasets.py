"""Adapts between two TensorFlow Datasets: `python two_tfds_datasets.py mnist svhn_cropped`."""

import sys

import tensorflow_datasets as tfds

import kerasda

source_name, target_name = sys.argv[1:]
source = tfds.load(source_name, split="train")
target, target_test = tfds.load(target_name, split=["train", "test"])

model = kerasda.methods.CDAN("digits_cnn")
model.compile()
model.fit(source, target=target, epochs=2)  # The target's labels are ignored here.
print(model.evaluate(target_test, return_dict=True))
