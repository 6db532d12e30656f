import keras
import numpy as np
import pytest

import kerasda
from kerasda.data import Domain, load
from kerasda.data.sampling import some_of_each
from kerasda.methods import SourceOnly
from kerasda.recipe import empty_frames, plans, teacher, verdict
from kerasda.recipe.features import FeatureExtractor, feature_backbone
from kerasda.recipe.splitting import held_out_rows, hold_out
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_runtime import Classifier
from tests.shifts import CLASSES, accuracy, blobs, save_folder, shapes


def test_features_are_cached_by_content(tmp_path, needs_weights, monkeypatch):
    needs_weights("mobilenet_v3_small")
    images = shapes(4, 0)[0]
    first = FeatureExtractor("mobilenet_v3_small")(load(save_folder(tmp_path / "a", images)))
    monkeypatch.delattr(FeatureExtractor, "_load")
    extract = FeatureExtractor("mobilenet_v3_small")
    renamed = load(save_folder(tmp_path / "b", images[::-1]))
    np.testing.assert_array_equal(extract(renamed), first[::-1])
    with pytest.raises(AttributeError, match="_load"):
        extract(load(save_folder(tmp_path / "a", images + 1)))


def test_a_damaged_cache_is_named(tmp_path, needs_weights, monkeypatch):
    needs_weights("mobilenet_v3_small")
    monkeypatch.setenv("KERASDA_CACHE", str(tmp_path))
    (extract := FeatureExtractor("mobilenet_v3_small")).path.write_bytes(b"damaged" * 999)
    with pytest.raises(OSError, match=r"\.sqlite failed .* safe to delete"):
        extract(Domain(shapes(2, 0)[0]))


def test_duplicates_are_not_held_out():
    images, labels = shapes(90, 0)
    twice = np.r_[np.arange(90), np.arange(60)]
    training, held_out = hold_out(Domain(images[twice], labels[twice]))
    assert len(held_out) > 9
    assert not set(training.digests) & set(held_out.digests)


def test_of_a_single_clip_the_last_frames_are_held_out():
    positions = np.random.default_rng(0).permutation(100)
    clip = Domain(shapes(100, 0)[0], clips=np.zeros(100, int))
    assert sorted(positions[held_out_rows(clip, positions)]) == list(range(90, 100))


def test_the_teachers_see_only_a_sample_of_a_large_source():
    source = Domain(np.zeros((100_000, 1)), np.arange(100_000) % 50 // 49).with_classes()
    assert np.bincount(teacher.sample_of(source).labels).tolist() == [300, 300]


def test_folder_names_become_words():
    names = ["03_DeskLamp", "back_pack", "100234", "iPad", "3d printer"]
    assert [*map(teacher.in_words, names)] == [
        "Desk Lamp",
        "back pack",
        "100234",
        "i Pad",
        "3d printer",
    ]


def test_a_kind_of_frame_that_the_source_labels_is_not_made_as_empty():
    def plain(frames):
        return np.sum(
            (np.ptp(frames, axis=(1, 2)).max(axis=1) == 0) & (frames.max(axis=(1, 2, 3)) < 9)
        )

    images = shapes(60, 0, side=32)[0]
    with_black = np.concatenate([images, 0 * images[:1]])
    assert plain(empty_frames.make(images, images, 200, seed=0)) > 3
    assert plain(empty_frames.make(with_black, images, 200, seed=0)) == 0
    assert empty_frames.are_flat(with_black, images).tolist() == [False] * 60 + [True]
    assert not empty_frames.are_flat(with_black, with_black).any()


def test_small_photos_get_teachers_but_small_digits_do_not(benchmark_data):
    def from_scratch(domain):
        small = domain.with_classes().with_inputs(domain.pixels((32, 32)))
        return plans.learns_from_scratch(small, small, None)

    assert from_scratch(kerasda.data.load_benchmark("usps", "train"))
    assert not from_scratch(kerasda.data.load_benchmark("office_caltech", "amazon").sample(200))


def test_a_source_class_named_unknown_is_that_output_and_closed_set_has_none():
    def names(class_names, **options):
        source = Domain(*shapes(30, 0), class_names)
        options |= {"backbone": "digits_cnn", "image_size": 8, "steps": 2, "verbose": 0}
        return kerasda.adapt(source, shapes(9, 1)[0], **options).class_names

    assert names(["Unknown", "block", "pole"]) == ["block", "pole", "unknown"]
    assert names(CLASSES, closed_set=True) == CLASSES


def test_the_default_teachers_beat_the_source_alone_on_cartoons(
    benchmark_data, needs_weights, tmp_path
):
    for name in (*teacher.TEACHERS, "mobilenet_v4_small"):
        needs_weights(name)
    source, target = (kerasda.data.load_benchmark("pacs", name) for name in ("photo", "cartoon"))
    source, target = (x.take(some_of_each(x.labels, n, 0)) for x, n in ((source, 2), (target, 3)))
    settings = {"image_size": 96, "steps": 60, "verbose": 0}
    model = kerasda.adapt(source, target, describe={"Person": "a human being"}, **settings)
    control = kerasda.adapt(source, target, method="source_only", **settings)
    report = export(model, tmp_path, target)
    classifier = Classifier(tmp_path / "model.int8.tflite")
    floor = max(0.5, control.evaluate(target, verbose=0)[1] + 0.25)
    assert evaluate(classifier, target)["accuracy"] > floor
    assert classifier.classify(np.zeros((480, 640, 3), np.uint8))[0] == "unknown"
    assert report["files"]["model.int8.tflite"]["size_bytes"] < 3e6
    assert report["verdict"] != "ready"  # So few images cannot show that.
    assert any("names" in name for name in report["candidates"])


def test_without_a_hub_the_error_says_how_to_supply_weights(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(OSError, match="--weights FOLDER"):
        kerasda.adapt(shapes(9, 0, side=80), shapes(9, 1, side=80)[0])


@pytest.mark.parametrize("is_whole", [True, False])
def test_unknown_wins_where_no_class_is_excited_unless_the_target_lacks_one(is_whole):
    head = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Softmax()])
    head.set_weights([5 * np.diag([1, 1, 1, 0]), np.zeros(4)])
    model = SourceOnly(feature_backbone(4), head=head, class_names=[*CLASSES, "unknown"])
    model.compile()
    inputs, labels = blobs(90, 0)
    rows = np.flatnonzero(labels < 2 + is_whole)
    everywhere = np.ones(len(rows), bool)
    reference = verdict.Reference(Domain(inputs[rows]), labels[rows], ~everywhere, everywhere, True)
    verdict.reject_the_unfamiliar(model, reference)
    assert accuracy(model, *blobs(300, 1)) > 0.98
    assert np.argmax(model(np.float32([[0.4, 0.3, 0.3, 0]]))) == (3 if is_whole else 0)


def test_a_faint_class_is_not_rejected_because_no_image_of_it_was_held_out():
    head = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Softmax()])
    head.set_weights([np.diag([12, 12, 3, 0]), np.zeros(4)])
    model = SourceOnly(feature_backbone(4), head=head, class_names=[*CLASSES, "unknown"])
    model.compile()
    labels = np.arange(60) % 3
    inputs = np.eye(4, dtype=np.float32)[labels]
    reference = verdict.Reference(Domain(inputs), labels, labels < 0, labels < 2, True)
    verdict.reject_the_unfamiliar(model, reference)
    assert accuracy(model, inputs, labels) == 1
    assert np.argmax(model(np.float32([[0.1, 0.1, 0.1, 0]]))) == 3
