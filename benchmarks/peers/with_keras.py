"""kerasda and ADAPT, on the very same Keras networks, which kerasda takes as a user's own."""

from typing import Any

import keras
import numpy as np
from keras import layers

import kerasda
from benchmarks.peers.workload import BOTTLENECK, CLASSES, EPOCHS, HIDDEN, Workload
from kerasda.tasks.classification import bottleneck


def backbone_of(work: Workload) -> keras.Model:
    inputs = keras.Input(work.network.shape)
    if work.name == "head":
        return keras.Model(inputs, layers.Identity()(inputs))
    return keras.Model(inputs, kerasda.backbones.PRESETS[work.name].architecture(inputs))


def kerasda_fit(work: Workload) -> None:
    aligned: dict[str, Any] = {"aligned_layers": ["bottleneck"]}
    model = kerasda.methods.METHODS[work.method](backbone_of(work), CLASSES, dropout=0, **aligned)
    model.compile()
    if work.folder:
        source, labels, target = work.folder / "source", None, work.folder / "target"
    else:
        source, labels, target = work.arrays()  # type: ignore[assignment]
    model.fit(source, labels, target=target, **_fit_options(work))


def adapt_fit(work: Workload) -> None:
    from adapt import feature_based

    backbone = backbone_of(work)
    encoder = keras.Model(backbone.input, bottleneck(backbone.output, BOTTLENECK, 0))
    options: dict[str, Any] = {"task": keras.Sequential([layers.Dense(CLASSES, "softmax")])}
    if work.method != "coral":
        hidden = [layers.Dense(HIDDEN, "relu") for _ in range(2)]
        options["discriminator"] = keras.Sequential([*hidden, layers.Dense(1, "sigmoid")])
    name = {"dann": "DANN", "coral": "DeepCORAL", "cdan": "CDAN"}[work.method]
    model = getattr(feature_based, name)(
        encoder, loss="categorical_crossentropy", optimizer=keras.optimizers.Adam(), **options
    )
    if work.folder:
        source, target = (
            keras.utils.image_dataset_from_directory(
                work.folder / domain,
                label_mode=mode,
                batch_size=None,
                image_size=work.network.shape[:2],
            )
            for domain, mode in (("source", "categorical"), ("target", None))
        )
        model.fit(source, Xt=target, **_fit_options(work))
    else:
        source, labels, target = work.arrays()
        model.fit(source, np.eye(CLASSES, dtype="f")[labels], target, **_fit_options(work))


def _fit_options(work: Workload) -> dict[str, Any]:
    return {
        "batch_size": work.network.batch_size,
        "epochs": EPOCHS,
        "verbose": 0,
        "callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=work.end_epoch)],
    }
