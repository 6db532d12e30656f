"""`fit` takes every kind of input and behaves as in Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import kerasda
from kerasda.methods import DAN, DANN, DDC, MCC, RMAN, SourceOnly
from tests.shifts import (
    CLASSES,
    accuracy,
    blobs,
    dense_backbone,
    same_weights,
    save_folder,
    shapes,
    small_backbone,
)

(X, Y), (TARGET, TARGET_LABELS) = shapes(24, 0), shapes(40, 1, "hazy")


class Batched(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return len(self.arrays[0]) // 8

    def __getitem__(self, index):
        return tuple(array[8 * index : 8 * index + 8] for array in self.arrays)


def fitted(*args, method=DDC, backbone=None, loss=None, **kwargs):
    model = method(small_backbone() if backbone is None else backbone, seed=0, bottleneck_units=8)
    model.compile(loss=loss)
    model.fit(*args, **{"epochs": 1, "batch_size": 8, "verbose": 0} | kwargs)
    return model


def slices(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays if len(arrays) > 1 else arrays[0])


KINDS = {
    "one-hot": lambda: ((X, np.eye(3)[Y]), TARGET),
    "names": lambda: ((X, np.array(CLASSES)[Y]), TARGET),
    "unbatched": lambda: (slices(X, Y), slices(TARGET)),
    "batched": lambda: (slices(X, Y).batch(5), slices(TARGET, TARGET_LABELS).batch(7, False)),
    "dictionaries": lambda: (slices({"image": X, "label": Y}), slices({"image": TARGET})),
    "PyDataset": lambda: (Batched(X, Y), Batched(TARGET)),
}


@pytest.fixture(scope="module")
def reference():
    return fitted(X, Y, target=TARGET)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_the_same_model(kind, reference):
    source, target = KINDS[kind]()
    model = fitted(source, target=target)
    assert same_weights(model, reference)
    assert model.evaluate(source, verbose=0) == pytest.approx(reference.evaluate(X, Y, verbose=0))
    np.testing.assert_allclose(model.predict(target, verbose=0), reference(TARGET), atol=1e-5)


def test_a_target_in_class_folders_equals_the_same_images_flat_renamed_and_shuffled(tmp_path):
    source = save_folder(tmp_path / "source", X, Y)
    by_class = save_folder(tmp_path / "by_class", TARGET, TARGET_LABELS)
    flat = save_folder(tmp_path / "flat", np.random.default_rng(0).permutation(TARGET))
    models = [fitted(source, target=kerasda.data.load(each)) for each in (by_class, flat)]
    assert same_weights(*models)
    assert models[0].class_names == CLASSES


def test_classes_match_by_name_when_only_some_are_present(tmp_path):
    model = fitted(save_folder(tmp_path / "source", X, Y), method=SourceOnly, epochs=30)
    poles = save_folder(tmp_path / "poles", X[Y == 2], Y[Y == 2], ["", "", "POLE"])
    assert model.evaluate(poles, verbose=0, return_dict=True)["accuracy"] == 1
    with pytest.raises(ValueError, match="classes that the source lacks: 'ring'"):
        model.evaluate(save_folder(tmp_path / "rings", X, Y, ["bar", "ring", "pole"]))


def test_source_only_is_blind_to_the_target():
    assert same_weights(
        *(fitted(X, Y, target=x, method=SourceOnly) for x in (TARGET, 255 - TARGET))
    )


def test_an_epoch_covers_the_larger_domain_and_batch_callbacks_see_every_step():
    seen = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(batch)
    )
    model = fitted(X, Y, target=TARGET, epochs=2, batch_size=(4, 6), callbacks=[watch])
    assert seen == [*range(7), *range(7)]
    assert int(model.optimizer.iterations) == 14
    assert same_weights(model, fitted(X, Y, target=TARGET, epochs=2, batch_size=(4, 6)))


def test_keras_callbacks_work(tmp_path):
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, _: 0.01 * (epoch == 0)),
        keras.callbacks.EarlyStopping("val_accuracy", min_delta=1, patience=2),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model = fitted(X, Y, target=TARGET, epochs=9, validation_split=0.25, callbacks=callbacks)
    assert model.history.history["learning_rate"] == pytest.approx([0.01, 0, 0])
    header = (tmp_path / "log.csv").read_text().splitlines()[0]
    assert header == "epoch,accuracy,learning_rate,loss,mmd_loss,task_loss,val_accuracy,val_loss"


def test_a_saved_model_goes_on_as_if_never_stopped(tmp_path):
    def run(model, **kwargs):
        model.fit(X, Y, target=TARGET, epochs=4, batch_size=8, verbose=0, **kwargs)
        return model

    discriminator = keras.Sequential([layers.Dropout(0.5), layers.Dense(1)])
    model = DANN("digits_cnn", discriminator=discriminator, image_size=8, seed=0)
    model.compile()
    run(model, callbacks=[keras.callbacks.ModelCheckpoint(str(tmp_path / "{epoch}.keras"))])
    resumed = run(keras.saving.load_model(tmp_path / "2.keras"), initial_epoch=2)
    assert same_weights(model, resumed)


@pytest.mark.parametrize(
    "name", [x for x, y in kerasda.methods.METHODS.items() if not y.needs_masks]
)
def test_backup_and_restore(name, tmp_path):
    def interrupt(epoch, _):
        if epoch == 3:
            raise KeyboardInterrupt

    def run(*callbacks):
        model = kerasda.methods.METHODS[name](small_backbone(), bottleneck_units=8, seed=0)
        model.compile(run_eagerly=True)  # For a few steps, that is faster than tracing.
        domains = {"target": TARGET, "target_labelled": (X[:9], Y[:9])}
        length = {"epochs": 5, "steps_per_epoch": 1, "batch_size": 6}
        model.fit(X, Y, callbacks=list(callbacks), verbose=0, **domains, **length)
        return model

    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    with pytest.raises(KeyboardInterrupt):
        run(backup, keras.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    resumed = run(backup)
    assert resumed.history.epoch == [3, 4]
    assert same_weights(resumed, run())


def test_a_frozen_trunk_runs_once_and_gives_the_same_model():
    class Counting(layers.Layer):
        rows = tf.Variable(0, trainable=False)

        def call(self, x):
            Counting.rows.assign_add(tf.shape(x)[0])
            return x

    def train(augmentation):
        frozen = keras.Sequential([Counting(), small_backbone()])
        frozen.trainable = False
        backbone = keras.Sequential([keras.Input((8, 8, 3)), frozen, layers.Dense(4)])
        model = DDC(backbone, 3, augmentation=augmentation, dropout=0.0, seed=0)
        model.compile("sgd")
        Counting.rows.assign(0)
        model.fit(X, Y, target=TARGET, epochs=3, validation_data=(X[:6], Y[:6]), verbose=0)
        return model

    cached = train(None)
    assert int(Counting.rows) == 24 + 40 + 6
    uncached = train(layers.Identity())
    assert int(Counting.rows) > 3 * (24 + 40)
    np.testing.assert_allclose(cached(X), uncached(X), atol=1e-5)


def test_layers_to_align_are_chosen_by_name():
    model = RMAN(small_backbone(), 3, aligned_layers=["convolution", "features", "outputs"])
    model.compile()
    assert [matrix.shape[0] for matrix in model.sketch.matrices] == [8, 128, 3]
    with pytest.raises(ValueError, match="No layer named 'fc7'"):
        DAN(small_backbone(), 3, aligned_layers=["fc7"]).compile()


def test_a_functional_backbone_may_hold_other_models():
    inner = keras.Model(inputs := keras.Input((8, 8, 3)), small_backbone()(inputs))
    outer = keras.Model(inputs := keras.Input((8, 8, 3)), layers.Dense(8)(inner(inputs)))
    model = fitted(X, Y, target=TARGET, backbone=outer, epochs=20)
    assert accuracy(model, X, Y) > 0.9


def test_regression_with_a_subclassed_backbone():
    class Encoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(16, "relu")

        def call(self, x):
            return self.dense(x)

    x, _ = blobs(256, 0)
    model = DANN(Encoder(), head=keras.Sequential([layers.Dense(1)]), seed=0)
    model.compile(keras.optimizers.Adam(0.02), "mse", metrics=["mae"])
    model.fit(x, x.sum(1), target=x[::-1], epochs=40, verbose=0)
    assert model.evaluate(x, x.sum(1), verbose=0, return_dict=True)["mae"] < 0.2


def test_a_categorical_loss_works_with_integer_labels(reference):
    model = fitted(X, Y, target=TARGET, loss="categorical_crossentropy")
    assert model.history.history["loss"] == pytest.approx(
        reference.history.history["loss"], rel=1e-3
    )


def test_class_weights():
    x, y = blobs(60, 0)
    weights = {0: 0.0, 1: 0.0, 2: 1.0}
    model = fitted(
        x, y, method=SourceOnly, backbone=dense_backbone(), epochs=30, class_weight=weights
    )
    assert accuracy(model, x, np.full(60, 2)) == 1


def test_a_dataset_is_read_again_each_epoch_and_may_be_endless():
    reads = tf.Variable(0)

    def count(x, y):
        reads.assign_add(1)
        return x, y

    fitted(slices(X, Y).map(count), target=TARGET, epochs=3)
    assert int(reads) == 3 * len(X)
    endless = slices(TARGET).repeat().batch(8)
    assert int(fitted(X, Y, target=endless, steps_per_epoch=7).schedule.step) == 7
    with pytest.raises(ValueError, match="never ends"):
        fitted(X, Y, target=endless)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    x, y = blobs(120, 0)
    keras.config.set_dtype_policy(policy)
    try:
        model = fitted(
            x,
            y,
            target=x,
            method=kerasda.methods.DomainConfusion,
            backbone=dense_backbone(),
            epochs=20,
        )
    finally:
        keras.config.set_dtype_policy("float32")
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer) == ("_f" in policy)
    assert accuracy(model, x, y) > 0.9


def test_a_loss_that_is_not_finite_is_named_and_the_weights_are_kept():
    x, y = blobs(30, 0)
    model = fitted(x, y, target=x, method=MCC, backbone=dense_backbone())
    before = model(x)
    with pytest.raises(FloatingPointError, match="confusion_loss"):
        model.fit(x, y, target=x * np.nan, verbose=0)
    np.testing.assert_array_equal(model(x), before)


@pytest.mark.parametrize(
    ("source", "target", "backbone", "message"),
    [
        ((X / 255, Y), TARGET, "digits_cnn", r"Expected pixels in 0\.\.255"),
        ((X / 255, Y), TARGET, None, r"takes images in 0\.\.1, but `target` has them in 0\.\.255"),
        ((X, 0 * Y), TARGET, None, "single class"),
        ((X, Y[:5]), TARGET, None, "24 inputs but 5 labels"),
        (X, TARGET, None, "needs labels"),
        ((X, Y), None, None, "needs `target`"),
        ((X, Y), np.ones((4, 5)), None, "takes inputs of shape"),
        ((X, Y), TARGET, "alexnet", "Unknown backbone 'alexnet'"),
    ],
)
def test_bad_input_is_named(source, target, backbone, message):
    with pytest.raises(ValueError, match=message):
        fitted(source, target=target, backbone=backbone)


@pytest.mark.parametrize(("rows", "steps"), [(100, 5), (30_000, 10), (90_000, 20)])
def test_the_default_length_follows_the_larger_domain(rows, steps):
    class Brief(DAN):
        default_steps = 5

    model = Brief(dense_backbone(), bottleneck_units=4)
    model.compile(run_eagerly=True)
    model.fit(blobs(30, 0), target=blobs(rows, 1)[0], steps_per_epoch=1, verbose=0)
    assert model.schedule.position.step == steps


def test_a_target_that_is_not_used_is_not_decoded(tmp_path):
    target = kerasda.data.load(save_folder(tmp_path, shapes(6, 1)[0]))
    model = SourceOnly(small_backbone(), bottleneck_units=4)
    model.compile(run_eagerly=True)
    model.fit(X, Y, target=target, steps=1, verbose=0)
    assert not target._decoded
