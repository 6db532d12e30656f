"""Every method segments, or says that it does not."""

import keras
import numpy as np
import pytest
from keras import layers

from kerasda.layers import RandomView, RandomWindow
from kerasda.methods import ADVENT, METHODS, SourceOnly
from kerasda.methods.fda import swap_amplitudes
from tests.shifts import same_weights, scenes, shapes

SOURCE, TARGET = scenes(32, 0, side=24), scenes(32, 1, tint=20, side=24)


def backbone():
    keras.utils.set_random_seed(0)
    stack = [layers.Rescaling(1 / 64, -2), layers.Conv2D(8, 3, 2, "same", activation="relu")]
    stack += [layers.Conv2D(8, 3, 2, "same"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((24, 24, 3)), *stack])


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.segments])
def test_segments_then_saves(name, tmp_path):
    model = METHODS[name](backbone(), seed=0)
    model.compile(keras.optimizers.Adam(0.02), anneal=True, jit_compile=model.needs_masks)
    history = model.fit(SOURCE, target=TARGET[0], steps=120, steps_per_epoch=60, verbose=0).history
    terms = {key: x[-1] for key, x in history.items() if key.endswith("_loss")}
    assert len(terms) == (1 if name in ("source_only", "adabn") else 2)
    assert all(terms.values())
    images, masks = scenes(8, 2, tint=20, side=24)
    is_right = (model.predict(images, verbose=0).argmax(axis=-1) == masks)[masks != 255]
    assert is_right.mean() > 0.85
    assert model.evaluate(images, masks, verbose=0)[1] == pytest.approx(is_right.mean())

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.task, len(loaded.weights)) == (model.task, len(model.weights))
    assert same_weights(loaded, model)


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if not method.segments])
def test_other_methods_refuse_by_name(name):
    with pytest.raises(ValueError, match=f"{METHODS[name].__name__} does not work on segmentation"):
        METHODS[name](backbone(), task="segmentation")


def test_a_task_and_its_labels_must_match():
    def fit(model, data):
        model.compile()
        model.fit(data, target=data[0], steps=1, verbose=0)

    with pytest.raises(ValueError, match="needs a mask for each image"):
        fit(ADVENT(backbone()), shapes(8, 0, side=24))
    with pytest.raises(ValueError, match='task="segmentation"'):
        fit(SourceOnly(backbone(), 3), SOURCE)
    with pytest.raises(ValueError, match="use `RandomWindow`"):
        fit(SourceOnly(backbone(), augmentation=RandomView(0.1)), SOURCE)


def test_ignored_pixels_are_in_no_loss():
    model, (images, masks) = SourceOnly(backbone(), 3, task="segmentation"), scenes(4, 0, side=24)
    model.compile()
    masks[:, :12] = 255
    outputs, is_counted = model.predict(images, verbose=0), masks != 255
    expected = -np.log(outputs[is_counted, masks[is_counted]]).mean()
    assert model.evaluate(images, masks, verbose=0)[0] == pytest.approx(expected, rel=1e-4)


def test_a_window_moves_masks_with_their_images_and_blends_no_classes():
    masks = np.float32(scenes(16, 0)[1] == 2)[..., None] * 200
    data = {"images": masks.repeat(3, -1), "segmentation_masks": masks}
    moved = RandomWindow((20, 24), zoom=0.4, flip=True)(data, training=True)
    images, windows = (np.asarray(moved[key])[..., 0] for key in data)
    assert (windows.shape, set(np.unique(windows))) == ((16, 20, 24), {0, 200})
    assert np.mean((images > 100) == (windows > 100)) > 0.99


def test_the_fourier_swap_matches_numpy():
    images, styles = np.random.default_rng(0).random((2, 2, 10, 20, 3), np.float32)
    own, other = (np.fft.fft2(each, axes=(1, 2)) for each in (images, styles))
    low = np.ix_(range(2), [-1, 0, 1], [-2, -1, 0, 1, 2])
    own[low] *= abs(other[low]) / abs(own[low])
    expected = np.fft.ifft2(own, axes=(1, 2)).real
    np.testing.assert_allclose(swap_amplitudes(images, styles, 0.11), expected, atol=1e-4)
