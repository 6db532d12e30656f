"""Reads a value from eight sensors, one of which has drifted in the field."""

import keras
import numpy as np
from keras import layers

import kerasda

random = np.random.default_rng(0)
lab_values, field_values = random.uniform(-1, 1, (2, 1000, 1))
lab = lab_values + random.normal(0, 0.1, (1000, 8))
field = field_values + random.normal(0, 0.1, (1000, 8))
field[:, 0] += 4

for method in (kerasda.methods.SourceOnly, kerasda.methods.DAN):
    keras.utils.set_random_seed(0)
    backbone = keras.Sequential([keras.Input((8,)), layers.Dense(16, activation="tanh")])
    model = method(backbone, head=keras.Sequential([layers.Dense(1)]))
    model.compile(loss="mean_squared_error")
    model.fit(lab, lab_values, target=field, verbose=0)
    print(method.__name__, "error in the field:", model.evaluate(field, field_values, verbose=0))
