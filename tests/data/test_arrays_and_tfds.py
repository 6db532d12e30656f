import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from kerasda.data import load
from tests.shifts import CLASSES, shapes

IMAGES, LABELS = shapes(12, 0)


def test_npz_with_splits_and_class_names(tmp_path):
    arrays = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[:5], "y_test": LABELS[:5]}
    np.savez(tmp_path / "a.npz", class_names=CLASSES, **arrays)
    np.testing.assert_array_equal(load(tmp_path / "a.npz").inputs, IMAGES)
    test = load(f"{tmp_path}/a.npz:test")
    assert (test.labels.tolist(), test.class_names) == (LABELS[:5].tolist(), CLASSES)


def test_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(ValueError, match=r"Cannot read .*a\.npz.*pickle"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("name", "shape"), [("one_size", (8, 8, 3)), ("any_size", (None, None, 3))]
)
def test_tfds(name, shape, tmp_path):
    tfds.core.add_data_dir(tmp_path)
    features = {"image": tfds.features.Image(shape=shape)}
    features["label"] = tfds.features.ClassLabel(names=CLASSES)
    examples = tf.data.Dataset.from_tensor_slices({"image": IMAGES, "label": LABELS})
    tfds.dataset_builders.store_as_tfds_dataset(
        name,
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": examples.take(2), "test": examples.take(12)},
        data_dir=tmp_path,
    )
    domain = load(f"tfds:{name}:test")
    assert domain.class_names == CLASSES
    pairs = zip(map(bytes, domain.pixels((8, 8))), domain.labels, strict=True)
    assert dict(pairs) == dict(zip(map(bytes, IMAGES), LABELS, strict=True))
    assert len(load(f"tfds:{name}")) == 2
