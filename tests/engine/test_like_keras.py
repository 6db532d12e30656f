"""`SourceOnly` does what a plain Keras model of the same layers does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import kerasda
from kerasda.methods import DAH, DANN, SourceOnly
from tests.shifts import blobs, dense_backbone, same_weights, shapes, small_backbone

(X, Y), VALIDATION = blobs(24, 0), blobs(20, 1, 0.5)
WEIGHTS = np.linspace(0, 2, 24, dtype="float32")


def dataset(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(8)


def pair(loss="sparse_categorical_crossentropy", metrics=lambda: ["accuracy"], bias=0.0):
    """Ours and Keras' own, with equal weights."""
    models = []
    for is_ours in (True, False):
        backbone = dense_backbone()
        head = keras.Sequential([keras.Input((6,)), layers.Dense(3, "softmax")])
        head.layers[0].bias.assign([bias, 0, 0])
        model = SourceOnly(backbone, head=head) if is_ours else keras.Sequential([backbone, head])
        model.compile(keras.optimizers.SGD(0.1), loss, metrics=metrics())
        models.append(model)
    return models


FITS = {
    "sample_weight": lambda: {"sample_weight": WEIGHTS},
    "class_weight": lambda: {"class_weight": {0: 3.0, 2: 0.5}},
    "a dataset's weights": lambda: {"x": dataset(X, Y, WEIGHTS), "y": None, "batch_size": None},
    "validation_data before a split": lambda: {
        "validation_data": VALIDATION,
        "validation_split": 0.5,
    },
    "weighted validation": lambda: {"validation_data": (*VALIDATION, WEIGHTS[:20])},
    "validation_steps": lambda: {"validation_data": VALIDATION, "validation_steps": 1},
    "validation_batch_size": lambda: {
        "validation_data": VALIDATION,
        "validation_steps": 2,
        "validation_batch_size": 3,
    },
    "validation_freq": lambda: {"validation_data": VALIDATION, "validation_freq": [2]},
    "initial_epoch": lambda: {"initial_epoch": 1},
    "steps_per_epoch": lambda: {
        "x": dataset(X, Y).repeat(),
        "y": None,
        "batch_size": None,
        "steps_per_epoch": 2,
    },
}


def assert_same_fit(ours, theirs, arguments):
    defaults = {"x": X, "y": Y, "batch_size": 8, "epochs": 2, "shuffle": False, "verbose": 0}
    found, expected = (model.fit(**defaults | arguments()) for model in (ours, theirs))
    assert found.epoch == expected.epoch
    assert found.history.keys() - {"task_loss"} == expected.history.keys()
    for name, values in expected.history.items():
        np.testing.assert_allclose(found.history[name], values, rtol=1e-4, err_msg=name)
    np.testing.assert_allclose(ours(X), theirs(X), atol=1e-5)


@pytest.mark.parametrize("name", FITS)
def test_fit(name):
    assert_same_fit(*pair(), FITS[name])


def test_a_confidently_wrong_input_still_has_a_gradient():
    ours, theirs = pair(bias=200.0)
    assert_same_fit(ours, theirs, dict)
    assert ours.history.history["loss"][0] > 100


def test_evaluate():
    ours, theirs = pair()
    for arguments in (
        {"x": X, "y": Y, "sample_weight": WEIGHTS},
        {"x": X, "y": Y, "batch_size": 5, "steps": 2},
        {"x": dataset(X, Y, WEIGHTS)},
        {"x": dataset(X, Y).repeat(), "steps": 2, "return_dict": True},
    ):
        expected = theirs.evaluate(verbose=0, **arguments)
        assert ours.evaluate(verbose=0, **arguments) == pytest.approx(expected, rel=1e-4)
    expected = theirs.evaluate(X, Y, sample_weight=WEIGHTS, verbose=0)
    found = ours.evaluate(kerasda.data.Domain(X, Y), sample_weight=WEIGHTS, verbose=0)
    assert found == pytest.approx(expected, rel=1e-4)


