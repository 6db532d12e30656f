"""What belongs to a row stays with it, and no row is lost, however the data streams."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasda
from kerasda.methods import SHOT, Distillation, NeighbourhoodConsistency, SourceOnly
from tests.shifts import CLASSES, blobs, dense_backbone, shapes

X, Y = blobs(60, 0)
QUIET = {"batch_size": 12, "verbose": 0}


def slices(rows):
    return tf.data.Dataset.from_tensor_slices(rows)


def compiled(method=SourceOnly, backbone=None, **options):
    model = method(backbone or dense_backbone(), bottleneck_units=8, seed=0, **options)
    model.compile(run_eagerly=True)
    return model


def watched(model):
    """Lists the batches that the model's steps get."""
    batches, step = [], model.train_step

    def watch(batch):
        batches.append(keras.tree.map_structure(np.asarray, batch))
        return step(batch)

    model.train_step = watch
    return batches


def test_columns_follow_their_rows_through_a_shuffle():
    teaching = {"image": X, "teacher_probabilities": tf.nn.softmax(X[:, :3])}
    batches = watched(model := compiled(Distillation))
    source = slices((X, Y, X[:, 0])).shuffle(60)
    model.fit(source, target=slices(teaching).shuffle(60), epochs=3, **QUIET)
    assert len(batches) == 15
    for source, target in ((batch["source"], batch["target"]) for batch in batches):
        np.testing.assert_array_equal(source["sample_weight"], source["inputs"][:, 0])
        expected = tf.nn.softmax(target["inputs"][:, :3])
        np.testing.assert_allclose(target["teacher_probabilities"], expected, atol=1e-6)


def test_arrays_beside_a_dataset_that_shuffles_are_refused():
    with pytest.raises(ValueError, match=r"changes from one pass.*`sample_weight`"):
        compiled().fit(slices((X, Y)).shuffle(60), sample_weight=Y, epochs=1, **QUIET)
    student = compiled(Distillation, teacher=np.eye(3)[Y])
    with pytest.raises(ValueError, match=r"changes from one pass.*`teacher_probabilities`"):
        student.fit(X, Y, target=slices(X).shuffle(60), epochs=1, **QUIET)
    student.fit(X, Y, target=slices(X), epochs=2, **QUIET)


def test_the_recipe_teaches_a_target_that_shuffles(needs_weights):
    needs_weights("mobilenet_v3_small")
    images, labels = shapes(60, 1)
    settings = {"teacher": "mobilenet_v3_small", "backbone": "digits_cnn", "image_size": 8}
    source, target = slices(shapes(60, 0)), slices(images).shuffle(60)
    model = kerasda.adapt(source, target, class_names=CLASSES, steps=111, verbose=0, **settings)
    assert model.account.history["distillation_loss"][-1] < 0.7  # Random pairs leave log 3.
    assert (model.class_names, int(model.schedule.step)) == ([*CLASSES, "unknown"], 111)
    assert model.evaluate(images, labels, verbose=0)[1] > 0.8


def generate():
    for start in itertools.cycle(range(0, 60, 12)):
        yield X[start : start + 12], Y[start : start + 12]


ENDLESS = {
    "repeated": lambda: slices((X, Y)).repeat(),
    "of unknown length": lambda: slices((X, Y)).repeat().filter(lambda *_: True).batch(7),
    "finite, of unknown length": lambda: slices((X, Y)).filter(lambda *_: True),
    "generator": generate,
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_each_epoch_of_a_stream_goes_on_where_the_last_stopped(kind):
    (frozen := dense_backbone()).trainable = False
    batches = watched(model := compiled(backbone=frozen))
    model.fit(ENDLESS[kind](), epochs=3, steps_per_epoch=2, **QUIET)
    seen = np.concatenate([batch["source"]["trunk"] for batch in batches])
    assert (len(seen), len(np.unique(seen.round(4), axis=0))) == (72, 60)


def test_a_stream_that_does_not_end_is_refused_without_a_length(monkeypatch):
    monkeypatch.setattr("kerasda.data.pipelines.MOST_ROWS", 500)
    with pytest.raises(ValueError, match=r"has not ended after 504 rows.*steps_per_epoch"):
        compiled().fit(generate(), verbose=0)


def test_a_finite_generator_is_kept_for_all_epochs():
    model = compiled()
    model.fit(itertools.islice(generate(), 5), epochs=2, verbose=0)
    assert int(model.schedule.step) == 10
    assert model.predict(generate(), steps=2, verbose=0).shape == (24, 3)


def test_neighbours_are_found_when_the_warm_up_ends():
    model, steps = compiled(NeighbourhoodConsistency, warmup=0.4), []
    with pytest.MonkeyPatch.context() as patch:
        search = kerasda.methods.neighbourhood.mutual_neighbours
        patch.setattr(
            "kerasda.methods.neighbourhood.mutual_neighbours",
            lambda *args: steps.append(int(model.schedule.step)) or search(*args),
        )
        model.fit(X, Y, target=X + 1, epochs=2, **QUIET)
    assert steps == [4, 5]


def test_shot_starts_each_fit_from_that_targets_centroids():
    model = compiled(SHOT)
    model.fit(X, Y, target=X, epochs=2, **QUIET)
    old, seen = model.centroids.numpy(), []
    look = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: seen.append(model.centroids.numpy())
    )
    model.fit(target=X + 3, epochs=1, callbacks=[look], **QUIET)
    assert np.abs(seen[0] - old).max() > 0.1


def test_shot_keeps_the_class_names_of_a_saved_head(tmp_path):
    trained = compiled(class_names=CLASSES)
    trained.fit(X, Y, epochs=1, **QUIET)
    trained.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    model = compiled(SHOT, loaded.backbone, head=loaded.head)
    model.fit(target=X, epochs=1, **QUIET)
    assert model.class_names == CLASSES


@pytest.mark.parametrize("names", [CLASSES, ["10", "20", "50"]])
def test_class_names_can_be_given_for_a_mapped_dataset(names):
    model = compiled(class_names=names)
    model.fit(slices((X, Y)).map(lambda x, y: (x, y)), epochs=1, **QUIET)
    assert model.class_names == names
