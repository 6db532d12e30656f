import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasda import layers

RANDOM = np.random.default_rng(0)


def test_gradient_reversal_follows_its_variable_in_a_traced_function():
    layer, x = layers.GradientReversal(0.5), tf.constant([1.5, -2.0])

    @tf.function
    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, tape.gradient(y, x)

    np.testing.assert_array_equal(run(), [x, [-0.5, -0.5]])
    layer.strength.assign(2.0)
    np.testing.assert_array_equal(run(), [x, [-2, -2]])


@pytest.mark.parametrize("distribution", ["gaussian", "bernoulli", "uniform"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_multilinear_map_preserves_the_product_of_dot_products(distribution, count):
    inputs = [RANDOM.uniform(0.5, 1, (2, 3 + at)).astype("float32") for at in range(count)]
    layer = layers.RandomizedMultilinearMap(100_000, distribution, seed=1)
    first, second = layer(inputs).numpy()
    assert first @ second == pytest.approx(np.prod([x[0] @ x[1] for x in inputs]), rel=0.05)
    assert not layer.trainable_weights


def test_multilinear_map_names_a_wrong_distribution():
    with pytest.raises(ValueError, match="'cauchy'"):
        layers.RandomizedMultilinearMap(distribution="cauchy")


def test_residual_classifier_starts_near_the_identity():
    logits, layer = RANDOM.normal(size=(5, 4)).astype("float32"), layers.ResidualClassifier()
    outputs = layer(logits)
    first, first_bias, second, second_bias = layer.get_weights()
    residual = np.maximum(logits @ first + first_bias, 0) @ second + second_bias
    np.testing.assert_allclose(outputs, logits + residual, atol=1e-6)
    assert 0 < np.abs(residual).max() < 0.01


def test_conv_m_has_the_papers_first_module():
    layer = layers.ConvM()
    assert layer(np.ones((1, 9, 9, 64), "float32")).shape == (1, 9, 9, 160)
    assert layer.count_params() == 51_712


def test_random_view_changes_images_only_as_told():
    images = RANDOM.uniform(0, 255, (16, 6, 8, 3)).astype("float32")
    np.testing.assert_array_equal(layers.RandomView(zoom=0.5)(images), images)
    np.testing.assert_allclose(layers.RandomView()(images, training=True), images, atol=1e-2)
    keras.utils.set_random_seed(0)
    flipped = layers.RandomView(flip=True)(images, training=True).numpy()
    same, mirrored = (
        np.abs(flipped - x).max((1, 2, 3)) < 0.01 for x in (images, images[:, :, ::-1])
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_repainting_keeps_a_shape_but_not_its_colours():
    keras.utils.set_random_seed(0)
    images = np.zeros((64, 24, 24, 3), "float32")
    images[:, :, 12:] = 255
    painted = layers.RandomView(repaint=1)(images, training=True).numpy()
    contrast = painted[:, :, 12:].mean((1, 2)) - painted[:, :, :12].mean((1, 2))
    assert np.median(np.abs(contrast).max(axis=1)) > 64
    assert 0.3 < np.mean(contrast > 0) < 0.7


def test_layers_save_inside_a_users_model(tmp_path):
    images = keras.Input((4, 4, 3))
    maps = layers.ConvM(*[(4, 4, 4)] * 3)(layers.RandomView(0.1)(images))
    features = layers.GradientReversal(0.3)(keras.layers.Flatten()(maps))
    logits = layers.ResidualClassifier()(keras.layers.Dense(3)(features))
    model = keras.Model(images, layers.RandomizedMultilinearMap(8)([features, logits]))
    model.save(tmp_path / "model.keras")
    x = RANDOM.random((2, 4, 4, 3), "float32")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))


def test_a_shear_needs_no_tensor_much_larger_than_its_images():
    layer = layers.RandomView(shear=0.3)
    spec = tf.TensorSpec((8, 224, 224, 3))
    graph = tf.function(lambda x: layer(x, training=True)).get_concrete_function(spec).graph
    tensors = [x for operation in graph.get_operations() for x in operation.outputs]
    assert max(x.shape.num_elements() or 0 for x in tensors) == spec.shape.num_elements()


def test_a_shear_moves_each_row_in_proportion_to_its_height():
    ramp = np.broadcast_to(np.arange(32, dtype="f")[:, None], (4, 32, 32, 1))
    shifts = np.asarray(layers.RandomView(shear=0.3)(ramp, training=True))[:, :, 16, 0] - 16
    assert np.abs(shifts).max() > 0.1
    np.testing.assert_allclose(shifts, shifts[:, -1:] * np.linspace(-1, 1, 32), atol=1e-4)


def test_random_view_in_half_precision():
    images = np.random.default_rng(0).uniform(0, 255, (2, 16, 16, 3)).astype("f")
    views = []
    for dtype in ("float32", "mixed_float16"):
        keras.utils.set_random_seed(0)
        views.append(
            layers.RandomView(0.2, 0.1, 0.2, True, 0.2, 0.5, dtype=dtype)(images, training=True)
        )
    np.testing.assert_allclose(*views, atol=2)
