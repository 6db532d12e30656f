"""Adapts a backbone, a head and a discriminator of your own, on the demo's digits."""

import keras
from keras import layers

import kerasda
from kerasda_apps import digits

backbone = keras.Sequential(
    [
        keras.Input((16, 16, 3)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(16, 3, strides=2, activation="relu"),
        layers.Flatten(),
        layers.Dense(64, name="embedding"),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
    ]
)
head = keras.Sequential([layers.Dense(10), kerasda.layers.ResidualClassifier(), layers.Softmax()])
discriminator = keras.Sequential([layers.Dense(64, activation="relu"), layers.Dense(1)])

model = kerasda.methods.DANN(
    backbone, head=head, discriminator=discriminator, aligned_layers=["embedding"]
)
model.compile()
model.fit(digits.printed(), target=digits.handwritten(), epochs=3)
print(model.evaluate(digits.handwritten(), return_dict=True))