def test_each_loss_and_metric_gets_labels_in_the_form_that_it_takes():
    def unnamed(labels, outputs):
        return keras.losses.sparse_categorical_crossentropy(labels, outputs)

    def metrics():
        return ["accuracy", keras.metrics.F1Score()]

    ours, theirs = pair(unnamed, metrics)[0], pair("categorical_crossentropy", metrics)[1]
    settings = {"batch_size": 8, "shuffle": False, "epochs": 1, "verbose": 2}
    found = ours.fit(X, Y, validation_data=(X, Y), **settings).history
    for name, values in theirs.fit(X, np.eye(3)[Y], **settings).history.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4)


def test_dah_heeds_class_weights():
    def fit(class_weight):
        model = DAH(dense_backbone(), bits=8, seed=0)
        model.compile(run_eagerly=True)
        model.fit(X, Y, target=X, class_weight=class_weight, epochs=1, verbose=0)
        return model

    plain = fit(None)
    assert same_weights(plain, fit({0: 1.0}))
    assert not same_weights(plain, fit({0: 0.1}))


@pytest.mark.parametrize("warmup", [0.0, 0.5])
def test_an_eager_step_is_never_traced_and_trains_as_a_traced_one(warmup):
    def needs_numpy(labels, outputs):
        assert np.isfinite(outputs.numpy()).all()
        return keras.losses.sparse_categorical_crossentropy(labels, outputs)

    def fit(loss, **options):
        model = DANN(dense_backbone(), bottleneck_units=8, warmup=warmup, seed=0)
        model.compile(keras.optimizers.SGD(0.1, 0.9), loss, **options)
        return model.fit(X, Y, target=X + 1, epochs=4, batch_size=8, verbose=0).history

    eager, traced = fit(needs_numpy, run_eagerly=True), fit("sparse_categorical_crossentropy")
    assert eager.keys() == traced.keys()
    for name, values in traced.items():
        np.testing.assert_allclose(eager[name], values, rtol=1e-4)


def test_training_goes_on_after_a_nan_as_if_it_had_not_been():
    def fit(*spoiled):
        model = DANN(dense_backbone(), bottleneck_units=8, seed=0)
        model.compile()
        for target in spoiled:
            with pytest.raises(FloatingPointError, match="stopped being finite"):
                model.fit(X, Y, target=target, epochs=2, verbose=0)
        model.fit(X, Y, target=X, epochs=2, verbose=0)
        return model

    assert same_weights(fit(X * np.nan), fit())


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.eye(3)[Y] + np.eye(3)[0], "sums to 2"), (Y - 1, "-1"), ((Y - 1).astype(str), "-1")],
)
def test_labels_that_are_not_one_class_each_are_refused(labels, message):
    model = SourceOnly(dense_backbone())
    model.compile()
    with pytest.raises(ValueError, match=message):
        model.fit(X, labels, epochs=1, verbose=0)


@pytest.mark.parametrize("structure", [list, lambda inputs: dict(zip("ab", inputs, strict=True))])
def test_a_backbone_of_several_inputs_is_refused(structure):
    inputs = [keras.Input((4,), name=name) for name in "ab"]
    with pytest.raises(ValueError, match="must have one input"):
        SourceOnly(keras.Model(structure(inputs), layers.Concatenate()(inputs)))


def test_channels_first_is_refused():
    model = SourceOnly(small_backbone(), 3)
    model.compile()
    keras.config.set_image_data_format("channels_first")
    try:
        for use in (lambda: DANN("digits_cnn"), lambda: model.fit(*shapes(9, 0), epochs=1)):
            with pytest.raises(ValueError, match="channels_last"):
                use()
    finally:
        keras.config.set_image_data_format("channels_last")


def test_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match="KERAS_BACKEND=tensorflow"):
        DANN("digits_cnn")


def test_a_schedule_of_ones_own_needs_no_registration():
    class Halving(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * 0.5 ** keras.ops.cast(step, "float32")

    ours, plain = pair()
    for model in (ours, plain):
        model.compile(keras.optimizers.SGD(Halving()), "sparse_categorical_crossentropy")
        model.fit(X, Y, batch_size=8, epochs=1, shuffle=False, verbose=0)
    np.testing.assert_allclose(ours.predict(X, verbose=0), plain.predict(X, verbose=0), atol=1e-5)
