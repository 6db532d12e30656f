"""Reads a dataset from TensorFlow Datasets."""

import numpy as np

from kerasda.data.domain import Domain
from kerasda.data.storage import scratch_folder, stack, temporary_space


def read_tfds(location: str) -> Domain:
    """Reads `tfds:NAME[:SPLIT]`; the split defaults to `train`."""
    import tensorflow_datasets as tfds  # It takes seconds to import.

    name, _, split = location.removeprefix("tfds:").partition(":")
    try:
        builder = tfds.builder(name)
        builder.download_and_prepare()
    except Exception as error:  # Its errors of lookup and download share no base class.
        raise ValueError(f"Cannot load {location}: {str(error).splitlines()[0]}") from error
    features = builder.info.features
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    if image_key not in features:
        raise ValueError(f"{location} has no images; its features are {list(features.keys())}")
    encoded = None in features[image_key].shape and hasattr(features[image_key], "encoding_format")
    decoders = {image_key: tfds.decode.SkipDecoding()} if encoded else None
    examples = builder.as_dataset(split or "train", decoders=decoders)
    images = examples.map(lambda example: example[image_key])
    if encoded:  # Images of mixed sizes wait as files until their size is chosen.
        folder, paths = scratch_folder(), []
        for index, content in enumerate(images.as_numpy_iterator()):
            paths.append(folder / f"{index}.png")
            with temporary_space():
                paths[-1].write_bytes(content)
    inputs = paths if encoded else stack(images.batch(256).as_numpy_iterator())
    if label_key not in features:
        return Domain(inputs, name=location)
    labels = examples.map(lambda example: example[label_key]).batch(256).as_numpy_iterator()
    names = getattr(features[label_key], "names", None)
    return Domain(inputs, np.concatenate(list(labels)), names, location)
